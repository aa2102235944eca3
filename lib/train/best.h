/* The held-out losses of a run: which was the lowest, and for `keep: best` the model that had it.
 *
 * That model is a whole model folder, OUTPUT/best, with a record of its step and loss. It lies
 * outside the checkpoints, so no pruning reaches it, and it is replaced only by one with a lower
 * loss. A run that is killed may have saved it after its last checkpoint. So the run's standing,
 * which a checkpoint holds and patience counts from, is kept apart from that record. */
#ifndef ZF_TRAIN_BEST_H
#define ZF_TRAIN_BEST_H

#include "train/checkpoint/counters.h"
#include "train/output.h"

#define ZF_BEST_FOLDER "best"

/* Takes an evaluation into the standing. A loss that is not finite is never the lowest. */
void zf_standing_add(zf_standing *standing, int64_t step, double loss);

/* Whether the output is to be told from the best: by 2%, which is beyond the wobble of a loss that
 * has levelled off. */
bool zf_is_clearly_worse(double loss, const zf_standing *standing);

/* The record of the model in OUTPUT/best, or zeros if there is none. Writes nothing. */
bool zf_best_find(const zf_output *output, zf_standing *saved, zf_error *error);

/* A new model is put together in the folder that the first returns, and the caller frees. The
 * second puts it in the old one's place, and a run that is killed at any point leaves one of them
 * whole. */
char *zf_best_begin(const zf_output *output, zf_error *error);
bool zf_best_commit(const zf_output *output, const zf_standing *record, zf_error *error);
void zf_best_discard(const zf_output *output);

/* Once the folder is locked: completes a commit that a kill cut short. */
bool zf_best_recover(const zf_output *output, zf_error *error);

/* Gives the output's temporary directory the best model's weights, which are in `file`. */
bool zf_best_take(const zf_output *output, const char *file, zf_error *error);

#endif

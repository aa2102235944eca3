/* For `keep: best`: the model with the lowest held-out loss.
 *
 * During a run it is a whole model folder, OUTPUT/best, with a record of its step and loss. That
 * lies outside the checkpoints, so no pruning reaches it. At the end the weights and the record go
 * to OUTPUT itself, where an extended run finds the loss to beat.
 *
 * A run that is killed may have saved a best model after its last checkpoint. So the run's
 * standing, which a checkpoint holds and patience counts from, is kept apart from that record. */
#ifndef ZF_TRAIN_BEST_H
#define ZF_TRAIN_BEST_H

#include "model/weights.h"
#include "train/checkpoint/counters.h"
#include "train/output.h"

/* The caller sets the first three. Only rank 0 touches the disk. */
typedef struct {
    const zf_output *output;
    zf_group *group;
    const zf_weights *source; /* see zf_save_model */
    zf_standing record;       /* of the best model that is saved */
    bool is_published;        /* that is OUTPUT's own */
} zf_best_model;

/* Finds what a resumed run had saved, and refuses one that was chosen on other held-out records.
 * Writes nothing. Every rank calls it. */
bool zf_best_find(zf_best_model *best, zf_digest held_out, zf_error *error);

/* On rank 0, once the folder is locked: completes a replacement that a kill cut short. */
bool zf_best_recover(const zf_best_model *best, zf_error *error);

/* Saves the weights that have just been evaluated, if their loss is the lowest. A run that is
 * killed meanwhile leaves the old model whole, or the new. Every rank calls it. */
bool zf_best_offer(zf_best_model *best, zf_engine *engine, const zf_standing *evaluation,
                   zf_console *console, zf_error *error);

/* On rank 0, in place of zf_output_publish: makes the best model the output. */
bool zf_best_publish(zf_best_model *best, const zf_model *model, zf_error *error);

/* Before any other model is published: the record would no longer describe the output. */
void zf_best_disown(const zf_output *output);

/* Adds to the message of a run that has failed where its best model is, if it has one. */
void zf_point_to_best(const zf_best_model *best, zf_error *error);

#endif

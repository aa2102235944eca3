/* A run's checkpoints, in OUTPUT/checkpoints. zf-checkpoint(5) describes what is stored.
 *
 * Every rank makes the same calls and gets the same answers. Only rank 0 touches the disk. */
#ifndef ZF_TRAIN_CHECKPOINT_H
#define ZF_TRAIN_CHECKPOINT_H

#include "base/digest.h"
#include "train/events.h"
#include "train/inputs.h"

typedef struct {
    int64_t every_steps;  /* 0 for never */
    double every_seconds; /* likewise */
    int64_t keep;         /* 0 takes none */
    bool resumes;
} zf_checkpoint_policy;

/* How far a run has come. Its steps alone give its place in the data. */
typedef struct {
    zf_tally tally;
    int64_t last_applied_step;
    bool owes_evaluation; /* one was due after the last step, and a stop cut it short */
} zf_progress;

typedef struct zf_checkpoints zf_checkpoints;

/* Writes nothing. To resume, it finds the newest whole checkpoint, sets `progress` from it, and
 * refuses a job that is not the one which the folder was begun with. Checks the disk's room. */
zf_checkpoints *zf_checkpoints_open(const zf_job *job, const zf_inputs *inputs,
                                    zf_checkpoint_policy policy, zf_team *team, zf_console *console,
                                    zf_progress *progress, zf_error *error);

/* Loads what was found, if anything, over a model whose first weights had this digest. */
bool zf_checkpoints_restore(zf_checkpoints *self, zf_engine *engine, zf_digest weights,
                            zf_error *error);

/* Once the output folder is claimed: clears what an earlier run left half done. */
bool zf_checkpoints_begin(zf_checkpoints *self, zf_error *error);

bool zf_checkpoint_is_due(const zf_checkpoints *self, int64_t step);

/* Between two steps. Returns the checkpoint's path, which lasts until the next is saved. A failure
 * leaves the newest one whole, and the engine unfit for more steps. */
const char *zf_checkpoint_save(zf_checkpoints *self, zf_engine *engine, zf_progress progress,
                               zf_error *error);

/* Before the model is saved: removes old checkpoints if it needs their room. */
bool zf_checkpoints_make_way(zf_checkpoints *self, zf_error *error);

void zf_checkpoints_close(zf_checkpoints *self);

#endif

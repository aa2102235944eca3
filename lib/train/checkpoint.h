/* A run's checkpoints, in OUTPUT/checkpoints, and its run.json. zf-checkpoint(5) describes both.
 *
 * Every rank makes the same calls and gets the same answers. Only rank 0 touches the disk. */
#ifndef ZF_TRAIN_CHECKPOINT_H
#define ZF_TRAIN_CHECKPOINT_H

#include "train/checkpoint/counters.h"
#include "train/inputs.h"
#include "train/output.h"

typedef struct {
    int64_t every_steps;  /* 0 for never */
    double every_seconds; /* likewise */
    int64_t keep;         /* 0 takes none */
    bool resumes, allows_new_data;
} zf_checkpoint_policy;

typedef struct zf_checkpoints zf_checkpoints;

/* Writes nothing. To resume, it finds the newest whole checkpoint, sets `progress` from it, and
 * refuses a job that is not the one which the folder was begun with, or is shorter than the one
 * that made its model. Checks the disk's room. */
zf_checkpoints *zf_checkpoints_open(const zf_job *job, const zf_output *output,
                                    const zf_inputs *inputs, zf_checkpoint_policy policy,
                                    zf_group *group, zf_console *console, zf_progress *progress,
                                    zf_error *error);

/* The step of the newest whole checkpoint, or 0; and its path for people, which the caller frees,
 * or NULL. */
int64_t zf_checkpoint_step(const zf_checkpoints *self);
char *zf_checkpoint_name(const zf_checkpoints *self);

/* Loads what was found, if anything, over a model whose first weights had this digest. */
bool zf_checkpoints_restore(zf_checkpoints *self, zf_engine *engine, zf_digest weights,
                            zf_error *error);

/* Once the output folder is locked: clears what an earlier run left half done. */
bool zf_checkpoints_begin(zf_checkpoints *self, zf_error *error);

bool zf_checkpoint_is_due(const zf_checkpoints *self, int64_t step);

/* Between two steps, a checkpoint is written to a temporary directory, and counts once the commit
 * has renamed that. If the disk fails in either, only the commit fails; the newest checkpoint stays
 * whole and the engine can go on. */
bool zf_checkpoint_write(zf_checkpoints *self, zf_engine *engine, zf_progress progress,
                         zf_error *error);
bool zf_checkpoint_commit(zf_checkpoints *self, zf_error *error);

/* Before the model is saved: records its steps, and removes old checkpoints to make room for it. */
bool zf_checkpoints_expect_model(zf_checkpoints *self, zf_tally tally, zf_error *error);

/* When nothing is left to do: records that only a model of more steps may replace this one. */
bool zf_checkpoints_finish(zf_checkpoints *self, zf_error *error);

void zf_checkpoints_close(zf_checkpoints *self);

#endif

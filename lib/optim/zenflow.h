/* A training step: forward, backward and the optimizer's update, in any of the three modes of
 * offload. zenflow.c tells how it goes. Every rank makes the same calls. */
#ifndef ZF_OPTIM_ZENFLOW_H
#define ZF_OPTIM_ZENFLOW_H

#include "optim/snapshot.h"
#include "runtime/executor.h"

typedef struct zf_zenflow_state zf_zenflow_state;

/* The arguments must outlive the result. `pool` runs host Adam. The buffers start as zeros. */
zf_zenflow_state *zf_zenflow_open(const zf_job *job, zf_sharding *sharding,
                                  zf_weight_store *weights, zf_executor *executor, zf_pool *pool,
                                  int64_t steps_per_epoch, int64_t total_steps, zf_error *error);
/* The device and the pool's host lane must be idle. */
void zf_zenflow_close(zf_zenflow_state *self);
/* False if the drive that holds the state has failed. It takes NULL. */
bool zf_zenflow_check(zf_zenflow_state *self, zf_error *error);

typedef struct {
    double gradient_norm;    /* without the loss scale, and before clipping */
    bool applied;            /* false if that is not finite: the step changed nothing */
    int64_t update_interval; /* 0 unless ZenFlow was at work */
    int64_t reselected_columns;
    double stall_seconds[ZF_STALL_CAUSES];
} zf_update;

typedef struct {
    zf_score score; /* before the update */
    int64_t records, tokens;
    int64_t micro_batches, passes;            /* of the rank that has the most */
    double loss_scale;                        /* 0 unless the step was in fp16 */
    double forward_seconds, backward_seconds; /* on the device; only with wall_clock_breakdown */
    zf_update update;
    zf_traffic traffic;
} zf_step_result;

/* Takes the records of all ranks: from one up to the global batch. */
zf_step_result zf_zenflow_step(zf_zenflow_state *self, const zf_record *records, int64_t count,
                               double learning_rate, double loss_scale);

/* Call it before anything but a step or a save reads the weights. Loading a batch may read them. */
void zf_zenflow_refresh_weights(zf_zenflow_state *self);

/* Ends the run: closes every open window and takes the look-ahead out, so that the weights hold
 * just what was learnt. */
void zf_zenflow_close_windows(zf_zenflow_state *self);

/* Both take every piece in order, through pinned memory that may be ZF_STAGING, while no window is
 * open. The first takes fp32, which it overwrites, and the second gives the training precision. */
void zf_zenflow_load(zf_zenflow_state *self, const zf_piece *piece, float *values);
void zf_zenflow_save(zf_zenflow_state *self, const zf_piece *piece, void *values);

/* A checkpoint is written between pause and resume, which change no later step. To read one, pause,
 * restore its counters, import its arrays into the same snapshot, and resume. */
zf_snapshot *zf_zenflow_pause(zf_zenflow_state *self);
bool zf_zenflow_restore(zf_zenflow_state *self, json_t *counters, int64_t steps, zf_error *error);
void zf_zenflow_resume(zf_zenflow_state *self);

#endif

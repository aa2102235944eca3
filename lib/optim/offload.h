/* The optimizer: takes each unit's gradient as backward finishes it, and keeps the weights updated,
 * hot columns on the device and cold ones on the host. zf-design(7) gives the rule.
 *
 * With no offload every column is hot. With plain offload, and in ZenFlow's warm-up rounds, every
 * column is cold and a window is one step. Results never depend on timing.
 *
 * Every rank makes the same calls. The gradient is the sum of theirs. */
#ifndef ZF_OPTIM_OFFLOAD_H
#define ZF_OPTIM_OFFLOAD_H

#include "device/cpu/isa.h"
#include "device/pool.h"
#include "dist/peers.h"
#include "optim/drive.h"

/* All of it must outlive the zf_offload. The buffers start as zeros. */
typedef struct {
    const zf_job *job;
    const zf_layout *layout;
    const zf_memory *memory;
    zf_transfers *transfers;
    zf_group *group; /* these two are NULL for one rank */
    zf_collectives *collectives;
    zf_pool *pool;   /* runs the host optimizer */
    zf_drive *drive; /* NULL if master weights and moments are in memory */
    zf_isa isa;
    int64_t steps_per_epoch;
} zf_offload_setup;

typedef struct zf_offload zf_offload;

zf_offload *zf_offload_new(const zf_offload_setup *setup);
void zf_offload_free(zf_offload *offload);

/* Gives a piece its first weights: `values` in pinned memory, which is overwritten. */
void zf_offload_load_piece(zf_offload *offload, const zf_piece *piece, float *values);

/* Call it as a step begins. The last step's host passes wait for this, so that a checkpoint can be
 * taken before them. */
void zf_offload_release(zf_offload *offload);

/* Starts the host passes whose gradients have landed. Call it often while issuing a step. */
void zf_offload_poll(zf_offload *offload);

/* Call it for each unit, in the same order every step, once the compute stream has been given all
 * of the unit's backward. The unit's weights may change from then on. */
void zf_offload_finish_unit(zf_offload *offload, int64_t unit_index);

/* In a step of several passes, a unit's gradient waits on the host from one to the next. */
void zf_offload_suspend_unit(zf_offload *offload, int64_t unit_index);
void zf_offload_resume_unit(zf_offload *offload, int64_t unit_index);

typedef struct {
    double gradient_norm;    /* without the loss scale, and before clipping */
    bool applied;            /* false if that is not finite: the step changed nothing */
    int64_t update_interval; /* 0 unless ZenFlow was at work */
    int64_t reselected_columns;
    double stall_seconds[ZF_STALL_CAUSES];
} zf_update;

/* Ends a step, once every unit is finished. It returns after all that the compute stream was given
 * before the call has run. The gradient is that of `loss_scale` times the loss. */
zf_update zf_offload_apply(zf_offload *offload, double learning_rate, double loss_scale);

/* Ends the run: closes every open window, so that the device's weights hold all that was learnt. */
void zf_offload_close_windows(zf_offload *offload);

#endif

/* Runs the graph on a batch: forward and backward, a layer at a time, so that its caller can work
 * in between. It has each layer's weights and input on the device in time, and knows no optimizer.
 *
 *     zf_executor_load(executor, records, count);
 *     for each pass:
 *         zf_begin_pass(executor, step, pass, loss_scale);
 *         while (zf_forward_layer(executor)) ...;
 *         for (zf_range units; (units = zf_next_backward(executor)).count > 0;)
 *             zf_backward_units(executor, units);
 *
 * Calls only queue work, but a block with experts waits for its routing. Every rank makes every
 * call, even if it has no records. */
#ifndef ZF_RUNTIME_EXECUTOR_H
#define ZF_RUNTIME_EXECUTOR_H

#include "device/transfers.h"
#include "dist/group.h"
#include "runtime/batch.h"
#include "runtime/frozen.h"
#include "runtime/routing.h"
#include "runtime/weights.h"

/* All of it must outlive the executor. */
typedef struct {
    const zf_job *job;
    const zf_layout *layout;
    const zf_memory *memory;
    zf_transfers *transfers;
    zf_weight_store *weights;
    zf_frozen_store *frozen;
    zf_group *group;         /* NULL for one rank */
    int64_t fused_head_size; /* see zf_frame */
} zf_executor_setup;

typedef struct zf_executor zf_executor;

zf_executor *zf_executor_new(const zf_executor_setup *setup);
void zf_executor_free(zf_executor *executor);

/* Takes from one record up to the global batch. Every rank is given all, and packs its own. The
 * result lasts until the next call, and so must the records. It may read the host's weights, so no
 * update of those may be under way. */
const zf_batch *zf_executor_load(zf_executor *executor, const zf_record *records, int64_t count);

/* Backward will give the gradient of `loss_scale` times the batch's mean loss. Dropout depends on
 * the step's number. */
void zf_begin_pass(zf_executor *executor, int64_t step, int64_t pass, double loss_scale);

/* Runs the embedding, or the next block. False, having run nothing, when the head is next: its
 * forward, the loss and its backward go together, in the first call of zf_backward_units. */
bool zf_forward_layer(zf_executor *executor);

/* The units whose gradients come next, from the last to the first; none once the pass is over. */
zf_range zf_next_backward(const zf_executor *executor);

/* Writes their gradients in ZF_GRADIENT, in the first pass; in a later one, adds to what is there.
 * The head begins a tied embedding's gradient, which must stay in place until the step ends.
 * Frozen layers have no units, and run just before the next that has. */
void zf_backward_units(zf_executor *executor, zf_range units);

/* Sums over the tokens that have a target, which can be added up over batches. A record to
 * classify has one such token. */
typedef struct {
    double loss, correct;
    int64_t targets;
} zf_score;

/* Adds the batch's score on all ranks, once the compute stream has finished its passes. A step's
 * loss includes any auxiliary loss of the router, and an evaluation's does not. */
void zf_add_score(const zf_executor *executor, zf_score *score);

/* Runs all the passes without a backward, and waits for them. */
void zf_executor_evaluate(zf_executor *executor);

/* After that, a classifier's logits for one of the batch's records; otherwise NULL. */
float *zf_class_logits(const zf_executor *executor, int64_t record);

/* For a forward pass of other tokens than a batch's, through a frozen model: acquires a layer's
 * weights, and returns its frame with no tokens yet. Layers are entered in order. */
zf_frame zf_executor_enter(zf_executor *executor, int64_t layer);
const zf_executor_setup *zf_executor_setup_of(const zf_executor *executor);

/* After such a frame's forward: runs the layer's experts, if it has any. */
void zf_run_experts(zf_executor *executor, const zf_frame *frame);

/* NULL for a model without experts. Its counts are the step's from the last pass's backward on. */
const zf_router *zf_executor_router(const zf_executor *executor);

#endif

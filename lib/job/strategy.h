/* A strategy is one way to run a job: the choices that trade memory for time, which a planner may
 * make where the job does not. */
#ifndef ZF_JOB_STRATEGY_H
#define ZF_JOB_STRATEGY_H

#include <stdbool.h>
#include <stdint.h>

/* Where the optimizer runs. */
typedef enum { ZF_OFFLOAD_NONE, ZF_OFFLOAD_OPTIMIZER, ZF_OFFLOAD_ZENFLOW } zf_offload_mode;

/* "none", "optimizer" or "zenflow". */
const char *zf_offload_mode_name(zf_offload_mode mode);

typedef enum {
    ZF_RECOMPUTE_NONE,
    ZF_RECOMPUTE_FULL,            /* a layer keeps only its input */
    ZF_RECOMPUTE_SELECTIVE,       /* only attention's core runs again, as in Megatron */
    ZF_RECOMPUTE_SELECTIVE_OP,    /* keeps attention's output and every other matrix product's */
    ZF_RECOMPUTE_SELECTIVE_LAYER, /* every other layer is recomputed in full */
} zf_recompute;

const char *zf_recompute_name(zf_recompute recompute);

/* Where a step of several passes keeps the gradient of the passes so far. */
typedef enum { ZF_PARTIAL_ON_HOST, ZF_PARTIAL_ON_DEVICE } zf_partial_gradient;

/* How the host stores the optimizer's state. See zf_is_compact. */
typedef enum { ZF_AUTO_STATE, ZF_COMPACT_STATE, ZF_FP32_STATE } zf_state_format;

/* The zf engine reads the fields up to `dp`, and recomputes a layer in full or not at all. */
typedef struct {
    zf_offload_mode offload;
    zf_state_format optimizer_state; /* always fp32 for other engines, and for training in fp32 */
    int64_t micro_batch, grad_accum; /* their product is the largest share that a rank takes */
    int64_t passes; /* groups of micro-batches whose activations are held together */
    zf_partial_gradient partial_gradient;
    zf_recompute recompute;
    int64_t recompute_layers;  /* with ZF_RECOMPUTE_FULL, only this many; 0 is all of them */
    bool recompute_head;       /* its logits, so that its gradient is finished a slice at a time */
    double lowered_topk_ratio; /* below the job's, to fit; or 0. See zf_topk_ratio */

    bool offload_parameters;  /* the weights wait on the host between uses */
    bool offload_activations; /* and so does what forward saves for backward */
    bool offload_to_nvme;     /* offloaded state waits on a drive, and only passes through */
    int64_t zero_stage;
    int64_t dp, tp, pp, cp; /* their product is the number of GPUs */
    int64_t ep;             /* experts are shared out over this many of a stage's ranks */
    int64_t vpp;            /* chunks of layers that a pipeline stage interleaves */
    bool sequence_parallel;
} zf_strategy;

/* Which parts of the strategy nothing has fixed. They hold defaults: no offload, one GPU, a rank's
 * whole batch as one micro-batch, one pass, no recomputation, partial gradients on the host. */
typedef struct {
    bool offload, micro_batch, passes, recompute, partial_gradient, optimizer_state;
    bool recompute_head, topk_ratio;
    bool grad_accum, zero_stage, dp, tp, pp, cp, ep, sequence_parallel;

    /* Narrows `offload`: the strategy's mode stays, and only what else leaves the device is open. A
     * run cannot be resumed in another mode. */
    bool keeps_offload_mode;
} zf_open_choices;

/* Only ZenFlow is compact unless told, since plain offload stands for exact AdamW. With no offload
 * the host has no state. */
static inline bool zf_is_compact(const zf_strategy *strategy) {
    if (strategy->optimizer_state == ZF_AUTO_STATE)
        return strategy->offload == ZF_OFFLOAD_ZENFLOW;
    return strategy->offload != ZF_OFFLOAD_NONE && strategy->optimizer_state == ZF_COMPACT_STATE;
}

/* Whether a partial gradient waits between passes in the compact staging buffer, which is a rank's
 * shard. The host must then have done with that buffer by the end of the first pass. */
static inline bool zf_stashes_bytes(const zf_strategy *strategy) {
    return zf_is_compact(strategy) && strategy->partial_gradient == ZF_PARTIAL_ON_HOST &&
           (strategy->dp == 1 || strategy->zero_stage != 1);
}

/* "compact" or "fp32". */
static inline const char *zf_state_format_name(const zf_strategy *strategy) {
    return zf_is_compact(strategy) ? "compact" : "fp32";
}

/* How many of a model's `layers` are recomputed in full. */
static inline int64_t zf_recomputed_layers(const zf_strategy *strategy, int64_t layers) {
    if (strategy->recompute != ZF_RECOMPUTE_FULL)
        return strategy->recompute == ZF_RECOMPUTE_SELECTIVE_LAYER ? layers / 2 : 0;
    return strategy->recompute_layers > 0 ? strategy->recompute_layers : layers;
}

/* The reverse. It gives none and all their one spelling, so that equal strategies compare equal. */
static inline void zf_set_recomputed_layers(zf_strategy *strategy, int64_t count, int64_t layers) {
    strategy->recompute = count > 0 ? ZF_RECOMPUTE_FULL : ZF_RECOMPUTE_NONE;
    strategy->recompute_layers = count < layers ? count : 0;
}

static inline int64_t zf_strategy_gpus(const zf_strategy *strategy) {
    return strategy->dp * strategy->tp * strategy->pp * strategy->cp;
}

#endif

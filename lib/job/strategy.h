/* The choices that trade memory for time, which a planner may make where the job does not. */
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

/* The zf engine reads the fields up to `dp`, and recomputes in full or not at all. */
typedef struct {
    zf_offload_mode offload;
    int64_t micro_batch, grad_accum; /* their product is the largest share that a rank takes */
    int64_t passes; /* groups of micro-batches whose activations are held together */
    zf_recompute recompute;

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
 * whole batch as one micro-batch, one pass, no recomputation. */
typedef struct {
    bool offload, micro_batch, passes, recompute;
    bool grad_accum, zero_stage, dp, tp, pp, cp, ep, sequence_parallel;
} zf_open_choices;

static inline int64_t zf_strategy_gpus(const zf_strategy *strategy) {
    return strategy->dp * strategy->tp * strategy->pp * strategy->cp;
}

#endif

/* A row of the table of engines. Each has a file of its own in this folder. */
#ifndef ZF_PREDICT_ENGINES_ENGINES_H
#define ZF_PREDICT_ENGINES_ENGINES_H

#include "predict/engines/timeline.h"

/* What some engines have and others lack, as bits. */
typedef enum {
    ZF_HAS_MODEL_PARALLELISM = 1 << 0, /* tp, pp, cp, ep, and the loss over split logits */
    ZF_HAS_FUSED_PARALLEL_LOSS = 1 << 1,
    ZF_HAS_TORCH_LOSSES = 1 << 2, /* compiled, chunked and fused with the head */
    ZF_HAS_OPERATOR_POLICY = 1 << 3,
    ZF_HAS_OPTIMIZER_OFFLOAD = 1 << 4,
    ZF_HAS_PARAMETER_OFFLOAD = 1 << 5,
    ZF_HAS_ZENFLOW = 1 << 6,
    ZF_HAS_NVME = 1 << 7,
    ZF_HAS_STEP_IN_BACKWARD = 1 << 8,
} zf_feature;

typedef struct {
    zf_model_code code;
    int features;
    const char *zero_stages; /* those that it has, as a list for messages */

    /* What else it refuses, once the checks of all engines have passed. May be NULL. */
    bool (*accepts)(const zf_run *run, zf_error *error);

    zf_engine_memory (*device_memory)(const zf_run *run, const zf_stage *stage);

    /* All but offloaded activations. */
    void (*host_memory)(const zf_run *run, const zf_stage *stage, zf_host_estimate *host);

    /* Whether published measurements cover this way of running the engine. */
    bool (*is_measured)(const zf_run *run);
} zf_engine_model;

extern const zf_engine_model zf_pytorch_engine, zf_deepspeed_engine, zf_fsdp_engine,
    zf_fsdp2_engine, zf_megatron_engine;

#endif

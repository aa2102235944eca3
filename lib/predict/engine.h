/* The memory of a job under a stack other than zf: pytorch, deepspeed, fsdp, fsdp2 or megatron.
 * Every figure is modelled; zf-estimates(7) gives the method and the errors. */
#ifndef ZF_PREDICT_ENGINE_H
#define ZF_PREDICT_ENGINE_H

#include "job/job.h"

enum { ZF_MOST_STAGES = 128 };

/* Of a step in the steady state, except the first. */
typedef enum {
    ZF_PHASE_LOAD,
    ZF_PHASE_FORWARD,
    ZF_PHASE_LOSS,
    ZF_PHASE_BACKWARD,
    ZF_PHASE_STEP,
    ZF_PHASE_COUNT
} zf_phase;

typedef enum {
    ZF_USE_WEIGHTS,
    ZF_USE_GRADIENTS,
    ZF_USE_MASTER,
    ZF_USE_OPTIMIZER,
    ZF_USE_ACTIVATIONS,
    ZF_USE_LOGITS,
    ZF_USE_COMMUNICATION, /* buckets and gathered weights */
    ZF_USE_TEMPORARIES,
    ZF_USE_WORKSPACES,
    ZF_USE_COUNT
} zf_memory_use;

/* Names for documents and tables: "optimizer step", "master weights". */
const char *zf_phase_name(zf_phase phase);
const char *zf_memory_use_name(zf_memory_use use);

typedef struct {
    int64_t allocated_bytes; /* live tensors at the peak */
    int64_t reserved_bytes;  /* what the caching allocator holds */
    int64_t total_bytes;     /* what nvidia-smi shows */
    zf_phase peak;
} zf_stage_memory;

enum { ZF_MOST_HOST_PARTS = 12 };

/* For one GPU's process, at its peak. The parts add up to the total. */
typedef struct {
    int64_t total_bytes, pinned_bytes;
    int64_t drive_bytes; /* besides those; known only for the zf engine */
    struct {
        const char *name;
        int64_t bytes;
    } parts[ZF_MOST_HOST_PARTS];
    int64_t part_count;
} zf_host_estimate;

typedef struct {
    const char *level; /* "high", "medium" or "low" */
    double margin; /* a fraction of the estimate to allow either way: a judgement, not a bound */
    const char *reason; /* a clause: what the level rests on, or the least certain mechanism */
} zf_trust;

typedef struct {
    zf_stage_memory stages[ZF_MOST_STAGES];
    int64_t stage_count;
    int64_t worst_stage; /* allocates most; its other two figures are the largest of any stage */
    /* The worst stage at each phase's own peak. A phase's parts add up to its bytes, and the peak
     * phase's bytes are that stage's `allocated_bytes`. */
    int64_t phase_bytes[ZF_PHASE_COUNT];
    int64_t part_bytes[ZF_PHASE_COUNT][ZF_USE_COUNT];
    zf_host_estimate host;
    zf_trust trust;
} zf_estimate;

/* Refuses a strategy that the job's engine cannot run, or whose sizes overflow: the error is
 * ZF_BAD_INPUT and begins with the key at fault. Takes microseconds a stage. */
bool zf_engine_estimate(const zf_job *job, const zf_strategy *strategy, zf_estimate *estimate,
                        zf_error *error);

#endif

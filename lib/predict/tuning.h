/* Which of a job's candidates fit a machine, and the zf engine's best settings for its memory. */
#ifndef ZF_PREDICT_TUNING_H
#define ZF_PREDICT_TUNING_H

#include "predict/candidates.h"
#include "predict/speed.h"

typedef struct {
    const char *name; /* for messages: "this machine", "NVIDIA GeForce RTX 4090" */
    int64_t device_bytes, host_bytes;
    bool is_cpu;        /* the device's memory comes out of `host_bytes` too */
    bool is_whole_host; /* all ranks share `host_bytes`, which is otherwise each one's */
    bool is_unified;    /* a card whose memory comes out of `host_bytes`, as the CPU's does */
    zf_node node; /* whose rates say which strategy is fastest; with no `gpu`, typical ones do */
    int64_t spare_bytes; /* of the device, which tuning leaves free unless that costs much time */
} zf_capacity;

/* What a candidate asks of one kind of memory. */
typedef struct {
    const char *memory;
    int64_t needed_bytes, available_bytes;
} zf_memory_demand;

zf_memory_demand zf_device_demand(const zf_candidate *candidate, const zf_capacity *capacity);
zf_memory_demand zf_host_demand(const zf_candidate *candidate, const zf_capacity *capacity);

static inline int64_t zf_excess_bytes(zf_memory_demand asked) {
    return zf_max(asked.needed_bytes - asked.available_bytes, 0);
}

typedef enum {
    ZF_KEEP_ALL,
    ZF_KEEP_BEST,   /* the zf engine's search may end at the first that is good enough */
    ZF_KEEP_FASTEST /* it goes by time alone, and may drop what is slower than an earlier one */
} zf_keeping;

/* Keeps the candidates that fit, best first, for a caller that tries one list on many capacities.
 * The zf engine's first for each offload mode and stage is tuned to the capacity. If none fits,
 * `count` becomes 0 and items[0] is the one that comes nearest. */
void zf_keep_fitting(const zf_workload *work, zf_open_choices open, const zf_capacity *capacity,
                     zf_keeping keeping, zf_candidates *candidates);

#endif

/* Collectives among the devices of a process group.
 *
 * Every rank issues the same calls in the same order, and orders any two that are on different
 * streams by an event. Like a copy, a call only queues work, and its failure is the device's.
 * Pointers are device addresses of elements of `type`. */
#ifndef ZF_DIST_COLLECTIVES_H
#define ZF_DIST_COLLECTIVES_H

#include "device/pool.h"
#include "dist/group.h"

/* Each may be in place: where one side is a shard, it may be this rank's shard of the other. */
typedef enum {
    ZF_ALL_REDUCE,     /* to[count] = the sum of the ranks' from[count] */
    ZF_REDUCE_SCATTER, /* to[count] = this rank's row of the sum of the ranks' from[ranks][count] */
    ZF_ALL_GATHER,     /* to[ranks][count] = each rank's from[count] */
    ZF_BROADCAST,      /* to[count] = that of rank `root`; `from` is not used */
} zf_collective_kind;

typedef struct {
    zf_collective_kind kind;
    void *to;
    const void *from;
    int64_t count;
    zf_dtype type;
    int root;
} zf_collective;

/* The size of its larger side. */
static inline int64_t zf_collective_bytes(zf_collective it, int ranks) {
    bool has_shards = it.kind == ZF_REDUCE_SCATTER || it.kind == ZF_ALL_GATHER;
    return (has_shards ? ranks : 1) * it.count * zf_dtype_bytes(it.type);
}

typedef struct zf_collectives zf_collectives;

struct zf_collectives {
    int rank, ranks;
    void (*queue)(zf_collectives *, zf_stream, zf_collective);

    /* Finishes the queued work. It comes before the device is closed. */
    void (*close)(zf_collectives *);
};

/* For the CPU device on this pool, in a group of two or more; a failure is the group's. A sum is
 * taken in fp32, in the order of the ranks, and rounded once. Both must outlive the collectives. */
zf_collectives *zf_cpu_collectives_open(zf_pool *pool, zf_group *group);

/* For a CUDA device, through NCCL; the source is in cuda/. All ranks call it, and it runs a first
 * collective of each kind, after which NCCL holds all the card's memory that it needs. From then on
 * NCCL's failures and hangs are the group's failure, which cancels the collectives that are queued.
 *
 * A second call for a device returns the same collectives. They are closed once: by their user, or
 * else with the device. */
zf_collectives *zf_cuda_collectives_open(zf_device *device, zf_group *group, zf_error *error);

#endif

/* Collectives among the devices of a process group.
 *
 * Every rank issues the same calls in the same order, and orders any two that are on different
 * streams by an event. Like a copy, a call only queues work, and its failure is the device's.
 * Pointers are device addresses of elements of `type`. */
#ifndef ZF_DIST_COLLECTIVES_H
#define ZF_DIST_COLLECTIVES_H

#include "device/pool.h"
#include "dist/group.h"

typedef struct zf_collectives zf_collectives;

struct zf_collectives {
    int rank, ranks;

    /* Every rank gets the sum of the ranks' `count` elements. `to` may be `from`. */
    void (*all_reduce)(zf_collectives *, zf_stream, void *to, const void *from, int64_t count,
                       zf_dtype type);

    /* `from` has a shard of `count` elements for each rank, and a rank gets the sum of the shards
     * meant for it. `to` may be its own shard of `from`. */
    void (*reduce_scatter)(zf_collectives *, zf_stream, void *to, const void *from, int64_t count,
                           zf_dtype type);

    /* `to` gets each rank's `count` elements, in order. `from` may be its own shard of `to`. */
    void (*all_gather)(zf_collectives *, zf_stream, void *to, const void *from, int64_t count,
                       zf_dtype type);

    /* Every rank's elements become those of rank `root`. */
    void (*broadcast)(zf_collectives *, zf_stream, void *values, int64_t count, zf_dtype type,
                      int root);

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

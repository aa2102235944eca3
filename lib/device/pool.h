/* The threads that do all heavy work on the CPU: the CPU device's and the host optimizer's.
 *
 * Work is queued in lanes, which are to the CPU what streams are to a GPU.
 * A lane runs one job at a time, in order, shared out among any threads
 * that are free; different lanes run side by side. One thread submits and waits. */
#ifndef ZF_DEVICE_POOL_H
#define ZF_DEVICE_POOL_H

#include <stddef.h>

#include "machine/host.h"

/* The first four serve the CPU device's streams. */
typedef enum {
    ZF_COMPUTE_LANE,
    ZF_DOWNLOAD_LANE,
    ZF_UPLOAD_LANE,
    ZF_COLLECTIVE_LANE,
    ZF_HOST_LANE,
    ZF_READ_LANE, /* these two only after zf_pool_open_drive_lanes */
    ZF_WRITE_LANE,
    ZF_LANE_COUNT
} zf_lane;

enum { ZF_SCRATCH_FLOATS = 1 << 20, ZF_MOST_ARGUMENT_BYTES = 576 };

/* `run` is called once for each `grain` of the `items`, with a thread's own scratch memory,
 * which is aligned for any vector. The results must not depend on the number of threads. */
typedef struct {
    void (*run)(const void *arguments, int64_t begin, int64_t end, float *scratch);
    int64_t items, grain;
} zf_work;

/* A grain worth handing to a thread, for items of this many elements. */
static inline int64_t zf_grain(int64_t item_elements) {
    return 1 + 32768 / item_elements;
}

/* A point in a lane: all that had been submitted to it when the ticket was given. */
typedef struct {
    zf_lane lane;
    int64_t jobs;
} zf_ticket;

typedef struct zf_pool zf_pool;

/* A `jitter_seed` other than 0 delays work at random, to bring out any dependence on timing. */
zf_pool *zf_pool_start(const zf_host *host, int64_t threads, uint64_t jitter_seed, zf_error *error);

/* Work in these lanes sleeps until a drive answers, so each gets a thread of its own, which is not
 * one of the busy `threads` and has no scratch memory. */
bool zf_pool_open_drive_lanes(zf_pool *pool, zf_error *error);

/* Finishes all work first. */
void zf_pool_stop(zf_pool *pool);

int64_t zf_pool_threads(const zf_pool *pool);

/* The arguments are copied. */
void zf_pool_submit(zf_pool *pool, zf_lane lane, zf_work work, const void *arguments, size_t bytes);

/* Holds the lane's later work until `ticket` is reached. */
void zf_pool_hold(zf_pool *pool, zf_lane lane, zf_ticket ticket);

/* Writes the time to `seconds` when the lane gets here. */
void zf_pool_stamp(zf_pool *pool, zf_lane lane, double *seconds);

zf_ticket zf_pool_ticket(const zf_pool *pool, zf_lane lane);
bool zf_pool_has_reached(zf_pool *pool, zf_ticket ticket);
void zf_pool_await(zf_pool *pool, zf_ticket ticket);

#endif

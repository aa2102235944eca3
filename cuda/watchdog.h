/* The NCCL watchdog. It tells a collective that hangs from one that waits for a slow rank.
 *
 * An event before and after each collective shows how far this card has come, and the ranks tell
 * each other. A collective's time runs only once every rank's card has begun it: from then on it
 * needs nothing but the links, however long the step took on any rank.
 *
 * The caller lets one thread at a time in. */
#ifndef ZF_CUDA_WATCHDOG_H
#define ZF_CUDA_WATCHDOG_H

#include "state.h"

typedef struct zf_watched zf_watched;

typedef struct {
    zf_cuda_device *device;
    zf_group *group;
    double timeout_seconds; /* 0 for none */
    bool is_joining;        /* which has a deadline of its own */
    zf_watched *oldest, *newest, *spare;
    int64_t finished;
    double joining_seconds, running_seconds; /* the latter of the oldest */
} zf_nccl_watchdog;

/* Reads ZF_COLLECTIVE_TIMEOUT. It starts out joining. */
bool zf_nccl_watchdog_start(zf_nccl_watchdog *watchdog, zf_cuda_device *device, zf_group *group,
                            zf_error *error);
void zf_nccl_watchdog_free(zf_nccl_watchdog *watchdog);

/* The issuing thread calls these before a collective, and once NCCL has put it on the stream. */
void zf_nccl_watchdog_before(zf_nccl_watchdog *watchdog, zf_stream stream, int64_t bytes);
void zf_nccl_watchdog_after(zf_nccl_watchdog *watchdog, zf_stream stream);

/* Another thread calls this every so many `seconds`. Counting those calls lets no time pass while
 * the job is suspended. False, with the likely causes, once a deadline has passed. */
bool zf_nccl_watchdog_tick(zf_nccl_watchdog *watchdog, double seconds, zf_error *error);

#endif

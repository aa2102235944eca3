/* Carries messages between the ranks of a job: through shared memory if they were forked, and
 * through MPI if mpirun or srun started them. No call waits for another rank.
 *
 * Messages on one channel from one rank to another keep their order, and both ends name the same
 * size. A channel takes one thread at a time. Messages are copied on both sides, so a caller may
 * give up on one at any point and free its memory. */
#ifndef ZF_DIST_TRANSPORT_H
#define ZF_DIST_TRANSPORT_H

#include <sched.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/integers.h"

typedef enum { ZF_HOST_CHANNEL, ZF_DEVICE_CHANNEL, ZF_WATCHDOG_CHANNEL, ZF_CHANNELS } zf_channel;

enum { ZF_NOT_ANNOUNCED = -1 };

typedef struct zf_transport zf_transport;

struct zf_transport {
    int rank, ranks;
    int *nodes; /* [ranks]: the first rank on the same node */

    const zf_error *_Atomic failure; /* of the transport itself, or NULL */
    atomic_int *announced; /* the job's exit status; forked ranks share it with their parent */

    /* False if there is no room yet, or if nothing has come yet: try again. */
    bool (*send)(zf_transport *, zf_channel, int to, const void *data, int64_t bytes);
    bool (*receive)(zf_transport *, zf_channel, int from, void *data, int64_t bytes);

    /* True once all that was sent will arrive without further calls on this rank. */
    bool (*flush)(zf_transport *, zf_channel);

    /* `is_orderly` only if all ranks close, with no exchange under way. */
    void (*close)(zf_transport *, bool is_orderly);
};

/* The largest message: whole pages, about 1 MiB for all ranks together, which stays in a cache. */
static inline int64_t zf_message_bytes(int ranks) {
    return zf_max(256 / ranks, 1) * 4096;
}

/* Between two tries of a wait that began at `since`. Spinning would take the core from the very
 * rank that is awaited, when ranks outnumber cores. Sleeping a sixteenth of the time waited so far
 * lengthens the wait by no more than that. */
static inline void zf_back_off(double since) {
    int64_t microseconds = (int64_t)(1e6 * (zf_clock_seconds() - since));
    if (microseconds < 200)
        sched_yield();
    else
        usleep((useconds_t)zf_min(microseconds / 16, 2000));
}

/* To be opened before the ranks are forked. Each child then sets `rank` in its copy. */
zf_transport *zf_shared_memory_open(int ranks, zf_error *error);

/* Loads Open MPI and waits for all the launcher's ranks. Once in a process. */
zf_transport *zf_mpi_open(zf_error *error);

#endif

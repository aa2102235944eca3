/* What the parts of a group share. */
#ifndef ZF_DIST_STATE_H
#define ZF_DIST_STATE_H

#include <pthread.h>

#include "base/console.h"
#include "dist/group.h"
#include "dist/wire.h"

typedef struct {
    char *outbox, *inbox;
} zf_boxes;

struct zf_group {
    int rank, ranks;
    int *nodes; /* for each rank, the first on its node */

    /* MPI touches only these, so a trade can be abandoned while its caller's memory is released.
     * Each has room for a piece for every rank. */
    zf_boxes boxes[ZF_CHANNEL_COUNT];
    int64_t piece_bytes;

    zf_console *console;    /* on every rank, since any may be the last that can speak */
    _Atomic int *told;      /* where a parent reads the status that was told; or NULL */
    double timeout_seconds; /* of a neighbour's silence; 0 for no limit */
    zf_device *heeded;      /* or NULL */
    pthread_t watcher;

    pthread_mutex_t lock; /* guards the wire, and all below */
    pthread_cond_t ending;
    zf_error failure;
    zf_error agreed;    /* the last that all ranks were given, which is no fault of this one */
    int finished_ranks; /* of the others, as rank 0 has heard */
    bool is_finishing, has_verdict;
    zf_status verdict;
    int64_t *progress, told_progress; /* each rank's, and this one's as the others know it */
    int64_t ticks, silent_ticks, failed_ticks;
};

/* Trades what is in the channel's outbox, and waits. False if the group has failed. */
bool zf_group_trade(zf_group *group, zf_channel channel, zf_trade_pattern pattern, int root,
                    int64_t piece_bytes);

/* zf_group_broadcast and zf_group_gather, on either channel. */
void zf_group_broadcast_on(zf_group *group, zf_channel channel, void *data, int64_t bytes,
                           int root);
void zf_group_gather_on(zf_group *group, zf_channel channel, void *all, const void *own,
                        int64_t bytes);

/* Between two polls of a wait that began at `since`. */
void zf_group_doze(double since);

/* Puts the rank before the message, unless it is the first. */
void zf_group_sign(const zf_group *group, zf_error *error);

/* From here on, a thread reads the others' letters. */
bool zf_group_watch(zf_group *group, zf_error *error);

/* Waits for all ranks to end, tells the first error once, and returns its status. */
zf_status zf_group_finish(zf_group *group, const zf_error *own);

#endif

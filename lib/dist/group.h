/* The process group: the ranks of one job, and what their hosts tell each other. A rank is one
 * process with one device, numbered from 0. NULL is a group of one.
 *
 * One thread of each rank makes the same calls in the same order. They sleep until the data has
 * come, and take host memory; for a device's, see dist/collectives.h.
 *
 * A group fails as a device does. The first failure on any rank reaches all of them and is kept for
 * zf_group_check. From then on calls return at once, so nothing hangs, but nothing that came from
 * one is to be trusted. So a rank may leave at any point by returning an error. */
#ifndef ZF_DIST_GROUP_H
#define ZF_DIST_GROUP_H

#include <jansson.h>

#include "device/device.h"
#include "dist/watchdog.h"

typedef struct zf_group zf_group;

/* For dist/launcher.h. Closing ends the watchdog too, and returns what zf_watchdog_finish does. */
zf_group *zf_group_open(zf_transport *transport, zf_watchdog *watchdog);
zf_status zf_group_close(zf_group *group, const zf_error *outcome);

int zf_group_rank(const zf_group *group);
int zf_group_ranks(const zf_group *group);

/* The same among the ranks of this node, and whether `rank` is one of those. */
int zf_group_local_rank(const zf_group *group);
int zf_group_local_ranks(const zf_group *group);
bool zf_group_is_local(const zf_group *group, int rank);

enum { ZF_ALL_RANKS = -1 };

typedef struct {
    zf_channel channel;
    int peer;         /* another rank, or ZF_ALL_RANKS, this one among them */
    const void *send; /* NULL to send nothing. Rank r gets the bytes at r * `send_stride` */
    void *receive;    /* [peers][bytes], or NULL to receive nothing */
    int64_t bytes, send_stride;
} zf_exchange;

/* What all that follow, and the CPU device's collectives, are made of. Each channel may be used by
 * a thread of its own. False if the group, which is not NULL, has failed. */
bool zf_group_exchange(zf_group *group, zf_exchange exchange);

/* Every rank's `data` becomes that of rank `root`. The first is on ZF_HOST_CHANNEL. */
void zf_group_broadcast(zf_group *group, void *data, int64_t bytes, int root);
void zf_group_broadcast_on(zf_group *group, zf_channel, void *data, int64_t bytes, int root);

/* Rank 0 gives a document, or NULL, and gets it back. The others give NULL, and get a copy. */
json_t *zf_group_broadcast_json(zf_group *group, json_t *document);

/* `all` is [ranks][bytes]. `own` may be this rank's row of it. */
void zf_group_gather(zf_group *group, void *all, const void *own, int64_t bytes);

/* Between two ranks, which name the same size. */
void zf_group_send(zf_group *group, int to, const void *data, int64_t bytes);
void zf_group_receive(zf_group *group, int from, void *data, int64_t bytes);

/* Adds in the order of the ranks, so that all get the same bits. */
void zf_group_sum(zf_group *group, double *values, int64_t count);

int64_t zf_group_max(zf_group *group, int64_t value);
int64_t zf_group_min(zf_group *group, int64_t value);
void zf_group_barrier(zf_group *group);

/* True if `is_well` on every rank. Otherwise all get the error of the lowest rank where it is not,
 * and may go on together: the group has not failed by it. */
bool zf_group_agree(zf_group *group, bool is_well, zf_error *error);

/* Any thread may call these two. A rank that gives up fails the group before it waits for its
 * queued collectives, which the others may never join. */
void zf_group_fail(zf_group *group, const zf_error *error);
bool zf_group_check(zf_group *group, zf_error *error);

/* Tells the others, within a second, a count that only grows. Returns the least of all ranks' as
 * far as this one has heard. It does not wait, and any thread may call it. */
int64_t zf_group_share_progress(zf_group *group, int64_t count);

/* A device that has failed skips its collectives, so the other ranks would wait in one for ever
 * while this rank waits for their hosts. Until this is called with NULL, every exchange therefore
 * first makes the device's failure the group's. */
void zf_group_monitor_device(zf_group *group, zf_device *device);

#endif

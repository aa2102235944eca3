/* The processes of one job, and what their hosts tell each other. NULL is a group of one.
 *
 * One thread of each rank makes the same exchanges in the same order. They block, asleep, until all
 * ranks have come, and are for host memory; a device's goes through device/collectives.h.
 *
 * A group fails as a device does. The first failure on any rank reaches all of them and is kept for
 * zf_group_check. From then on exchanges return at once, so nothing hangs, but nothing that came
 * from one is to be trusted. So a rank may leave at any point by returning an error. */
#ifndef ZF_DIST_GROUP_H
#define ZF_DIST_GROUP_H

#include <stdint.h>

#include "base/error.h"
#include "device/device.h"

typedef struct zf_group zf_group;

int zf_group_rank(const zf_group *group);
int zf_group_ranks(const zf_group *group);

/* The same among the ranks of this node, and whether `rank` is one of those. */
int zf_group_local_rank(const zf_group *group);
int zf_group_local_ranks(const zf_group *group);
bool zf_group_is_local(const zf_group *group, int rank);

/* Every rank's bytes become those of rank `root`. */
void zf_group_broadcast(zf_group *group, void *data, int64_t bytes, int root);

/* `all` gets each rank's bytes, in order. `own` may be its own share of `all`. */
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

/* A device that has failed skips its collectives, where the others wait while this rank waits for
 * their hosts. So until this is called with NULL, an exchange first makes its failure the group's.
 */
void zf_group_heed(zf_group *group, zf_device *device);

#endif

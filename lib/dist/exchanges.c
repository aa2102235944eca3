#include <math.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/integers.h"
#include "base/memory.h"
#include "dist/state.h"

int zf_group_rank(const zf_group *group) {
    return group ? group->rank : 0;
}

int zf_group_ranks(const zf_group *group) {
    return group ? group->ranks : 1;
}

bool zf_group_is_local(const zf_group *group, int rank) {
    return !group || group->nodes[rank] == group->nodes[group->rank];
}

static int count_local(const zf_group *group, int end) {
    int count = 0;
    for (int rank = 0; rank < end; rank++)
        count += zf_group_is_local(group, rank);
    return count;
}

int zf_group_local_rank(const zf_group *group) {
    return count_local(group, zf_group_rank(group));
}

int zf_group_local_ranks(const zf_group *group) {
    return count_local(group, zf_group_ranks(group));
}

/* MPI's own waits spin, which takes the core from the very rank that is awaited when ranks
 * outnumber cores. Sleeping a share of the time waited so far adds no more than that share. */
void zf_group_doze(double since) {
    double waited = zf_clock_seconds() - since;
    if (waited < 200e-6)
        sched_yield();
    else
        usleep((useconds_t)fmin(1e6 * waited / 16, 2000));
}

static bool poll_trade(zf_group *group, zf_channel channel, const zf_trade *fresh, bool *is_done) {
    zf_error error = {0};
    pthread_mutex_lock(&group->lock);
    bool is_well = group->failure.status == ZF_OK &&
                   (!fresh || zf_wire_start(channel, fresh, &error)) &&
                   zf_wire_poll(channel, is_done, &error);
    pthread_mutex_unlock(&group->lock);
    if (error.status != ZF_OK)
        zf_group_fail(group, &error);
    return is_well;
}

void zf_group_heed(zf_group *group, zf_device *device) {
    if (group)
        group->heeded = device;
}

bool zf_group_trade(zf_group *group, zf_channel channel, zf_trade_pattern pattern, int root,
                    int64_t piece_bytes) {
    zf_error fault;
    if (group->heeded && !group->heeded->check(group->heeded, &fault))
        zf_group_fail(group, &fault);
    zf_boxes boxes = group->boxes[channel];
    zf_trade trade = {pattern, root, piece_bytes, boxes.outbox, boxes.inbox};
    double since = zf_clock_seconds();
    bool is_done = false, is_well = poll_trade(group, channel, &trade, &is_done);
    while (is_well && !is_done) {
        zf_group_doze(since);
        is_well = poll_trade(group, channel, NULL, &is_done);
    }
    return is_well;
}

/* After a failure the inbox may still be written to, by a trade that was abandoned. */
void zf_group_broadcast_on(zf_group *group, zf_channel channel, void *data, int64_t bytes,
                           int root) {
    char *inbox = group->boxes[channel].inbox;
    zf_error failure;
    for (int64_t at = 0, size; at < bytes && zf_group_check(group, &failure); at += size) {
        size = zf_min(bytes - at, group->piece_bytes * group->ranks);
        if (group->rank == root)
            memcpy(inbox, (char *)data + at, (size_t)size);
        if (zf_group_trade(group, channel, ZF_ROOT_TO_ALL, root, size) && group->rank != root)
            memcpy((char *)data + at, inbox, (size_t)size);
    }
}

void zf_group_gather_on(zf_group *group, zf_channel channel, void *all, const void *own,
                        int64_t bytes) {
    zf_boxes boxes = group->boxes[channel];
    zf_error failure;
    for (int64_t at = 0, size; at < bytes && zf_group_check(group, &failure); at += size) {
        size = zf_min(bytes - at, group->piece_bytes);
        memcpy(boxes.outbox, (const char *)own + at, (size_t)size);
        if (!zf_group_trade(group, channel, ZF_ALL_TO_ALL, 0, size))
            return;
        for (int rank = 0; rank < group->ranks; rank++)
            memcpy((char *)all + rank * bytes + at, boxes.inbox + rank * size, (size_t)size);
    }
}

void zf_group_broadcast(zf_group *group, void *data, int64_t bytes, int root) {
    if (group)
        zf_group_broadcast_on(group, ZF_HOST_CHANNEL, data, bytes, root);
}

/* Should the group have failed, every share is this rank's: wrong, but of the kind expected. */
void zf_group_gather(zf_group *group, void *all, const void *own, int64_t bytes) {
    for (int rank = 0; rank < zf_group_ranks(group); rank++)
        memmove((char *)all + rank * bytes, own, (size_t)bytes);
    if (group)
        zf_group_gather_on(group, ZF_HOST_CHANNEL, all, own, bytes);
}

void zf_group_send(zf_group *group, int to, const void *data, int64_t bytes) {
    zf_error failure;
    for (int64_t at = 0, size; at < bytes && zf_group_check(group, &failure); at += size) {
        size = zf_min(bytes - at, group->piece_bytes * group->ranks);
        memcpy(group->boxes[ZF_HOST_CHANNEL].outbox, (const char *)data + at, (size_t)size);
        zf_group_trade(group, ZF_HOST_CHANNEL, ZF_TO_ROOT, to, size);
    }
}

void zf_group_receive(zf_group *group, int from, void *data, int64_t bytes) {
    for (int64_t at = 0, size; at < bytes; at += size) {
        size = zf_min(bytes - at, group->piece_bytes * group->ranks);
        if (zf_group_trade(group, ZF_HOST_CHANNEL, ZF_FROM_ROOT, from, size))
            memcpy((char *)data + at, group->boxes[ZF_HOST_CHANNEL].inbox, (size_t)size);
    }
}

void zf_group_sum(zf_group *group, double *values, int64_t count) {
    int ranks = zf_group_ranks(group);
    double *all = ZF_NEW(double, (ranks * count));
    zf_group_gather(group, all, values, count * (int64_t)sizeof *values);
    for (int64_t i = 0; i < count; i++) {
        values[i] = all[i];
        for (int rank = 1; rank < ranks; rank++)
            values[i] += all[rank * count + i];
    }
    free(all);
}

static int64_t pick(zf_group *group, int64_t value, int64_t (*better)(int64_t, int64_t)) {
    int64_t *all = ZF_NEW(int64_t, zf_group_ranks(group));
    zf_group_gather(group, all, &value, sizeof value);
    for (int rank = 0; rank < zf_group_ranks(group); rank++)
        value = better(value, all[rank]);
    free(all);
    return value;
}

int64_t zf_group_max(zf_group *group, int64_t value) {
    return pick(group, value, zf_max);
}

int64_t zf_group_min(zf_group *group, int64_t value) {
    return pick(group, value, zf_min);
}

void zf_group_barrier(zf_group *group) {
    zf_group_max(group, 0);
}

bool zf_group_agree(zf_group *group, bool is_well, zf_error *error) {
    if (!group)
        return is_well;
    int first = (int)zf_group_min(group, is_well ? group->ranks : group->rank);
    if (first == group->ranks)
        return zf_group_check(group, error);
    if (first == group->rank && strcmp(error->message, group->agreed.message) != 0)
        zf_group_sign(group, error);
    zf_group_broadcast(group, error, sizeof *error, first);
    zf_group_check(group, error);
    pthread_mutex_lock(&group->lock);
    group->agreed = *error;
    pthread_mutex_unlock(&group->lock);
    return false;
}

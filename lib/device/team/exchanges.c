#include <math.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/integers.h"
#include "base/memory.h"
#include "device/team/state.h"

int zf_team_rank(const zf_team *team) {
    return team ? team->rank : 0;
}

int zf_team_ranks(const zf_team *team) {
    return team ? team->ranks : 1;
}

bool zf_team_is_local(const zf_team *team, int rank) {
    return !team || team->nodes[rank] == team->nodes[team->rank];
}

static int count_local(const zf_team *team, int end) {
    int count = 0;
    for (int rank = 0; rank < end; rank++)
        count += zf_team_is_local(team, rank);
    return count;
}

int zf_team_local_rank(const zf_team *team) {
    return count_local(team, zf_team_rank(team));
}

int zf_team_local_ranks(const zf_team *team) {
    return count_local(team, zf_team_ranks(team));
}

/* MPI's own waits spin, which takes the core from the very rank that is awaited when ranks
 * outnumber cores. Sleeping a share of the time waited so far adds no more than that share. */
void zf_team_doze(double since) {
    double waited = zf_clock_seconds() - since;
    if (waited < 200e-6)
        sched_yield();
    else
        usleep((useconds_t)fmin(1e6 * waited / 16, 2000));
}

static bool poll_trade(zf_team *team, zf_channel channel, const zf_trade *fresh, bool *is_done) {
    zf_error error = {0};
    pthread_mutex_lock(&team->lock);
    bool is_well = team->failure.status == ZF_OK &&
                   (!fresh || zf_wire_start(channel, fresh, &error)) &&
                   zf_wire_poll(channel, is_done, &error);
    pthread_mutex_unlock(&team->lock);
    if (error.status != ZF_OK)
        zf_team_fail(team, &error);
    return is_well;
}

void zf_team_heed(zf_team *team, zf_device *device) {
    if (team)
        team->heeded = device;
}

bool zf_team_trade(zf_team *team, zf_channel channel, zf_trade_pattern pattern, int root,
                   int64_t piece_bytes) {
    zf_error fault;
    if (team->heeded && !team->heeded->check(team->heeded, &fault))
        zf_team_fail(team, &fault);
    zf_boxes boxes = team->boxes[channel];
    zf_trade trade = {pattern, root, piece_bytes, boxes.outbox, boxes.inbox};
    double since = zf_clock_seconds();
    bool is_done = false, is_well = poll_trade(team, channel, &trade, &is_done);
    while (is_well && !is_done) {
        zf_team_doze(since);
        is_well = poll_trade(team, channel, NULL, &is_done);
    }
    return is_well;
}

/* After a failure the inbox may still be written to, by a trade that was abandoned. */
void zf_team_broadcast_on(zf_team *team, zf_channel channel, void *data, int64_t bytes, int root) {
    char *inbox = team->boxes[channel].inbox;
    zf_error failure;
    for (int64_t at = 0, size; at < bytes && zf_team_check(team, &failure); at += size) {
        size = zf_min(bytes - at, team->piece_bytes * team->ranks);
        if (team->rank == root)
            memcpy(inbox, (char *)data + at, (size_t)size);
        if (zf_team_trade(team, channel, ZF_ROOT_TO_ALL, root, size) && team->rank != root)
            memcpy((char *)data + at, inbox, (size_t)size);
    }
}

void zf_team_gather_on(zf_team *team, zf_channel channel, void *all, const void *own,
                       int64_t bytes) {
    zf_boxes boxes = team->boxes[channel];
    zf_error failure;
    for (int64_t at = 0, size; at < bytes && zf_team_check(team, &failure); at += size) {
        size = zf_min(bytes - at, team->piece_bytes);
        memcpy(boxes.outbox, (const char *)own + at, (size_t)size);
        if (!zf_team_trade(team, channel, ZF_ALL_TO_ALL, 0, size))
            return;
        for (int rank = 0; rank < team->ranks; rank++)
            memcpy((char *)all + rank * bytes + at, boxes.inbox + rank * size, (size_t)size);
    }
}

void zf_team_broadcast(zf_team *team, void *data, int64_t bytes, int root) {
    if (team)
        zf_team_broadcast_on(team, ZF_HOST_CHANNEL, data, bytes, root);
}

/* Should the team have failed, every share is this rank's: wrong, but of the kind expected. */
void zf_team_gather(zf_team *team, void *all, const void *own, int64_t bytes) {
    for (int rank = 0; rank < zf_team_ranks(team); rank++)
        memmove((char *)all + rank * bytes, own, (size_t)bytes);
    if (team)
        zf_team_gather_on(team, ZF_HOST_CHANNEL, all, own, bytes);
}

void zf_team_send(zf_team *team, int to, const void *data, int64_t bytes) {
    zf_error failure;
    for (int64_t at = 0, size; at < bytes && zf_team_check(team, &failure); at += size) {
        size = zf_min(bytes - at, team->piece_bytes * team->ranks);
        memcpy(team->boxes[ZF_HOST_CHANNEL].outbox, (const char *)data + at, (size_t)size);
        zf_team_trade(team, ZF_HOST_CHANNEL, ZF_TO_ROOT, to, size);
    }
}

void zf_team_receive(zf_team *team, int from, void *data, int64_t bytes) {
    for (int64_t at = 0, size; at < bytes; at += size) {
        size = zf_min(bytes - at, team->piece_bytes * team->ranks);
        if (zf_team_trade(team, ZF_HOST_CHANNEL, ZF_FROM_ROOT, from, size))
            memcpy((char *)data + at, team->boxes[ZF_HOST_CHANNEL].inbox, (size_t)size);
    }
}

void zf_team_sum(zf_team *team, double *values, int64_t count) {
    int ranks = zf_team_ranks(team);
    double *all = ZF_NEW(double, (ranks * count));
    zf_team_gather(team, all, values, count * (int64_t)sizeof *values);
    for (int64_t i = 0; i < count; i++) {
        values[i] = all[i];
        for (int rank = 1; rank < ranks; rank++)
            values[i] += all[rank * count + i];
    }
    free(all);
}

static int64_t pick(zf_team *team, int64_t value, int64_t (*better)(int64_t, int64_t)) {
    int64_t *all = ZF_NEW(int64_t, zf_team_ranks(team));
    zf_team_gather(team, all, &value, sizeof value);
    for (int rank = 0; rank < zf_team_ranks(team); rank++)
        value = better(value, all[rank]);
    free(all);
    return value;
}

int64_t zf_team_max(zf_team *team, int64_t value) {
    return pick(team, value, zf_max);
}

int64_t zf_team_min(zf_team *team, int64_t value) {
    return pick(team, value, zf_min);
}

void zf_team_barrier(zf_team *team) {
    zf_team_max(team, 0);
}

bool zf_team_agree(zf_team *team, bool is_well, zf_error *error) {
    if (!team)
        return is_well;
    int first = (int)zf_team_min(team, is_well ? team->ranks : team->rank);
    if (first == team->ranks)
        return zf_team_check(team, error);
    if (first == team->rank && strcmp(error->message, team->agreed.message) != 0)
        zf_team_sign(team, error);
    zf_team_broadcast(team, error, sizeof *error, first);
    zf_team_check(team, error);
    pthread_mutex_lock(&team->lock);
    team->agreed = *error;
    pthread_mutex_unlock(&team->lock);
    return false;
}

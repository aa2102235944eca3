#include "dist/group.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

struct zf_group {
    zf_transport *transport;
    zf_watchdog *watchdog;
    zf_device *monitored; /* or NULL */

    pthread_mutex_t lock; /* guards `agreed` */
    zf_error agreed;      /* the last error of zf_group_agree, which already names its rank */
};

zf_group *zf_group_open(zf_transport *transport, zf_watchdog *watchdog) {
    zf_group *group = ZF_NEW(zf_group, 1);
    *group = (zf_group){transport, watchdog, .lock = PTHREAD_MUTEX_INITIALIZER};
    return group;
}

/* A stop is no failure: all ranks agreed on it, and some may still be in their last exchange. */
zf_status zf_group_close(zf_group *group, const zf_error *outcome) {
    if (outcome->status != ZF_OK && outcome->status != ZF_STOPPED)
        zf_group_fail(group, outcome);
    zf_status status = zf_watchdog_finish(group->watchdog, outcome);
    free(group);
    return status;
}

int zf_group_rank(const zf_group *group) {
    return group ? group->transport->rank : 0;
}

int zf_group_ranks(const zf_group *group) {
    return group ? group->transport->ranks : 1;
}

bool zf_group_is_local(const zf_group *group, int rank) {
    return !group || group->transport->nodes[rank] == group->transport->nodes[zf_group_rank(group)];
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

/* Puts this rank before a message of its own, unless it is rank 0. */
static void name_rank(zf_group *group, zf_error *error) {
    pthread_mutex_lock(&group->lock);
    bool is_own = strcmp(error->message, group->agreed.message) != 0;
    pthread_mutex_unlock(&group->lock);
    if (!is_own || zf_group_rank(group) == 0 || !*error->message)
        return;
    char node[256] = "";
    if (!zf_group_is_local(group, 0))
        gethostname(node, sizeof node - 1);
    zf_error_prefix(error, "rank %d%s%s", zf_group_rank(group), *node ? " on " : "", node);
}

void zf_group_fail(zf_group *group, const zf_error *error) {
    if (!group)
        return;
    zf_error named = *error;
    name_rank(group, &named);
    zf_watchdog_fail(group->watchdog, &named);
}

bool zf_group_check(zf_group *group, zf_error *error) {
    return !group || zf_watchdog_check(group->watchdog, error);
}

int64_t zf_group_share_progress(zf_group *group, int64_t count) {
    return group ? zf_watchdog_share_progress(group->watchdog, count) : count;
}

void zf_group_monitor_device(zf_group *group, zf_device *device) {
    if (group)
        group->monitored = device;
}

static bool is_healthy(zf_group *group) {
    zf_error error;
    if (group->transport->failure)
        zf_group_fail(group, group->transport->failure);
    if (group->monitored && !group->monitored->check(group->monitored, &error))
        zf_group_fail(group, &error);
    return zf_group_check(group, &error);
}

/* Between two tries. False if there is no use in another. */
static bool wait_a_little(zf_group *group, double since) {
    zf_back_off(since);
    return is_healthy(group);
}

/* One message to each peer, and then one from each. Sending waits only for a peer to take the
 * message before, and a peer takes it without waiting for anything later, so there is no deadlock.
 * Each rank starts with its neighbour, so that all do not call on rank 0 at once. */
static bool exchange_messages(zf_group *group, const zf_exchange *it, int64_t at, int64_t bytes) {
    zf_transport *transport = group->transport;
    int ranks = transport->ranks;
    bool is_all = it->peer == ZF_ALL_RANKS;
    int peers = is_all ? ranks - 1 : 1;
    double since = zf_clock_seconds();
    for (int i = 1; it->send && i <= peers; i++) {
        int to = is_all ? (transport->rank + i) % ranks : it->peer;
        const char *data = (const char *)it->send + to * it->send_stride + at;
        while (!transport->send(transport, it->channel, to, data, bytes))
            if (!wait_a_little(group, since))
                return false;
    }
    for (int i = 1; it->receive && i <= peers; i++) {
        int from = is_all ? (transport->rank + ranks - i) % ranks : it->peer;
        char *data = (char *)it->receive + (is_all ? from * it->bytes : 0) + at;
        while (!transport->receive(transport, it->channel, from, data, bytes))
            if (!wait_a_little(group, since))
                return false;
    }
    while (!transport->flush(transport, it->channel))
        if (!wait_a_little(group, since))
            return false;
    return true;
}

bool zf_group_exchange(zf_group *group, zf_exchange it) {
    int64_t rank = zf_group_rank(group), most = zf_message_bytes(zf_group_ranks(group));
    if (it.peer == ZF_ALL_RANKS && it.send && it.receive)
        memmove((char *)it.receive + rank * it.bytes, (const char *)it.send + rank * it.send_stride,
                (size_t)it.bytes);
    for (int64_t at = 0; at < it.bytes; at += most)
        if (!is_healthy(group) || !exchange_messages(group, &it, at, zf_min(it.bytes - at, most)))
            return false;
    return true;
}

void zf_group_broadcast_on(zf_group *group, zf_channel channel, void *data, int64_t bytes,
                           int root) {
    if (zf_group_rank(group) != root)
        zf_group_exchange(group, (zf_exchange){channel, root, .receive = data, .bytes = bytes});
    else if (group)
        zf_group_exchange(group, (zf_exchange){channel, ZF_ALL_RANKS, data, .bytes = bytes});
}

void zf_group_broadcast(zf_group *group, void *data, int64_t bytes, int root) {
    zf_group_broadcast_on(group, ZF_HOST_CHANNEL, data, bytes, root);
}

json_t *zf_group_broadcast_json(zf_group *group, json_t *document) {
    char *text = group && document ? json_dumps(document, JSON_ENCODE_ANY) : NULL;
    int64_t size = text ? (int64_t)strlen(text) : 0;
    zf_group_broadcast(group, &size, sizeof size, 0);
    if (size > 0) {
        text = text ? text : ZF_NEW(char, size);
        zf_group_broadcast(group, text, size, 0);
        if (!document)
            document = json_loadb(text, (size_t)size, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    }
    free(text);
    return document;
}

/* Should the group have failed, every row is this rank's: wrong, but of the kind expected. */
void zf_group_gather(zf_group *group, void *all, const void *own, int64_t bytes) {
    if (group &&
        zf_group_exchange(group, (zf_exchange){ZF_HOST_CHANNEL, ZF_ALL_RANKS, own, all, bytes, 0}))
        return;
    for (int rank = 0; rank < zf_group_ranks(group); rank++)
        memmove((char *)all + rank * bytes, own, (size_t)bytes);
}

void zf_group_send(zf_group *group, int to, const void *data, int64_t bytes) {
    zf_group_exchange(group, (zf_exchange){ZF_HOST_CHANNEL, to, .send = data, .bytes = bytes});
}

void zf_group_receive(zf_group *group, int from, void *data, int64_t bytes) {
    zf_group_exchange(group, (zf_exchange){ZF_HOST_CHANNEL, from, .receive = data, .bytes = bytes});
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

static int64_t reduce(zf_group *group, int64_t value, int64_t (*combine)(int64_t, int64_t)) {
    int64_t *all = ZF_NEW(int64_t, zf_group_ranks(group));
    zf_group_gather(group, all, &value, sizeof value);
    for (int rank = 0; rank < zf_group_ranks(group); rank++)
        value = combine(value, all[rank]);
    free(all);
    return value;
}

int64_t zf_group_max(zf_group *group, int64_t value) {
    return reduce(group, value, zf_max);
}

int64_t zf_group_min(zf_group *group, int64_t value) {
    return reduce(group, value, zf_min);
}

void zf_group_barrier(zf_group *group) {
    zf_group_max(group, 0);
}

bool zf_group_agree(zf_group *group, bool is_well, zf_error *error) {
    if (!group)
        return is_well;
    int rank = zf_group_rank(group), ranks = zf_group_ranks(group);
    int first = (int)zf_group_min(group, is_well ? ranks : rank);
    if (first == ranks)
        return zf_group_check(group, error);
    if (first == rank)
        name_rank(group, error);
    zf_group_broadcast(group, error, sizeof *error, first);
    zf_group_check(group, error);
    pthread_mutex_lock(&group->lock);
    group->agreed = *error;
    pthread_mutex_unlock(&group->lock);
    return false;
}

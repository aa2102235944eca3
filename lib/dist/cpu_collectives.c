/* The collectives of the CPU device, on the process group's transport.
 *
 * A collective is a job of one item on its stream's lane, and holds one thread until it is over.
 * Ranks that took two in different orders would wait for each other, so each follows the last. */
#include <stdlib.h>

#include "base/memory.h"
#include "device/cpu/device.h"
#include "dist/collectives.h"

enum { ADDED_AT_ONCE = 2048 };

typedef struct {
    zf_collectives collectives;
    zf_pool *pool;
    zf_group *group;
    char *addends; /* room for a message from every rank */
    zf_ticket latest;
} cpu_collectives;

typedef struct {
    zf_collective collective;
    zf_group *group;
    char *addends;
} call;

/* receive[r][count] = rank r's send[this rank * stride + count], in elements */
static bool exchange(const call *self, void *receive, const void *send, int64_t count,
                     int64_t stride) {
    int64_t width = zf_dtype_bytes(self->collective.type);
    return zf_group_exchange(self->group, (zf_exchange){ZF_DEVICE_CHANNEL, ZF_ALL_RANKS, send,
                                                        receive, count * width, stride * width});
}

/* to[count] = the sum over ranks of addends[ranks][count] */
static void add(const call *self, void *to, int64_t count) {
    zf_dtype type = self->collective.type;
    float sums[ADDED_AT_ONCE] = {0}, row[ADDED_AT_ONCE] = {0};
    for (int64_t first = 0; first < count; first += ADDED_AT_ONCE) {
        int64_t some = zf_min(count - first, ADDED_AT_ONCE);
        zf_to_floats(sums, zf_element(self->addends, type, first), type, some);
        for (int rank = 1; rank < zf_group_ranks(self->group); rank++) {
            zf_to_floats(row, zf_element(self->addends, type, rank * count + first), type, some);
            for (int i = 0; i < ADDED_AT_ONCE; i++) /* a fixed length, so that it is vectorised */
                sums[i] += row[i];
        }
        zf_from_floats(zf_element(to, type, first), type, sums, some);
    }
}

/* to[count] = the sum over ranks of their from[this rank * stride + count] */
static void reduce(const call *self, void *to, const void *from, int64_t count, int64_t stride) {
    zf_dtype type = self->collective.type;
    int64_t most = zf_message_bytes(zf_group_ranks(self->group)) / zf_dtype_bytes(type);
    for (int64_t first = 0; first < count; first += most) {
        int64_t some = zf_min(count - first, most);
        if (!exchange(self, self->addends, zf_element(from, type, first), some, stride))
            return;
        add(self, zf_element(to, type, first), some);
    }
}

/* A reduce-scatter and an all-gather. Every rank sums the few elements that are left over. */
static void all_reduce(const call *self, zf_collective it) {
    int64_t ranks = zf_group_ranks(self->group), shard = it.count / ranks, even = shard * ranks;
    void *own = zf_element(it.to, it.type, zf_group_rank(self->group) * shard);
    reduce(self, own, it.from, shard, shard);
    exchange(self, it.to, own, shard, 0);
    reduce(self, zf_element(it.to, it.type, even), zf_element(it.from, it.type, even),
           it.count - even, 0);
}

static void run_call(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)begin, (void)end, (void)scratch;
    const call *self = arguments;
    zf_collective it = self->collective;
    if (it.kind == ZF_ALL_REDUCE)
        all_reduce(self, it);
    else if (it.kind == ZF_REDUCE_SCATTER)
        reduce(self, it.to, it.from, it.count, it.count);
    else if (it.kind == ZF_ALL_GATHER)
        exchange(self, it.to, it.from, it.count, 0);
    else
        zf_group_broadcast_on(self->group, ZF_DEVICE_CHANNEL, it.to,
                              it.count * zf_dtype_bytes(it.type), it.root);
}

static void queue(zf_collectives *collectives, zf_stream stream, zf_collective collective) {
    cpu_collectives *self = (cpu_collectives *)collectives;
    zf_lane lane = zf_cpu_lane(stream);
    call job = {collective, self->group, self->addends};
    if (self->latest.lane != lane)
        zf_pool_hold(self->pool, lane, self->latest);
    zf_pool_submit(self->pool, lane, (zf_work){run_call, 1, 1}, &job, sizeof job);
    self->latest = zf_pool_ticket(self->pool, lane);
}

static void close_collectives(zf_collectives *collectives) {
    cpu_collectives *self = (cpu_collectives *)collectives;
    zf_pool_await(self->pool, self->latest);
    free(self->addends);
    free(self);
}

zf_collectives *zf_cpu_collectives_open(zf_pool *pool, zf_group *group) {
    int ranks = zf_group_ranks(group);
    cpu_collectives *self = ZF_NEW(cpu_collectives, 1);
    *self =
        (cpu_collectives){.collectives = {zf_group_rank(group), ranks, queue, close_collectives},
                          .pool = pool,
                          .group = group,
                          .addends = ZF_NEW(char, (ranks * zf_message_bytes(ranks)))};
    return &self->collectives;
}

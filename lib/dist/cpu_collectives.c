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

typedef struct call {
    void (*run)(const struct call *);
    void *to;
    const void *from;
    int64_t count;
    zf_dtype type;
    int root;
    zf_group *group;
    char *addends;
} call;

/* receive[r][count] = rank r's send[this rank * stride + count], in elements */
static bool exchange(const call *self, void *receive, const void *send, int64_t count,
                     int64_t stride) {
    int64_t width = zf_dtype_bytes(self->type);
    return zf_group_exchange(self->group, (zf_exchange){ZF_DEVICE_CHANNEL, ZF_ALL_RANKS, send,
                                                        receive, count * width, stride * width});
}

/* to[count] = the sum over ranks of addends[ranks][count] */
static void add(const call *self, void *to, int64_t count) {
    float sums[ADDED_AT_ONCE] = {0}, row[ADDED_AT_ONCE] = {0};
    for (int64_t first = 0; first < count; first += ADDED_AT_ONCE) {
        int64_t some = zf_min(count - first, ADDED_AT_ONCE);
        zf_to_floats(sums, zf_element(self->addends, self->type, first), self->type, some);
        for (int rank = 1; rank < zf_group_ranks(self->group); rank++) {
            zf_to_floats(row, zf_element(self->addends, self->type, rank * count + first),
                         self->type, some);
            for (int i = 0; i < ADDED_AT_ONCE; i++) /* a fixed length, so that it is vectorised */
                sums[i] += row[i];
        }
        zf_from_floats(zf_element(to, self->type, first), self->type, sums, some);
    }
}

/* to[count] = the sum over ranks of their from[this rank * stride + count] */
static void reduce(const call *self, void *to, const void *from, int64_t count, int64_t stride) {
    int64_t most = zf_message_bytes(zf_group_ranks(self->group)) / zf_dtype_bytes(self->type);
    for (int64_t first = 0; first < count; first += most) {
        int64_t some = zf_min(count - first, most);
        if (!exchange(self, self->addends, zf_element(from, self->type, first), some, stride))
            return;
        add(self, zf_element(to, self->type, first), some);
    }
}

static void run_reduce_scatter(const call *self) {
    reduce(self, self->to, self->from, self->count, self->count);
}

static void run_all_gather(const call *self) {
    exchange(self, self->to, self->from, self->count, 0);
}

/* A reduce-scatter and an all-gather. Every rank sums the few elements that are left over. */
static void run_all_reduce(const call *self) {
    int64_t ranks = zf_group_ranks(self->group), shard = self->count / ranks, even = shard * ranks;
    void *own = zf_element(self->to, self->type, zf_group_rank(self->group) * shard);
    reduce(self, own, self->from, shard, shard);
    exchange(self, self->to, own, shard, 0);
    reduce(self, zf_element(self->to, self->type, even), zf_element(self->from, self->type, even),
           self->count - even, 0);
}

static void run_broadcast(const call *self) {
    int64_t bytes = self->count * zf_dtype_bytes(self->type);
    zf_group_exchange(self->group, zf_broadcast_exchange(self->group, ZF_DEVICE_CHANNEL, self->to,
                                                         bytes, self->root));
}

static void run_call(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)begin, (void)end, (void)scratch;
    const call *self = arguments;
    self->run(self);
}

static void queue(zf_collectives *collectives, zf_stream stream, call wanted) {
    cpu_collectives *self = (cpu_collectives *)collectives;
    zf_lane lane = zf_cpu_lane(stream);
    wanted.group = self->group;
    wanted.addends = self->addends;
    if (self->latest.lane != lane)
        zf_pool_hold(self->pool, lane, self->latest);
    zf_pool_submit(self->pool, lane, (zf_work){run_call, 1, 1}, &wanted, sizeof wanted);
    self->latest = zf_pool_ticket(self->pool, lane);
}

static void all_reduce(zf_collectives *self, zf_stream stream, void *to, const void *from,
                       int64_t count, zf_dtype type) {
    queue(self, stream, (call){run_all_reduce, to, from, count, type, .root = 0});
}

static void reduce_scatter(zf_collectives *self, zf_stream stream, void *to, const void *from,
                           int64_t count, zf_dtype type) {
    queue(self, stream, (call){run_reduce_scatter, to, from, count, type, .root = 0});
}

static void all_gather(zf_collectives *self, zf_stream stream, void *to, const void *from,
                       int64_t count, zf_dtype type) {
    queue(self, stream, (call){run_all_gather, to, from, count, type, .root = 0});
}

static void broadcast(zf_collectives *self, zf_stream stream, void *values, int64_t count,
                      zf_dtype type, int root) {
    queue(self, stream, (call){run_broadcast, values, values, count, type, .root = root});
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
    *self = (cpu_collectives){.collectives = {.rank = zf_group_rank(group),
                                              .ranks = ranks,
                                              .all_reduce = all_reduce,
                                              .reduce_scatter = reduce_scatter,
                                              .all_gather = all_gather,
                                              .broadcast = broadcast,
                                              .close = close_collectives},
                              .pool = pool,
                              .group = group,
                              .addends = ZF_NEW(char, (ranks * zf_message_bytes(ranks)))};
    return &self->collectives;
}

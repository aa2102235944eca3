/* A collective is a job of one item on its stream's lane, and holds one thread until it is over.
 * Ranks that took two in different orders would wait for each other, so each follows the last. */
#include "dist/cpu_collectives.h"

#include <stdlib.h>
#include <string.h>

#include "base/integers.h"
#include "base/memory.h"
#include "device/cpu/device.h"
#include "dist/state.h"

enum { ADDED_AT_ONCE = 2048 };

typedef struct {
    zf_collectives collectives;
    zf_pool *pool;
    zf_group *group;
    zf_ticket latest;
} cpu_group;

typedef struct call {
    void (*run)(const struct call *);
    zf_group *group;
    void *to;
    const void *from;
    int64_t count;
    zf_dtype type;
    int root;
} call;

static int64_t bytes_of(const call *self, int64_t count) {
    return count * zf_dtype_bytes(self->type);
}

/* `to` gets the sum of the inbox's pieces of `count` numbers. */
static void add_inbox(const call *self, void *to, int64_t count) {
    const char *inbox = self->group->boxes[ZF_DEVICE_CHANNEL].inbox;
    float sums[ADDED_AT_ONCE] = {0}, addends[ADDED_AT_ONCE] = {0};
    for (int64_t first = 0; first < count; first += ADDED_AT_ONCE) {
        int64_t some = zf_min(count - first, ADDED_AT_ONCE);
        zf_to_floats(sums, zf_element(inbox, self->type, first), self->type, some);
        for (int rank = 1; rank < self->group->ranks; rank++) {
            zf_to_floats(addends, zf_element(inbox, self->type, rank * count + first), self->type,
                         some);
            for (int i = 0; i < ADDED_AT_ONCE; i++) /* a fixed length, so that it is vectorised */
                sums[i] += addends[i];
        }
        zf_from_floats(zf_element(to, self->type, first), self->type, sums, some);
    }
}

static bool trade(const call *self, zf_trade_pattern pattern, int64_t count) {
    return zf_group_trade(self->group, ZF_DEVICE_CHANNEL, pattern, 0, bytes_of(self, count));
}

static bool is_well(const call *self) {
    zf_error failure;
    return zf_group_check(self->group, &failure);
}

static void run_reduce_scatter(const call *self) {
    char *outbox = self->group->boxes[ZF_DEVICE_CHANNEL].outbox;
    int64_t most = self->group->piece_bytes / bytes_of(self, 1);
    for (int64_t first = 0; first < self->count && is_well(self); first += most) {
        int64_t some = zf_min(self->count - first, most);
        for (int rank = 0; rank < self->group->ranks; rank++)
            memcpy(outbox + bytes_of(self, rank * some),
                   zf_element(self->from, self->type, rank * self->count + first),
                   (size_t)bytes_of(self, some));
        if (trade(self, ZF_EACH_TO_EACH, some))
            add_inbox(self, zf_element(self->to, self->type, first), some);
    }
}

/* Each rank sums a share of what the boxes hold, and passes it to all. */
static void run_all_reduce(const call *self) {
    zf_boxes boxes = self->group->boxes[ZF_DEVICE_CHANNEL];
    int64_t ranks = self->group->ranks, most = ranks * self->group->piece_bytes / bytes_of(self, 1);
    for (int64_t first = 0; first < self->count && is_well(self); first += most) {
        int64_t some = zf_min(self->count - first, most), share = zf_divide_up(some, ranks);
        size_t bytes = (size_t)bytes_of(self, some);
        memcpy(boxes.outbox, zf_element(self->from, self->type, first), bytes);
        if (!trade(self, ZF_EACH_TO_EACH, share))
            return;
        add_inbox(self, boxes.outbox, share);
        if (trade(self, ZF_ALL_TO_ALL, share))
            memcpy(zf_element(self->to, self->type, first), boxes.inbox, bytes);
    }
}

static void run_all_gather(const call *self) {
    zf_group_gather_on(self->group, ZF_DEVICE_CHANNEL, self->to, self->from,
                       bytes_of(self, self->count));
}

static void run_broadcast(const call *self) {
    zf_group_broadcast_on(self->group, ZF_DEVICE_CHANNEL, self->to, bytes_of(self, self->count),
                          self->root);
}

static void run_call(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)begin, (void)end, (void)scratch;
    const call *self = arguments;
    self->run(self);
}

static void queue(zf_collectives *collectives, zf_stream stream, call wanted) {
    cpu_group *self = (cpu_group *)collectives;
    zf_lane lane = zf_cpu_lane(stream);
    wanted.group = self->group;
    if (self->latest.lane != lane)
        zf_pool_hold(self->pool, lane, self->latest);
    zf_pool_submit(self->pool, lane, (zf_work){run_call, 1, 1}, &wanted, sizeof wanted);
    self->latest = zf_pool_ticket(self->pool, lane);
}

static void all_reduce(zf_collectives *self, zf_stream stream, void *to, const void *from,
                       int64_t count, zf_dtype type) {
    queue(self, stream, (call){run_all_reduce, NULL, to, from, count, type, 0});
}

static void reduce_scatter(zf_collectives *self, zf_stream stream, void *to, const void *from,
                           int64_t count, zf_dtype type) {
    queue(self, stream, (call){run_reduce_scatter, NULL, to, from, count, type, 0});
}

static void all_gather(zf_collectives *self, zf_stream stream, void *to, const void *from,
                       int64_t count, zf_dtype type) {
    queue(self, stream, (call){run_all_gather, NULL, to, from, count, type, 0});
}

static void broadcast(zf_collectives *self, zf_stream stream, void *values, int64_t count,
                      zf_dtype type, int root) {
    queue(self, stream, (call){run_broadcast, NULL, values, values, count, type, root});
}

static void close_group(zf_collectives *collectives) {
    cpu_group *self = (cpu_group *)collectives;
    zf_pool_await(self->pool, self->latest);
    free(self);
}

zf_collectives *zf_cpu_collectives_open(zf_pool *pool, zf_group *group) {
    cpu_group *self = ZF_NEW(cpu_group, 1);
    *self = (cpu_group){.collectives = {.rank = group->rank,
                                        .ranks = group->ranks,
                                        .all_reduce = all_reduce,
                                        .reduce_scatter = reduce_scatter,
                                        .all_gather = all_gather,
                                        .broadcast = broadcast,
                                        .close = close_group},
                        .pool = pool,
                        .group = group};
    return &self->collectives;
}

/* group RANKS: checks the exchanges of a group and the CPU device's collectives, on sizes that take
 * several messages and end in a part of one. Each rank can work out what all the others gave. */
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/random.h"
#include "dist/collectives.h"
#include "dist/launcher.h"

typedef struct {
    zf_pool *pool;
    zf_collectives *group;
    zf_dtype type;
    int64_t shard, count; /* of elements: for one rank, and for all */
} trial;

/* Of unlike magnitudes, so that the order of a sum shows. */
static void *numbers_of(const trial *self, int rank) {
    float *values = ZF_NEW(float, self->count);
    zf_random random = zf_random_start(1, (uint64_t)rank);
    for (int64_t i = 0; i < self->count; i++)
        values[i] = ((float)zf_random_below(&random, 2001) - 1000) / (float)(7 << (i + rank) % 9);
    zf_from_floats(values, self->type, values, self->count);
    return values;
}

static void *sums_of(const trial *self) {
    float *sums = ZF_NEW(float, self->count), *addends = ZF_NEW(float, self->count);
    for (int rank = 0; rank < self->group->ranks; rank++) {
        void *given = numbers_of(self, rank);
        zf_to_floats(addends, given, self->type, self->count);
        for (int64_t i = 0; i < self->count; i++)
            sums[i] += addends[i];
        free(given);
    }
    free(addends);
    zf_from_floats(sums, self->type, sums, self->count);
    return sums;
}

/* Waits for the stream, and frees `found`. */
static bool came_out_as(const trial *self, void *found, const void *expected) {
    zf_pool_await(self->pool, zf_pool_ticket(self->pool, ZF_COLLECTIVE_LANE));
    bool is_same = !memcmp(found, expected, (size_t)(self->count * zf_dtype_bytes(self->type)));
    free(found);
    return is_same;
}

static bool check_collectives(const trial *self, zf_error *error) {
    zf_collectives *group = self->group;
    void *sums = sums_of(self), *last = numbers_of(self, group->ranks - 1);
    void *reduced = numbers_of(self, group->rank), *scattered = numbers_of(self, group->rank);
    void *told = numbers_of(self, group->rank);
    void *own = zf_element(scattered, self->type, group->rank * self->shard);
    /* In two parts, neither of which the ranks can divide evenly. */
    void *rest = zf_element(reduced, self->type, 1);
    const zf_collective all[] = {
        {ZF_ALL_REDUCE, reduced, reduced, 1, .type = self->type},
        {ZF_ALL_REDUCE, rest, rest, self->count - 1, .type = self->type},
        {ZF_REDUCE_SCATTER, own, scattered, self->shard, .type = self->type},
        {ZF_ALL_GATHER, scattered, own, self->shard, .type = self->type},
        {ZF_BROADCAST, told, NULL, self->count, self->type, group->ranks - 1}};
    for (int64_t i = 0; i < ZF_COUNT(all); i++)
        group->queue(group, ZF_COLLECTIVE_STREAM, all[i]);
    int right = came_out_as(self, reduced, sums) + came_out_as(self, scattered, sums) +
                came_out_as(self, told, last);
    free(sums);
    free(last);
    return right == 3 ||
           zf_fail(error, ZF_FAILED, "wrong numbers in %s", zf_dtype_name(self->type));
}

static bool check_exchanges(zf_group *group, zf_error *error) {
    int rank = zf_group_rank(group), ranks = zf_group_ranks(group);
    double sum = rank + 1;
    zf_group_sum(group, &sum, 1);
    zf_error agreed;
    bool is_well =
        zf_group_agree(group, rank < 1 || zf_fail(&agreed, ZF_NO_FIT, "%d", rank), &agreed);
    return (2 * sum == ranks * (ranks + 1) && zf_group_max(group, rank) == ranks - 1 &&
            zf_group_local_rank(group) == rank && !is_well && agreed.status == ZF_NO_FIT &&
            strcmp(agreed.message, "rank 1: 1") == 0) ||
           zf_fail(error, ZF_FAILED, "an exchange gave the wrong answer");
}

static bool check(zf_group *group, void *context, zf_console *console, zf_error *error) {
    (void)context;
    zf_host *host = zf_host_open(error);
    /* More than a message even in 16 bits, and no more: every rank makes all ranks' numbers. */
    int64_t shard = zf_message_bytes(zf_group_ranks(group)) * 9 / 16 + 3;
    trial self = {.pool = host ? zf_pool_start(host, 1, 0, error) : NULL,
                  .shard = shard,
                  .count = shard * zf_group_ranks(group)};
    ZF_REQUIRE(self.pool);
    self.group = zf_cpu_collectives_open(self.pool, group);
    bool is_well = check_exchanges(group, error);
    for (self.type = ZF_FP32; is_well && self.type <= ZF_FP16; self.type++)
        is_well = check_collectives(&self, error);
    self.group->close(self.group);
    zf_pool_stop(self.pool);
    zf_host_close(host);
    zf_console_note(console, "%d ranks", zf_group_ranks(group));
    return is_well;
}

int main(int argc, char **argv) {
    ZF_REQUIRE(argc == 2);
    zf_console console = zf_console_on(stderr, "group");
    zf_error error;
    if (zf_run_ranks((int)strtol(argv[1], NULL, 10), check, NULL, &console, &error))
        return 0;
    zf_console_note(*error.message ? &console : NULL, "%s", error.message);
    return (int)error.status;
}

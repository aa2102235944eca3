/* usage: collectives RANKS
 *
 * Runs every collective, in every type, among that many processes with a GPU each, and prints TAP.
 * All values are small whole numbers, so every type and every order of summing is exact. */
#include <string.h>

#include "device/cuda.h"
#include "dist/collectives.h"
#include "dist/launcher.h"

enum { MOST_RANKS = 8, SHARD = 4099, ELEMENTS = 2 * MOST_RANKS * SHARD, TYPES = ZF_FP16 + 1 };
enum { KINDS = ZF_BROADCAST + 1 };

static const char *const names[] = {"all-reduce", "reduce-scatter", "all-gather", "broadcast"};

typedef struct {
    zf_device *device;
    zf_collectives *group;
    void *on_device; /* the input, and from the middle on the output */
    float *on_host;
} member;

static float input(int rank, int64_t index) {
    return (float)((index * 7 + rank * 5) % 23 - 11);
}

static float expected(const zf_collectives *group, int kind, int64_t index) {
    if (kind == ZF_ALL_GATHER)
        return input((int)(index / SHARD), index % SHARD);
    if (kind == ZF_BROADCAST)
        return input(group->ranks - 1, index);
    float sum = 0;
    for (int rank = 0; rank < group->ranks; rank++)
        sum += input(rank, index + (kind == ZF_REDUCE_SCATTER ? group->rank * SHARD : 0));
    return sum;
}

/* Returns where the result will be. */
static void *issue(const member *self, int kind, zf_stream stream, zf_dtype type) {
    zf_collectives *group = self->group;
    void *from = self->on_device, *to = zf_element(from, type, ELEMENTS / 2);
    if (kind == ZF_BROADCAST)
        to = from;
    group->queue(
        group, stream,
        (zf_collective){(zf_collective_kind)kind, to, from, SHARD, type, group->ranks - 1});
    return to;
}

static bool passes(const member *self, int kind, zf_dtype type) {
    zf_device *device = self->device;
    zf_stream stream = (zf_stream)(kind % ZF_STREAM_COUNT);
    int64_t count = kind == ZF_ALL_GATHER ? self->group->ranks * SHARD : SHARD;
    for (int64_t i = 0; i < ELEMENTS; i++)
        self->on_host[i] = i < ELEMENTS / 2 ? input(self->group->rank, i) : 200;
    zf_from_floats(self->on_host, type, self->on_host, ELEMENTS);
    device->upload(device, stream, self->on_device, self->on_host, ELEMENTS * zf_dtype_bytes(type));
    device->download(device, stream, self->on_host, issue(self, kind, stream, type),
                     count * zf_dtype_bytes(type));
    device->drain(device, stream);
    float *found = self->on_host + ELEMENTS / 2;
    zf_to_floats(found, self->on_host, type, count);
    for (int64_t i = 0; i < count; i++)
        if (found[i] != expected(self->group, kind, i))
            return false;
    return true;
}

static bool run_cases(zf_device *device, zf_group *group, bool passed[KINDS * TYPES],
                      zf_error *error) {
    member self = {.device = device, .group = zf_cuda_collectives_open(device, group, error)};
    if (!self.group)
        return false;
    int64_t bytes = ELEMENTS * (int64_t)sizeof(float);
    self.on_device = device->allocate(device, bytes, false);
    self.on_host = device->allocate(device, bytes, true);
    ZF_REQUIRE(self.on_device && self.on_host);
    for (int i = 0; i < KINDS * TYPES; i++)
        passed[i] = zf_group_min(group, passes(&self, i / TYPES, (zf_dtype)(i % TYPES)));
    self.group->close(self.group);
    device->release(device, self.on_device, bytes, false);
    device->release(device, self.on_host, bytes, true);
    return device->check(device, error) && zf_group_check(group, error);
}

static bool report(const bool passed[KINDS * TYPES], int ranks, zf_error *error) {
    bool all = true;
    printf("1..%d\n", KINDS * TYPES);
    for (int i = 0; i < KINDS * TYPES; i++) {
        printf("%s %d - %s of %s among %d\n", passed[i] ? "ok" : "not ok", i + 1, names[i / TYPES],
               zf_dtype_name((zf_dtype)(i % TYPES)), ranks);
        all &= passed[i];
    }
    return all || zf_fail(error, ZF_FAILED, "a collective gave wrong numbers");
}

static bool be_rank(zf_group *group, void *context, zf_console *console, zf_error *error) {
    (void)context;
    int rank = zf_group_rank(group);
    bool passed[KINDS * TYPES];
    zf_host *host = zf_host_open(error);
    zf_device *device = host ? zf_cuda_device_open(host, rank, console, error) : NULL;
    bool done = device && run_cases(device, group, passed, error);
    if (device)
        device->close(device);
    zf_host_close(host);
    return done && (rank > 0 || report(passed, zf_group_ranks(group), error));
}

int main(int argc, char **argv) {
    int ranks = argc == 2 && strlen(argv[1]) == 1 ? argv[1][0] - '0' : 0;
    if (ranks < 1 || ranks > MOST_RANKS) {
        fputs("usage: collectives RANKS, from 1 to 8\n", stderr);
        return ZF_BAD_INPUT;
    }
    zf_console console = zf_console_on(stderr, "collectives");
    zf_error error;
    zf_ignore_launcher();
    if (zf_run_ranks(ranks, be_rank, NULL, &console, &error))
        return ZF_OK;
    zf_console_note(*error.message ? &console : NULL, "%s", error.message);
    return ZF_FAILED;
}

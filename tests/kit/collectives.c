/* usage: collectives RANKS
 *
 * Runs every collective, in every type, among that many processes with a GPU each, and prints TAP.
 * All values are small whole numbers, so every type and every order of summing is exact. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "device/cuda.h"

enum { MOST_RANKS = 8, SHARE = 4099, NUMBERS = 2 * MOST_RANKS * SHARE, TYPES = ZF_FP16 + 1 };
enum { ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER, BROADCAST, KINDS };

static const char *const names[] = {"all-reduce", "reduce-scatter", "all-gather", "broadcast"};

typedef struct {
    bool passed[KINDS][TYPES];
} verdicts;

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
    if (kind == ALL_GATHER)
        return input((int)(index / SHARE), index % SHARE);
    if (kind == BROADCAST)
        return input(group->ranks - 1, index);
    float sum = 0;
    for (int rank = 0; rank < group->ranks; rank++)
        sum += input(rank, index + (kind == REDUCE_SCATTER ? group->rank * SHARE : 0));
    return sum;
}

/* Returns where the result will be. */
static void *issue(const member *self, int kind, zf_stream stream, zf_dtype type) {
    zf_collectives *group = self->group;
    void *from = self->on_device, *to = zf_element(from, type, NUMBERS / 2);
    if (kind == ALL_REDUCE)
        group->all_reduce(group, stream, to, from, SHARE, type);
    else if (kind == REDUCE_SCATTER)
        group->reduce_scatter(group, stream, to, from, SHARE, type);
    else if (kind == ALL_GATHER)
        group->all_gather(group, stream, to, from, SHARE, type);
    else
        group->broadcast(group, stream, to = from, SHARE, type, group->ranks - 1);
    return to;
}

static bool passes(const member *self, int kind, zf_dtype type) {
    zf_device *device = self->device;
    zf_stream stream = (zf_stream)(kind % ZF_STREAM_COUNT);
    int64_t count = kind == ALL_GATHER ? self->group->ranks * SHARE : SHARE;
    for (int64_t i = 0; i < NUMBERS; i++)
        self->on_host[i] = i < NUMBERS / 2 ? input(self->group->rank, i) : 200;
    zf_from_floats(self->on_host, type, self->on_host, NUMBERS);
    device->upload(device, stream, self->on_device, self->on_host, NUMBERS * zf_dtype_bytes(type));
    device->download(device, stream, self->on_host, issue(self, kind, stream, type),
                     count * zf_dtype_bytes(type));
    device->drain(device, stream);
    float *found = self->on_host + NUMBERS / 2;
    zf_to_floats(found, self->on_host, type, count);
    for (int64_t i = 0; i < count; i++)
        if (found[i] != expected(self->group, kind, i))
            return false;
    return true;
}

/* Rank 0 writes the key once for each rank, itself included. */
static bool share_key(int rank, int ranks, const int pipe_ends[2], zf_group_key *key,
                      zf_error *error) {
    if (rank == 0 && !zf_cuda_new_group_key(key, error))
        return false;
    for (int i = 0; rank == 0 && i < ranks; i++)
        ZF_REQUIRE(write(pipe_ends[1], key, sizeof *key) == sizeof *key);
    ZF_REQUIRE(read(pipe_ends[0], key, sizeof *key) == sizeof *key);
    return true;
}

static bool take_part(zf_device *device, int rank, int ranks, const int pipe_ends[2],
                      verdicts *found, zf_error *error) {
    zf_group_key key;
    member self = {.device = device};
    if (share_key(rank, ranks, pipe_ends, &key, error))
        self.group = zf_cuda_collectives_open(device, &key, rank, ranks, error);
    if (!self.group)
        return false;
    int64_t bytes = NUMBERS * (int64_t)sizeof(float);
    self.on_device = device->allocate(device, bytes, false);
    self.on_host = device->allocate(device, bytes, true);
    ZF_REQUIRE(self.on_device && self.on_host);
    for (int kind = 0; kind < KINDS; kind++)
        for (zf_dtype type = ZF_FP32; type <= ZF_FP16; type++)
            found->passed[kind][type] = passes(&self, kind, type);
    self.group->close(self.group);
    device->release(device, self.on_device, bytes, false);
    device->release(device, self.on_host, bytes, true);
    return device->check(device, error);
}

static int be_rank(int rank, int ranks, const int pipe_ends[2], verdicts *found) {
    zf_error error;
    zf_console console = zf_console_on(stderr, "collectives");
    zf_host *host = zf_host_open(&error);
    zf_device *device = host ? zf_cuda_device_open(host, rank, &console, &error) : NULL;
    bool done = device && take_part(device, rank, ranks, pipe_ends, found, &error);
    if (!done)
        zf_console_note(&console, "rank %d: %s", rank, error.message);
    if (device)
        device->close(device);
    zf_host_close(host);
    return done ? ZF_OK : ZF_FAILED;
}

/* The others would wait for ever for a rank that has failed. */
static bool await_ranks(pid_t *processes, int ranks) {
    bool done = true;
    for (int left = ranks, status; left > 0; left--) {
        pid_t ended = wait(&status);
        done = done && ended > 0 && status == 0;
        for (int rank = 0; rank < ranks; rank++)
            if (processes[rank] == ended)
                processes[rank] = 0;
            else if (!done && processes[rank] > 0)
                kill(processes[rank], SIGKILL);
    }
    return done;
}

static bool report(const verdicts *found, int ranks) {
    bool all = true;
    printf("1..%d\n", KINDS * TYPES);
    for (int i = 0; i < KINDS * TYPES; i++) {
        bool passed = true;
        for (int rank = 0; rank < ranks; rank++)
            passed &= found[rank].passed[i / TYPES][i % TYPES];
        printf("%s %d - %s of %s among %d\n", passed ? "ok" : "not ok", i + 1, names[i / TYPES],
               zf_dtype_name((zf_dtype)(i % TYPES)), ranks);
        all &= passed;
    }
    return all;
}

int main(int argc, char **argv) {
    int ranks = argc == 2 && strlen(argv[1]) == 1 ? argv[1][0] - '0' : 0, pipe_ends[2];
    if (ranks < 1 || ranks > MOST_RANKS) {
        fputs("usage: collectives RANKS, from 1 to 8\n", stderr);
        return ZF_BAD_INPUT;
    }
    verdicts *found = mmap(NULL, MOST_RANKS * sizeof *found, PROT_READ | PROT_WRITE,
                           MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    ZF_REQUIRE(found != MAP_FAILED && pipe(pipe_ends) == 0);
    pid_t processes[MOST_RANKS];
    for (int rank = 0; rank < ranks; rank++) {
        processes[rank] = fork();
        ZF_REQUIRE(processes[rank] >= 0);
        if (processes[rank] == 0)
            return be_rank(rank, ranks, pipe_ends, &found[rank]);
    }
    return await_ranks(processes, ranks) && report(found, ranks) ? ZF_OK : ZF_FAILED;
}

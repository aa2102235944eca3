/* The collectives of the CUDA device, on NCCL. */
#include <nccl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "library.h"
#include "state.h"

// clang-format off
#define FUNCTIONS(X)                                                                               \
    X(ncclGetUniqueId) X(ncclGetErrorString) X(ncclGetLastError) X(ncclCommInitRank)               \
    X(ncclCommDestroy) X(ncclCommGetAsyncError) X(ncclCommAbort) X(ncclAllReduce)                  \
    X(ncclReduceScatter) X(ncclAllGather) X(ncclBroadcast)
// clang-format on

enum { POLL_MICROSECONDS = 50000, POLLS_FOR_A_CAUSE = 40 };

#define POINTER(name) __typeof__(name) *(name);
#define SYMBOL(name) {#name, &nccl->name},

typedef struct {
    FUNCTIONS(POINTER)
} nccl_library;

typedef struct {
    zf_collectives collectives;
    zf_cuda_device *device;
    nccl_library nccl;
    zf_team *team; /* NULL unless there is a watcher */
    pthread_t watcher;
    atomic_bool is_closing;

    pthread_mutex_t lock;    /* NCCL takes one thread at a time */
    ncclComm_t communicator; /* NULL once it is aborted */
} group;

_Static_assert(sizeof(zf_group_key) == sizeof(ncclUniqueId), "a key is NCCL's id");

/* Older versions of nccl.h name ncclBfloat16 only in C++. */
static const ncclDataType_t nccl_types[] = {
    [ZF_FP32] = ncclFloat32, [ZF_BF16] = (ncclDataType_t)9, [ZF_FP16] = ncclFloat16};

static bool load(nccl_library *nccl, zf_error *error) {
    const zf_symbol symbols[] = {FUNCTIONS(SYMBOL)};
    const char *const sonames[] = {"libnccl.so." ZF_SPELL(NCCL_MAJOR), NULL};
    return zf_library_load(sonames, symbols, ZF_COUNT(symbols), error);
}

/* A status says little more than "system error". The cause is in NCCL's last warning. */
static bool succeeded(const nccl_library *nccl, ncclResult_t status, const char *call,
                      zf_error *error) {
    if (status == ncclSuccess)
        return true;
    const char *cause = nccl->ncclGetLastError(NULL);
    return zf_fail(error, ZF_FAILED, "%s: %s%s%s", call, nccl->ncclGetErrorString(status),
                   *cause ? ": " : "", cause);
}

#define CALL(nccl, error, name, ...) succeeded(nccl, (nccl)->name(__VA_ARGS__), #name, error)

/* Every collective's last two arguments are the communicator and the stream. */
#define QUEUE(self, stream, ...)                                                                   \
    do {                                                                                           \
        pthread_mutex_lock(&(self)->lock);                                                         \
        if ((self)->communicator && !zf_cuda_has_failed((self)->device))                           \
            CALL(&(self)->nccl, &(self)->device->failure, __VA_ARGS__, (self)->communicator,       \
                 (self)->device->streams[stream]);                                                 \
        pthread_mutex_unlock(&(self)->lock);                                                       \
    } while (0)

static group *group_of(zf_collectives *collectives) {
    return (group *)collectives;
}

static void all_reduce(zf_collectives *self, zf_stream stream, void *to, const void *from,
                       int64_t count, zf_dtype type) {
    QUEUE(group_of(self), stream, ncclAllReduce, from, to, (size_t)count, nccl_types[type],
          ncclSum);
}

static void reduce_scatter(zf_collectives *self, zf_stream stream, void *to, const void *from,
                           int64_t count, zf_dtype type) {
    QUEUE(group_of(self), stream, ncclReduceScatter, from, to, (size_t)count, nccl_types[type],
          ncclSum);
}

static void all_gather(zf_collectives *self, zf_stream stream, void *to, const void *from,
                       int64_t count, zf_dtype type) {
    QUEUE(group_of(self), stream, ncclAllGather, from, to, (size_t)count, nccl_types[type]);
}

static void broadcast(zf_collectives *self, zf_stream stream, void *values, int64_t count,
                      zf_dtype type, int root) {
    QUEUE(group_of(self), stream, ncclBroadcast, values, values, (size_t)count, nccl_types[type],
          root);
}

/* A peer that leaves says why, but NCCL may notice before that arrives. */
static void await_cause(zf_team *team) {
    zf_error cause;
    for (int i = 0; i < POLLS_FOR_A_CAUSE && zf_team_check(team, &cause); i++)
        usleep(POLL_MICROSECONDS);
}

/* A collective whose peer has gone spins on the card for ever, and the thread that issues work may
 * be blocked behind it. Only an abort from another thread frees them. */
static void *watch(void *argument) {
    group *self = argument;
    for (bool is_well = true; is_well && !self->is_closing; usleep(POLL_MICROSECONDS)) {
        zf_error error;
        ncclResult_t state = ncclSuccess;
        pthread_mutex_lock(&self->lock);
        if (!CALL(&self->nccl, &error, ncclCommGetAsyncError, self->communicator, &state) ||
            !succeeded(&self->nccl, state, "NCCL", &error)) {
            await_cause(self->team);
            zf_team_fail(self->team, &error);
        }
        is_well = zf_team_check(self->team, &error);
        if (!is_well) {
            self->nccl.ncclCommAbort(self->communicator);
            self->communicator = NULL;
        }
        pthread_mutex_unlock(&self->lock);
    }
    return NULL;
}

/* A rank that has failed is out of step with the others, so it must not wait for them. */
static void close_group(zf_collectives *collectives) {
    group *self = group_of(collectives);
    zf_error failure;
    if (!zf_cuda_has_failed(self->device) && zf_team_check(self->team, &failure))
        zf_cuda_finish_streams(self->device);
    zf_team_heed(self->team, NULL);
    self->is_closing = true;
    if (self->team)
        pthread_join(self->watcher, NULL);
    bool is_well = !zf_cuda_has_failed(self->device) && zf_team_check(self->team, &failure);
    if (is_well)
        CALL(&self->nccl, &self->device->failure, ncclCommDestroy, self->communicator);
    else if (self->communicator)
        self->nccl.ncclCommAbort(self->communicator);
    free(self);
}

bool zf_cuda_new_group_key(zf_group_key *key, zf_error *error) {
    nccl_library nccl;
    ncclUniqueId id;
    if (!load(&nccl, error) || !CALL(&nccl, error, ncclGetUniqueId, &id))
        return false;
    memcpy(key, &id, sizeof id);
    return true;
}

zf_collectives *zf_cuda_collectives_open(zf_device *device, const zf_group_key *key, int rank,
                                         int ranks, zf_error *error) {
    group joined = {
        .collectives = {rank, ranks, all_reduce, reduce_scatter, all_gather, broadcast,
                        close_group},
        .device = zf_cuda(device),
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    ncclUniqueId id;
    memcpy(&id, key, sizeof id);
    if (!load(&joined.nccl, error) ||
        !CALL(&joined.nccl, error, ncclCommInitRank, &joined.communicator, ranks, id, rank))
        return NULL;
    group *self = ZF_NEW(group, 1);
    *self = joined;
    return &self->collectives;
}

/* NCCL waits without end for a rank that never comes, so all first show that they can. */
zf_collectives *zf_cuda_collectives_join(zf_device *device, zf_team *team, zf_error *error) {
    int rank = zf_team_rank(team);
    zf_group_key key = {0};
    nccl_library nccl;
    if (!zf_team_agree(team, rank == 0 ? zf_cuda_new_group_key(&key, error) : load(&nccl, error),
                       error))
        return NULL;
    zf_team_broadcast(team, &key, sizeof key, 0);
    group *self =
        zf_team_check(team, error)
            ? group_of(zf_cuda_collectives_open(device, &key, rank, zf_team_ranks(team), error))
            : NULL;
    if (!self)
        return NULL;
    self->team = team;
    int cause = pthread_create(&self->watcher, NULL, watch, self);
    if (cause == 0) {
        zf_team_heed(team, device);
        return &self->collectives;
    }
    zf_error_set(error, ZF_FAILED, "cannot start a thread: %s", strerror(cause));
    self->nccl.ncclCommAbort(self->communicator);
    free(self);
    return NULL;
}

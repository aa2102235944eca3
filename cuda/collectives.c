/* The collectives of the CUDA device, on NCCL.
 *
 * A collective whose peer has gone, or whose link passes nothing, spins on the card for ever, and
 * the thread that issues work may be blocked behind it. Only an abort from another thread frees
 * them. NCCL allows that only while no thread is inside it, so the communicator is non-blocking:
 * each call returns at once, under a lock, and its end is polled for. */
#include <nccl.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "library.h"
#include "watchdog.h"

// clang-format off
#define FUNCTIONS(X)                                                                               \
    X(ncclGetUniqueId) X(ncclGetErrorString) X(ncclGetLastError) X(ncclCommInitRankConfig)         \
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
    zf_group *group;  /* NULL for one rank, which needs no watchdog */
    pthread_t thread; /* the watchdog's */
    bool has_thread;
    atomic_bool is_closing;

    pthread_mutex_t lock;    /* guards NCCL, which takes one thread at a time, and all below */
    ncclComm_t communicator; /* NULL once it is aborted */
    bool is_in_call;         /* whose end the issuing thread polls for */
    zf_nccl_watchdog watchdog;
} nccl_collectives;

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

/* A peer that leaves says why, but NCCL may notice before that arrives. */
static void await_cause(zf_group *group, ncclResult_t status) {
    zf_error cause;
    if (!group || (status != ncclRemoteError && status != ncclSystemError))
        return;
    for (int i = 0; i < POLLS_FOR_A_CAUSE && zf_group_check(group, &cause); i++)
        usleep(POLL_MICROSECONDS);
}

static ncclResult_t state_of(const nccl_collectives *self) {
    ncclResult_t state = ncclSuccess;
    ncclResult_t asked = self->nccl.ncclCommGetAsyncError(self->communicator, &state);
    return asked == ncclSuccess ? state : asked;
}

/* Waits for the end of a call that returned `status`. The caller holds the lock, which the watchdog
 * gets meanwhile. If that aborts the call, the failure is the group's. */
static void finish_call(nccl_collectives *self, ncclResult_t status, const char *call) {
    self->is_in_call = true;
    for (double since = zf_clock_seconds(); status == ncclInProgress;) {
        pthread_mutex_unlock(&self->lock);
        if (zf_clock_seconds() - since < 1e-3) /* a launch takes microseconds */
            sched_yield();
        else
            usleep(200);
        pthread_mutex_lock(&self->lock);
        status = self->communicator ? state_of(self) : ncclSuccess;
    }
    self->is_in_call = false;
    if (!succeeded(&self->nccl, status, call, &self->device->failure))
        await_cause(self->group, status);
}

static bool begin_collective(nccl_collectives *self, zf_stream stream, int64_t bytes) {
    bool is_well = self->communicator && !zf_cuda_has_failed(self->device);
    if (is_well && self->group)
        zf_nccl_watchdog_before(&self->watchdog, stream, bytes);
    return is_well;
}

/* NCCL launches from a thread of its own, so nothing may follow on the stream until it has. */
static void end_collective(nccl_collectives *self, zf_stream stream, ncclResult_t status,
                           const char *call) {
    finish_call(self, status, call);
    if (self->group)
        zf_nccl_watchdog_after(&self->watchdog, stream);
}

static nccl_collectives *nccl_of(zf_collectives *collectives) {
    return (nccl_collectives *)collectives;
}

/* Every collective's last two arguments are the communicator and the stream. */
#define ISSUE(name, ...)                                                                           \
    end_collective(                                                                                \
        self, stream,                                                                              \
        self->nccl.name(__VA_ARGS__, self->communicator, self->device->streams[stream]), #name)

static void issue(nccl_collectives *self, zf_stream stream, zf_collective it) {
    size_t count = (size_t)it.count;
    if (it.kind == ZF_ALL_REDUCE)
        ISSUE(ncclAllReduce, it.from, it.to, count, nccl_types[it.type], ncclSum);
    else if (it.kind == ZF_REDUCE_SCATTER)
        ISSUE(ncclReduceScatter, it.from, it.to, count, nccl_types[it.type], ncclSum);
    else if (it.kind == ZF_ALL_GATHER)
        ISSUE(ncclAllGather, it.from, it.to, count, nccl_types[it.type]);
    else
        ISSUE(ncclBroadcast, it.to, it.to, count, nccl_types[it.type], it.root);
}

static void queue(zf_collectives *base, zf_stream stream, zf_collective collective) {
    nccl_collectives *self = nccl_of(base);
    pthread_mutex_lock(&self->lock);
    if (begin_collective(self, stream, zf_collective_bytes(collective, base->ranks)))
        issue(self, stream, collective);
    pthread_mutex_unlock(&self->lock);
}

static bool check_health(nccl_collectives *self, zf_error *error) {
    ncclResult_t state = self->is_in_call ? ncclSuccess : state_of(self);
    if (succeeded(&self->nccl, state, "NCCL", error))
        return zf_nccl_watchdog_tick(&self->watchdog, POLL_MICROSECONDS * 1e-6, error);
    await_cause(self->group, state);
    return false;
}

static void *run_watchdog(void *argument) {
    nccl_collectives *self = argument;
    cudaSetDevice(self->device->card.number); /* or CUDA would open the first card for it */
    for (bool is_well = true; is_well && !self->is_closing; usleep(POLL_MICROSECONDS)) {
        zf_error error;
        pthread_mutex_lock(&self->lock);
        if (zf_group_check(self->group, &error) && !check_health(self, &error))
            zf_group_fail(self->group, &error);
        is_well = zf_group_check(self->group, &error);
        if (!is_well) {
            self->nccl.ncclCommAbort(self->communicator);
            self->communicator = NULL;
        }
        pthread_mutex_unlock(&self->lock);
    }
    return NULL;
}

static bool check_group(nccl_collectives *self, zf_error *error) {
    zf_device *device = &self->device->device;
    return zf_group_check(self->group, error) && device->check(device, error);
}

/* A rank that has failed is out of step with the others, so it must not wait for them. */
static void close_collectives(zf_collectives *collectives) {
    nccl_collectives *self = nccl_of(collectives);
    zf_error failure;
    if (check_group(self, &failure))
        zf_cuda_finish_streams(self->device);
    zf_group_monitor_device(self->group, NULL);
    self->is_closing = true;
    if (self->has_thread)
        pthread_join(self->thread, NULL);
    if (check_group(self, &failure))
        CALL(&self->nccl, &self->device->failure, ncclCommDestroy, self->communicator);
    else if (self->communicator)
        self->nccl.ncclCommAbort(self->communicator);
    zf_nccl_watchdog_free(&self->watchdog);
    self->device->collectives = NULL;
    free(self);
}

static void start_thread(nccl_collectives *self) {
    int cause = pthread_create(&self->thread, NULL, run_watchdog, self);
    self->has_thread = cause == 0;
    if (cause != 0)
        zf_error_set(&self->device->failure, ZF_FAILED, "cannot start a thread: %s",
                     strerror(cause));
}

static void connect_ranks(nccl_collectives *self, ncclUniqueId id) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    pthread_mutex_lock(&self->lock);
    ncclResult_t status = self->nccl.ncclCommInitRankConfig(
        &self->communicator, self->collectives.ranks, id, self->collectives.rank, &config);
    if (self->group && (status == ncclSuccess || status == ncclInProgress))
        start_thread(self);
    if (!zf_cuda_has_failed(self->device))
        finish_call(self, status, "ncclCommInitRankConfig");
    pthread_mutex_unlock(&self->lock);
}

/* NCCL loads a kernel when it first needs it. A link that passes nothing shows here too, before the
 * model is loaded. */
static void warm_up(nccl_collectives *self) {
    zf_collectives *base = &self->collectives;
    zf_device *device = &self->device->device;
    int64_t bytes = base->ranks * (int64_t)sizeof(float);
    float *values = device->allocate(device, bytes, false);
    if (!values && !zf_cuda_has_failed(self->device))
        zf_error_set(&self->device->failure, ZF_NO_FIT, "NCCL leaves it no free memory");
    if (!values)
        return;
    ZF_CUDA_TRY(self->device, cudaMemsetAsync, values, 0, (size_t)bytes,
                self->device->streams[ZF_COLLECTIVE_STREAM]);
    const zf_collective firsts[] = {
        {ZF_ALL_REDUCE, values, values, base->ranks, .type = ZF_FP32},
        {ZF_REDUCE_SCATTER, values + base->rank, values, 1, .type = ZF_FP32},
        {ZF_ALL_GATHER, values, values + base->rank, 1, .type = ZF_FP32},
        {ZF_BROADCAST, values, values, 1, .type = ZF_FP32}};
    for (int64_t i = 0; i < ZF_COUNT(firsts); i++)
        queue(base, ZF_COLLECTIVE_STREAM, firsts[i]);
    zf_error failure;
    if (!check_group(self, &failure)) /* so that the watchdog aborts what the others never join */
        zf_group_fail(self->group, &failure);
    device->drain(device, ZF_COLLECTIVE_STREAM);
    device->release(device, values, bytes, false);
}

/* NCCL waits for a rank that never comes, so all first show that they can. */
static bool share_id(nccl_collectives *self, ncclUniqueId *id, zf_error *error) {
    bool can_join = zf_nccl_watchdog_start(&self->watchdog, self->device, self->group, error) &&
                    load(&self->nccl, error) &&
                    (self->collectives.rank > 0 || CALL(&self->nccl, error, ncclGetUniqueId, id));
    if (!zf_group_agree(self->group, can_join, error))
        return false;
    zf_group_broadcast(self->group, id, sizeof *id, 0);
    return zf_group_check(self->group, error);
}

zf_collectives *zf_cuda_collectives_open(zf_device *device, zf_group *group, zf_error *error) {
    if (zf_cuda(device)->collectives)
        return zf_cuda(device)->collectives;
    /* NCCL would otherwise allocate an algorithm's buffers when a collective is first of the size
     * for it, by when the job has taken the card's memory. */
    setenv("NCCL_RUNTIME_CONNECT", "0", false);
    nccl_collectives *self = ZF_NEW(nccl_collectives, 1);
    *self = (nccl_collectives){
        .collectives = {zf_group_rank(group), zf_group_ranks(group), queue, close_collectives},
        .device = zf_cuda(device),
        .group = group,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    ncclUniqueId id = {0};
    if (!share_id(self, &id, error)) {
        free(self);
        return NULL;
    }
    connect_ranks(self, id);
    warm_up(self);
    if (!check_group(self, error)) {
        zf_group_fail(group, error); /* before the abort, which tells the others no cause */
        close_collectives(&self->collectives);
        return NULL;
    }
    pthread_mutex_lock(&self->lock);
    self->watchdog.is_joining = false;
    pthread_mutex_unlock(&self->lock);
    zf_group_monitor_device(group, device);
    return zf_cuda(device)->collectives = &self->collectives;
}

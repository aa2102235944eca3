/* The collectives, and their rules. */
#include <math.h>
#include <nccl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"
#include "device/cuda.h"
#include "dist/collectives.h"

enum { COUNT = 5001 }; /* more than is passed at a time */

static int rank;
static ncclComm_t comm;
static cudaStream_t stream;

/* Returns in each of the ranks' processes. The first is the test's own. */
static ncclResult_t become_ranks(int ranks, bool share_a_card) {
    MACHINE("cards=3");
    ncclUniqueId id;
    OK(ncclGetUniqueId(&id));
    for (int other = 1; other < ranks && rank == 0; other++)
        rank = fork() == 0 ? other : 0;
    OK(cudaSetDevice(share_a_card ? 0 : rank));
    stream = new_stream();
    return ncclCommInitRank(&comm, ranks, id, rank);
}

static ncclResult_t poll_to_end(void) {
    ncclResult_t state = ncclInProgress;
    while (state == ncclInProgress)
        OK(ncclCommGetAsyncError(comm, &state));
    return state;
}

static void expect_others_to_pass(void) {
    for (int status; rank == 0 && wait(&status) > 0;)
        EXPECT(status == 0);
}

/* Three shards, in which element i of rank r is i + r. */
static float *numbers(void) {
    static float values[3 * COUNT];
    for (int i = 0; i < 3 * COUNT; i++)
        values[i] = (float)(i + rank);
    return card_copy(stream, values, sizeof values);
}

PASSES("three ranks reduce, scatter, gather and broadcast, in place") {
    OK(become_ranks(3, false));
    float *all[] = {numbers(), numbers(), numbers(), numbers()};
    int own = rank * COUNT;
    OK(ncclAllReduce(all[0], all[0], 3 * COUNT, ncclFloat32, ncclSum, comm, stream));
    OK(ncclReduceScatter(all[1], all[1] + own, COUNT, ncclFloat32, ncclSum, comm, stream));
    OK(ncclAllGather(all[2] + own, all[2], COUNT, ncclFloat32, comm, stream));
    OK(ncclBroadcast(all[3], all[3], 3 * COUNT, ncclFloat32, 2, comm, stream));
    for (int i = 0; i < 4; i++)
        all[i] = host_copy(stream, all[i], 3 * COUNT * sizeof(float));
    for (int i = 0; i < 3 * COUNT; i++) {
        int owner = i / COUNT;
        EXPECT(all[0][i] == (float)(3 * i + 3));
        EXPECT(all[1][i] == (float)(owner == rank ? 3 * i + 3 : i + rank));
        EXPECT(all[2][i] == (float)(i + owner) && all[3][i] == (float)(i + 2));
    }
    OK(ncclCommDestroy(comm));
    expect_others_to_pass();
}

PASSES("a group's calls reach the stream only when it ends") {
    OK(become_ranks(1, false));
    float *to = on_card(1);
    OK(ncclGroupStart());
    OK(ncclAllGather(numbers() + 7, to, 1, ncclFloat32, comm, stream));
    EXPECT(isnan(*host_copy(stream, to, 4)));
    OK(ncclGroupEnd());
    EXPECT(*host_copy(stream, to, 4) == 7 && ncclGroupEnd() == ncclInvalidUsage);
}

PASSES("a rank that aborts gives the others an asynchronous error") {
    OK(become_ranks(2, false));
    float *values = numbers();
    ncclResult_t error;
    OK(ncclAllReduce(values, values, 1, ncclFloat32, ncclSum, comm, stream));
    if (rank == 1)
        OK(ncclCommAbort(comm));
    OK(cudaStreamSynchronize(stream));
    EXPECT(rank == 1 || (!ncclCommGetAsyncError(comm, &error) && error == ncclRemoteError));
    expect_others_to_pass();
}

PASSES("a non-blocking call reaches the stream only once it has been polled to its end") {
    ncclUniqueId id;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    stream = new_stream();
    float *from = numbers() + 7, *to = on_card(1);
    OK(ncclGetUniqueId(&id));
    EXPECT(ncclCommInitRankConfig(&comm, 1, id, 0, &config) == ncclInProgress);
    EXPECT(ncclAllGather(from, to, 1, ncclFloat32, comm, stream) == ncclInvalidArgument);
    OK(poll_to_end());
    EXPECT(ncclAllGather(from, to, 1, ncclFloat32, comm, stream) == ncclInProgress);
    EXPECT(isnan(*host_copy(stream, to, 4)));
    OK(poll_to_end());
    EXPECT(*host_copy(stream, to, 4) == 7);
}

static void *abort_communicator(void *unused) {
    ncclCommAbort(comm);
    return unused;
}

STOPS("only a non-blocking communicator is aborted by another thread", "aborts a blocking") {
    pthread_t thread;
    OK(become_ranks(1, false));
    OK(pthread_create(&thread, NULL, abort_communicator, NULL));
    OK(pthread_join(thread, NULL));
}

PASSES("two ranks cannot share a card") {
    EXPECT(become_ranks(2, true) == ncclInvalidUsage);
    expect_others_to_pass();
}

PASSES("ranks, ids, roots and communicators are checked") {
    OK(become_ranks(1, false));
    float *values = numbers();
    ncclComm_t other;
    EXPECT(ncclCommInitRank(&other, 2, (ncclUniqueId){""}, 2) == ncclInvalidArgument);
    EXPECT(ncclCommInitRank(&other, 1, (ncclUniqueId){""}, 0) == ncclSystemError);
    EXPECT(ncclBroadcast(values, values, 1, ncclFloat32, 1, comm, stream) == ncclInvalidArgument);
    OK(ncclCommDestroy(comm));
    EXPECT(ncclBroadcast(values, values, 1, ncclFloat32, 0, comm, stream) == ncclInvalidArgument);
    EXPECT(ncclCommDestroy(comm) == ncclInvalidArgument);
}

STOPS("the ranks agree on each collective", "the ranks differ") {
    OK(become_ranks(2, false));
    OK(ncclAllReduce(numbers(), numbers(), 1 + (size_t)rank, ncclFloat32, ncclSum, comm, stream));
    cudaStreamSynchronize(stream);
}

STOPS("collectives on two streams are ordered by an event", "no event orders") {
    OK(become_ranks(1, false));
    float *values = numbers();
    OK(ncclAllReduce(values, values, 1, ncclFloat32, ncclSum, comm, new_stream()));
    OK(ncclAllReduce(values, values, 1, ncclFloat32, ncclSum, comm, stream));
    cudaStreamSynchronize(stream);
}

STOPS("a collective's buffers are on the card", "source is not in device memory") {
    OK(become_ranks(1, false));
    ncclAllGather(pinned(1), on_card(1), 1, ncclFloat32, comm, stream);
}

STOPS("they overlap only in place", "not in place") {
    OK(become_ranks(1, false));
    float *values = numbers();
    ncclAllGather(values + 1, values, 2, ncclFloat32, comm, stream);
}

/* This one is about cuda/collectives.c, for no run closes a group with work queued. */
PASSES("closing the CUDA device's group finishes what follows a collective too") {
    zf_error error;
    zf_device *device = new_device();
    zf_collectives *group = zf_cuda_collectives_open(device, NULL, &error);
    float *value = card_copy(new_stream(), (float[]){7}, 4), *sum = pinned(1);
    group->queue(group, ZF_DOWNLOAD_STREAM,
                 (zf_collective){ZF_ALL_REDUCE, value, value, 1, .type = ZF_FP32});
    device->download(device, ZF_DOWNLOAD_STREAM, sum, value, 4);
    group->close(group);
    EXPECT(*sum == 7);
}

PASSES("once the CUDA device has joined a group, NCCL takes no more of the card") {
    MACHINE("memory=100000,nccl_memory=9000");
    zf_error error;
    zf_device *device = new_device();
    zf_collectives *group = zf_cuda_collectives_open(device, NULL, &error);
    EXPECT(device->measure_memory(device).free_bytes == 91000);
    float *rest = device->allocate(device, 91000, false);
    group->queue(group, ZF_COLLECTIVE_STREAM,
                 (zf_collective){ZF_ALL_REDUCE, rest, rest, COUNT, .type = ZF_FP32});
    EXPECT(device->check(device, &error));
}

/* NCCL for ranks that are processes of this machine. They meet in a file that the id names, and
 * pass their elements through it when a collective's turn comes on its stream.
 *
 * A non-blocking communicator's call takes effect only after the calling thread has polled twice
 * for its end. */
#include <fcntl.h>
#include <nccl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/dtype.h"
#include "runtime/runtime.h"

#if NCCL_MINOR < 26
#define ncclBfloat16 9 /* which these versions may name only in C++ */
#endif

enum { MOST_RANKS = 8, CHUNK = 4096, MOST_GROUPED = 64, PATIENCE_SECONDS = 60 };

typedef enum { ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER, BROADCAST } kind;

/* What every rank must agree on. */
typedef struct {
    int64_t kind, count, type, root;
} terms;

typedef struct {
    atomic_int ranks, arrivals;
    atomic_bool abandoned;
    struct member {
        atomic_bool taken;
        int bus;
        terms terms;
        float elements[CHUNK];
    } members[MOST_RANKS];
} table;

typedef struct {
    terms terms;
    const void *from;
    void *to;
    ncclComm_t comm;
    cudaStream_t stream;
    int64_t turn;
} collective;

struct ncclComm {
    table *table; /* stays mapped: another thread may abort a collective that is running */
    ncclUniqueId id;
    atomic_bool is_destroyed;
    bool is_blocking;
    int rank, ranks, meetings;
    int64_t issued, started;
    const standin_mark *finished; /* follows its latest collective */
    _Atomic ncclResult_t error;
    ncclComm_t older;

    enum { NOTHING, JOINING, LAUNCHING } pending;
    collective unlaunched;
    int polls;
    int thirds_taken; /* of nccl_memory */
};

static ncclComm_t communicators; /* kept, because aborted work may still be queued */
static collective grouped[MOST_GROUPED];
static int grouped_count, group_depth;

static char last_error[256];

#define REFUSE(result, ...)                                                                        \
    (snprintf(last_error, sizeof last_error, __VA_ARGS__), standin_explain("%s", last_error),      \
     result)

/* A third of its memory comes with joining, and one with the first collective, for the kernels. The
 * last is for an algorithm that only large collectives use, and is taken at the first of those,
 * unless NCCL_RUNTIME_CONNECT is 0. */
static ncclResult_t take_memory(ncclComm_t comm, bool has_collective, bool has_large_one) {
    const char *connects_late = getenv("NCCL_RUNTIME_CONNECT");
    int thirds = 1 + has_collective + (has_large_one || (connects_late && *connects_late == '0'));
    for (; comm->thirds_taken < thirds; comm->thirds_taken++) {
        standin_interrupt();
        if (!standin_reserve(standin_the_machine()->nccl_memory / 3))
            return REFUSE(ncclUnhandledCudaError, "Cuda failure 2 'out of memory'");
    }
    return ncclSuccess;
}

static void arrive(ncclComm_t comm) {
    comm->meetings++;
    comm->table->arrivals++;
}

/* Waits for every rank, or until one of them has left. */
static bool await_others(ncclComm_t comm) {
    int everyone = comm->meetings * comm->ranks;
    for (double start = zf_clock_seconds(); comm->table->arrivals < everyone; usleep(50)) {
        if (comm->table->abandoned && comm->table->arrivals < everyone) {
            comm->error = ncclRemoteError;
            return false;
        }
        if (zf_clock_seconds() - start > PATIENCE_SECONDS)
            standin_stop("rank %d waits for ever for the others", comm->rank);
    }
    return true;
}

static bool meet(ncclComm_t comm) {
    arrive(comm);
    return await_others(comm);
}

/* As a kernel whose link passes nothing: no error shows, and only this rank's abort ends it. */
static void hang(ncclComm_t comm) {
    for (double start = zf_clock_seconds(); !comm->is_destroyed; usleep(10000))
        if (zf_clock_seconds() - start > PATIENCE_SECONDS)
            standin_stop("rank %d hangs for ever in a collective", comm->rank);
}

static zf_dtype dtype_of(const collective *c) {
    return c->terms.type == ncclFloat32    ? ZF_FP32
           : c->terms.type == ncclBfloat16 ? ZF_BF16
                                           : ZF_FP16;
}

/* Like a ring, it rounds each partial sum to the type. */
static void add_up(const collective *c, void *to, int64_t count) {
    float sums[CHUNK], addends[CHUNK];
    for (int rank = 0; rank < c->comm->ranks; rank++) {
        zf_to_floats(rank ? addends : sums, c->comm->table->members[rank].elements, dtype_of(c),
                     count);
        for (int64_t i = 0; rank && i < count; i++)
            sums[i] += addends[i];
        zf_from_floats(to, dtype_of(c), sums, count);
        zf_to_floats(sums, to, dtype_of(c), count);
    }
}

static bool pass_chunk(const collective *c, int shard, int64_t first, int64_t count) {
    ncclComm_t comm = c->comm;
    struct member *members = comm->table->members;
    zf_dtype type = dtype_of(c);
    size_t bytes = (size_t)(count * zf_dtype_bytes(type));
    if (c->terms.kind != BROADCAST || c->terms.root == comm->rank)
        memcpy(members[comm->rank].elements,
               zf_element(c->from, type, shard * c->terms.count + first), bytes);
    if (!meet(comm))
        return false;
    if (c->terms.kind == BROADCAST)
        memcpy(zf_element(c->to, type, first), members[c->terms.root].elements, bytes);
    else if (c->terms.kind == ALL_GATHER)
        for (int rank = 0; rank < comm->ranks; rank++)
            memcpy(zf_element(c->to, type, rank * c->terms.count + first), members[rank].elements,
                   bytes);
    else if (c->terms.kind == ALL_REDUCE || shard == comm->rank)
        add_up(c, zf_element(c->to, type, first), count);
    return meet(comm);
}

static bool agree(const collective *c) {
    struct member *members = c->comm->table->members;
    members[c->comm->rank].terms = c->terms;
    if (!meet(c->comm))
        return false;
    for (int rank = 0; rank < c->comm->ranks; rank++)
        if (memcmp(&members[rank].terms, &c->terms, sizeof c->terms))
            standin_stop("the ranks differ in a collective's kind, count, type or root");
    return meet(c->comm);
}

static void run(void *arguments) {
    const collective *c = arguments;
    if (c->comm->is_destroyed || c->comm->error != ncclSuccess)
        return;
    if (c->turn != c->comm->started++)
        standin_stop("no event orders two collectives of one communicator");
    if (c->comm->started == standin_the_machine()->hang) {
        hang(c->comm);
        return;
    }
    bool well = agree(c);
    for (int shard = 0; shard < (c->terms.kind == REDUCE_SCATTER ? c->comm->ranks : 1); shard++)
        for (int64_t first = 0, left; well && (left = c->terms.count - first) > 0; first += CHUNK)
            well = pass_chunk(c, shard, first, left < CHUNK ? left : CHUNK);
}

/* Buffers may overlap only in the documented way: the smaller as this rank's shard of the larger.
 */
static void check_buffers(const collective *c) {
    size_t shard = (size_t)(c->terms.count * zf_dtype_bytes(dtype_of(c)));
    bool scatters = c->terms.kind == REDUCE_SCATTER, gathers = c->terms.kind == ALL_GATHER;
    size_t all = shard * (size_t)c->comm->ranks, own = shard * (size_t)c->comm->rank;
    standin_require_device(c->to, gathers ? all : shard, "a collective's destination");
    if (c->terms.kind == BROADCAST && c->terms.root != c->comm->rank)
        return;
    standin_require_device(c->from, scatters ? all : shard, "a collective's source");
    if (standin_overlap(c->from, scatters ? all : shard, c->to, gathers ? all : shard) &&
        (const char *)c->from + (scatters ? own : 0) != (char *)c->to + (gathers ? own : 0))
        standin_stop("a collective's buffers overlap, but not in place");
}

static void launch(const collective *c) {
    standin_enqueue(c->stream, run, c, sizeof *c);
    c->comm->finished = standin_place_mark(c->stream);
}

static ncclResult_t issue(collective c, ncclRedOp_t op) {
    if (!c.comm || c.comm->is_destroyed)
        return REFUSE(ncclInvalidArgument, "a collective has no live communicator");
    if (c.comm->pending != NOTHING)
        return REFUSE(ncclInvalidArgument, "a communicator is used before its last call has ended");
    if (c.terms.root < 0 || c.terms.root >= c.comm->ranks)
        return REFUSE(ncclInvalidArgument, "the root is not a rank");
    if (op != ncclSum || (c.terms.type != ncclFloat32 && c.terms.type != ncclBfloat16 &&
                          c.terms.type != ncclFloat16))
        standin_stop("only sums of fp32, bf16 and fp16 are emulated");
    if (standin_state() != cudaSuccess)
        return ncclUnhandledCudaError;
    if (c.terms.count == 0 || c.comm->error != ncclSuccess)
        return c.comm->error;
    check_buffers(&c);
    if (grouped_count == MOST_GROUPED)
        standin_stop("a group has more than %d calls", MOST_GROUPED);
    c.comm->error = take_memory(c.comm, true, c.terms.count > MOST_RANKS);
    if (c.comm->error != ncclSuccess)
        return c.comm->error;
    c.turn = c.comm->issued++;
    if (!c.comm->is_blocking) {
        if (group_depth > 0)
            standin_stop("groups are emulated only for blocking communicators");
        c.comm->unlaunched = c;
        c.comm->pending = LAUNCHING;
        return ncclInProgress;
    }
    ncclGroupStart();
    grouped[grouped_count++] = c;
    return ncclGroupEnd();
}

#define ISSUE(kind, count, root, op)                                                               \
    issue(                                                                                         \
        (collective){                                                                              \
            {kind, (int64_t)(count), datatype, root}, sendbuff, recvbuff, comm, stream, 0},        \
        op)

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream) {
    return ISSUE(ALL_REDUCE, count, 0, op);
}

ncclResult_t ncclReduceScatter(const void *sendbuff, void *recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream) {
    return ISSUE(REDUCE_SCATTER, recvcount, 0, op);
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount,
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream) {
    return ISSUE(ALL_GATHER, sendcount, 0, ncclSum);
}

ncclResult_t ncclBroadcast(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, int root, ncclComm_t comm,
                           cudaStream_t stream) {
    return ISSUE(BROADCAST, count, root, ncclSum);
}

/* nccl.h declares the next two without prototypes. */
#pragma GCC diagnostic ignored "-Wmissing-prototypes"

ncclResult_t ncclGroupStart(void) {
    group_depth++;
    return ncclSuccess;
}

/* Nothing reaches a stream before the outermost group ends. */
ncclResult_t ncclGroupEnd(void) {
    if (group_depth == 0)
        return REFUSE(ncclInvalidUsage, "a group ends that did not start");
    if (--group_depth > 0)
        return ncclSuccess;
    for (const collective *c = grouped; c < grouped + grouped_count; c++)
        launch(c);
    grouped_count = 0;
    return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId) {
    *uniqueId = (ncclUniqueId){"/tmp/zf-standin-nccl-XXXXXX"};
    int file = mkstemp(uniqueId->internal);
    bool made = file >= 0 && ftruncate(file, sizeof(table)) == 0;
    if (file >= 0)
        close(file);
    return made ? ncclSuccess : ncclSystemError;
}

static table *open_table(const ncclUniqueId *id) {
    static const char prefix[] = "/tmp/zf-standin-nccl-";
    int file = strncmp(id->internal, prefix, sizeof prefix - 1) ? -1 : open(id->internal, O_RDWR);
    if (file < 0)
        return NULL;
    table *t = mmap(NULL, sizeof *t, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    return t == MAP_FAILED ? NULL : t;
}

static int bus_of(int card) {
    struct cudaDeviceProp properties = {0};
    cudaGetDeviceProperties(&properties, card);
    return properties.pciBusID;
}

static bool is_visible(int bus) {
    for (int card = 0; card < standin_the_machine()->cards; card++)
        if (bus_of(card) == bus)
            return true;
    return false;
}

static ncclResult_t take_seat(ncclComm_t comm) {
    struct member *own = &comm->table->members[comm->rank];
    int earlier = atomic_exchange(&comm->table->ranks, comm->ranks), card;
    if ((earlier && earlier != comm->ranks) || atomic_exchange(&own->taken, true))
        return REFUSE(ncclInvalidUsage,
                      "two ranks have one number, or differ in how many there are");
    if (cudaGetDevice(&card) != cudaSuccess)
        return ncclUnhandledCudaError;
    own->bus = bus_of(card);
    arrive(comm);
    return ncclSuccess;
}

/* The cards are like consumer ones, which cannot reach each other's memory. NCCL can ask CUDA about
 * that only for a card that it sees. */
static ncclResult_t finish_joining(ncclComm_t comm) {
    const struct member *members = comm->table->members;
    bool have_come = await_others(comm);
    unlink(comm->id.internal);
    if (!have_come)
        return comm->error;
    for (int rank = 0; rank < comm->ranks; rank++) {
        if (rank != comm->rank && members[rank].bus == members[comm->rank].bus)
            return REFUSE(ncclInvalidUsage, "two ranks use one card");
        if (!is_visible(members[rank].bus))
            return REFUSE(ncclUnhandledCudaError, "peer access is not supported");
    }
    return take_memory(comm, false, false);
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t *config) {
    if (config && config->magic != ((ncclConfig_t)NCCL_CONFIG_INITIALIZER).magic)
        return REFUSE(ncclInvalidArgument, "a config is not from NCCL_CONFIG_INITIALIZER");
    if (rank < 0 || rank >= nranks || nranks > MOST_RANKS)
        return REFUSE(ncclInvalidArgument, "there is no rank %d of %d", rank, nranks);
    if (getenv("NCCL_DEBUG"))
        puts("NCCL version of the stand-in");
    table *t = open_table(&commId);
    if (!t)
        return REFUSE(ncclSystemError, "the id is not a fresh one from ncclGetUniqueId");
    ncclComm_t made = malloc(sizeof *made);
    *made = (struct ncclComm){t,
                              commId,
                              .is_blocking = !config || config->blocking != 0,
                              .rank = rank,
                              .ranks = nranks,
                              .older = communicators};
    *comm = communicators = made;
    standin_count.live++;
    ncclResult_t result = take_seat(made);
    if (result == ncclSuccess && !made->is_blocking) {
        made->pending = JOINING;
        return ncclInProgress;
    }
    if (result == ncclSuccess)
        result = finish_joining(made);
    if (result != ncclSuccess) {
        ncclCommAbort(made);
        *comm = NULL;
    }
    return result;
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank) {
    return ncclCommInitRankConfig(comm, nranks, commId, rank, NULL);
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
    if (!comm || comm->is_destroyed)
        return comm ? REFUSE(ncclInvalidArgument, "a communicator is destroyed twice")
                    : ncclSuccess;
    if (comm->is_blocking && standin_is_second_thread())
        standin_stop("a second thread aborts a blocking communicator, which may never let it in");
    unlink(comm->id.internal);
    comm->table->abandoned = true;
    standin_reserve(-comm->thirds_taken * (standin_the_machine()->nccl_memory / 3));
    standin_count.live--;
    comm->is_destroyed = true;
    return ncclSuccess;
}

/* It finishes the communicator's work first, and no other. */
ncclResult_t ncclCommDestroy(ncclComm_t comm) {
    if (comm && comm->pending != NOTHING)
        return REFUSE(ncclInvalidArgument, "a communicator is destroyed in the middle of a call");
    if (comm && comm->finished)
        standin_reach(comm->finished);
    return ncclCommAbort(comm);
}

static bool can_finish_joining(ncclComm_t comm) {
    return standin_the_machine()->hang >= 0 &&
           (comm->table->arrivals >= comm->ranks || comm->table->abandoned);
}

static void make_progress(ncclComm_t comm) {
    if (++comm->polls < 2 || (comm->pending == JOINING && !can_finish_joining(comm)))
        return;
    if (comm->pending == JOINING)
        comm->error = finish_joining(comm);
    else
        launch(&comm->unlaunched);
    comm->pending = NOTHING;
    comm->polls = 0;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError) {
    if (!comm || comm->is_destroyed)
        standin_stop("a communicator is polled after its end");
    if (comm->pending != NOTHING && !standin_is_second_thread())
        make_progress(comm);
    *asyncError = comm->pending != NOTHING ? ncclInProgress : comm->error;
    return ncclSuccess;
}

const char *ncclGetLastError(ncclComm_t comm) {
    (void)comm;
    return last_error;
}

const char *ncclGetErrorString(ncclResult_t result) {
    static const char *const texts[ncclNumResults] = {
        "no error",         "unhandled cuda error", "unhandled system error", "internal error",
        "invalid argument", "invalid usage",        "remote process exited",  "in progress"};
    return result < ncclNumResults && texts[result] ? texts[result] : "unknown result code";
}

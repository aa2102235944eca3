/* The transport of ranks that mpirun or srun started, and all that zf asks of MPI. The library is
 * loaded only here, so that no other run needs it or waits for it. */
#include <dlfcn.h>
#include <mpi.h>
#include <pthread.h>
#include <string.h>

#include "base/memory.h"
#include "base/symbols.h"
#include "dist/transport.h"

#ifndef ZF_MPI_LIBDIR /* of the Open MPI that built this */
#define ZF_MPI_LIBDIR "/usr/lib"
#endif
#define SONAME "libmpi.so.40" /* Open MPI 3 to 5 */

// clang-format off
#define FUNCTIONS(X)                                                                               \
    X(Init_thread) X(Finalize) X(Error_string) X(Comm_rank) X(Comm_size) X(Comm_split_type)        \
    X(Comm_free) X(Comm_set_errhandler) X(Bcast) X(Allgather) X(Isend) X(Irecv) X(Test) X(Cancel)  \
    X(Request_free)
// clang-format on

#define POINTER(name) __typeof__(MPI_##name) *(name);
#define SYMBOL(name) {"MPI_" #name, &mpi.name},

/* Open MPI's constants are the addresses of its variables, so they are looked up too. */
static struct {
    FUNCTIONS(POINTER)
    MPI_Comm world;
    MPI_Datatype byte;
    MPI_Info no_info;
    MPI_Errhandler return_errors;
} mpi;

/* A message on its way. MPI may touch the buffer for as long as the process lives, since a request
 * that waits for a lost rank cannot be withdrawn. */
typedef struct {
    char *buffer;
    MPI_Request request;
    bool is_pending;
} mailbox;

static mailbox *outboxes[ZF_CHANNELS], *inboxes[ZF_CHANNELS]; /* [ranks] each; a channel is a tag */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;      /* guards MPI and `failure` */
static zf_error failure;
static zf_transport transport;

static bool load(zf_error *error) {
    const zf_symbol symbols[] = {{"ompi_mpi_comm_world", &mpi.world},
                                 {"ompi_mpi_byte", &mpi.byte},
                                 {"ompi_mpi_info_null", &mpi.no_info},
                                 {"ompi_mpi_errors_return", &mpi.return_errors},
                                 FUNCTIONS(SYMBOL)};
    void *library = dlopen(ZF_MPI_LIBDIR "/" SONAME, RTLD_NOW | RTLD_GLOBAL);
    if (!library)
        library = dlopen(SONAME, RTLD_NOW | RTLD_GLOBAL);
    if (!library)
        return zf_refuse(error,
                         "cannot load %s; install Open MPI, or put its folder in LD_LIBRARY_PATH",
                         dlerror());
    const char *lacked = zf_bind_symbols(library, symbols, ZF_COUNT(symbols));
    return !lacked || zf_refuse(error, SONAME " has no %s; it must be Open MPI's", lacked);
}

/* Keeps the first failure, and releases the lock that CALL took. */
static bool end_call(int status, const char *call) {
    if (status != MPI_SUCCESS && failure.status == ZF_OK) {
        char text[MPI_MAX_ERROR_STRING] = "";
        mpi.Error_string(status, text, &(int){0});
        zf_error_set(&failure, ZF_FAILED, "MPI_%s: %s", call, text);
        transport.failure = &failure;
    }
    pthread_mutex_unlock(&lock);
    return status == MPI_SUCCESS;
}

#define CALL(name, ...) (pthread_mutex_lock(&lock), end_call(mpi.name(__VA_ARGS__), #name))

static bool is_idle(mailbox *box) {
    int is_done = 0;
    if (box->is_pending && CALL(Test, &box->request, &is_done, MPI_STATUS_IGNORE))
        box->is_pending = !is_done;
    return !box->is_pending;
}

static bool send(zf_transport *self, zf_channel channel, int to, const void *data, int64_t bytes) {
    (void)self;
    mailbox *box = &outboxes[channel][to];
    if (!is_idle(box))
        return false;
    memcpy(box->buffer, data, (size_t)bytes);
    return box->is_pending = CALL(Isend, box->buffer, (int)bytes, mpi.byte, to, channel, mpi.world,
                                  &box->request);
}

static bool post_receive(const zf_transport *self, zf_channel channel, int from) {
    mailbox *box = &inboxes[channel][from];
    return box->is_pending = CALL(Irecv, box->buffer, (int)zf_message_bytes(self->ranks), mpi.byte,
                                  from, channel, mpi.world, &box->request);
}

/* A receive is always posted, so that the messages of all ranks travel at the same time. */
static bool receive(zf_transport *self, zf_channel channel, int from, void *data, int64_t bytes) {
    mailbox *box = &inboxes[channel][from];
    if ((!box->is_pending && !post_receive(self, channel, from)) || !is_idle(box))
        return false;
    memcpy(data, box->buffer, (size_t)bytes);
    post_receive(self, channel, from);
    return true;
}

/* A large message moves only while its sender is inside MPI. */
static bool flush(zf_transport *self, zf_channel channel) {
    for (int rank = 0; rank < self->ranks; rank++)
        if (!is_idle(&outboxes[channel][rank]))
            return false;
    return true;
}

/* MPI_Finalize waits for all ranks, so after a failure MPI is left as it is. */
static void finalize(zf_transport *self, bool is_orderly) {
    if (!is_orderly)
        return;
    for (zf_channel channel = 0; channel < ZF_CHANNELS; channel++)
        for (mailbox *box = inboxes[channel]; box < inboxes[channel] + self->ranks; box++)
            if (box->is_pending && CALL(Cancel, &box->request))
                CALL(Request_free, &box->request);
    mpi.Finalize();
}

static bool find_ranks(zf_transport *self) {
    if (!CALL(Comm_rank, mpi.world, &self->rank) || !CALL(Comm_size, mpi.world, &self->ranks))
        return false;
    MPI_Comm node;
    int first = self->rank, size = sizeof first;
    self->nodes = ZF_NEW(int, self->ranks);
    return CALL(Comm_split_type, mpi.world, MPI_COMM_TYPE_SHARED, first, mpi.no_info, &node) &&
           CALL(Bcast, &first, size, mpi.byte, 0, node) && CALL(Comm_free, &node) &&
           CALL(Allgather, &first, size, mpi.byte, self->nodes, size, mpi.byte, mpi.world);
}

static mailbox *new_mailboxes(int ranks) {
    mailbox *boxes = ZF_NEW(mailbox, ranks);
    char *buffers = ZF_NEW(char, (ranks * zf_message_bytes(ranks)));
    for (int rank = 0; rank < ranks; rank++)
        boxes[rank].buffer = buffers + rank * zf_message_bytes(ranks);
    return boxes;
}

zf_transport *zf_mpi_open(zf_error *error) {
    static atomic_int announced = ZF_NOT_ANNOUNCED;
    transport = (zf_transport){.announced = &announced, send, receive, flush, finalize};
    if (!load(error))
        return NULL;
    if (!CALL(Init_thread, NULL, NULL, MPI_THREAD_SERIALIZED, &(int){0}) ||
        !CALL(Comm_set_errhandler, mpi.world, mpi.return_errors) || !find_ranks(&transport)) {
        *error = failure;
        return NULL;
    }
    for (zf_channel channel = 0; channel < ZF_CHANNELS; channel++) {
        outboxes[channel] = new_mailboxes(transport.ranks);
        inboxes[channel] = new_mailboxes(transport.ranks);
    }
    return &transport;
}

/* The sanitizers' hooks. Open MPI leaks from plugins that it has unloaded, which no suppression can
 * name, and its threads synchronise by means that ThreadSanitizer does not see. */
#ifdef __SANITIZE_ADDRESS__
int __lsan_is_turned_off(void);
int __lsan_is_turned_off(void) {
    return mpi.world != NULL;
}
#endif

#ifdef __SANITIZE_THREAD__
#define EXCUSE(library) "race:" library "\nmutex:" library "\ndeadlock:" library "\n"
const char *__tsan_default_suppressions(void);
const char *__tsan_default_suppressions(void) {
    return EXCUSE("libpmix.so") EXCUSE("libopen-pal.so") EXCUSE("libopen-rte.so")
        EXCUSE("libevent_") EXCUSE("mca_pmix") EXCUSE("mca_btl_");
}
#endif

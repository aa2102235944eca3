#include "dist/wire.h"

#include <dlfcn.h>
#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/symbols.h"

#ifndef ZF_MPI_PREFIX /* of the Open MPI that built this */
#define ZF_MPI_PREFIX "/usr"
#define ZF_MPI_LIBDIR "/usr/lib"
#endif
#define SONAME "libmpi.so.40" /* Open MPI 3 to 5 */

// clang-format off
#define FUNCTIONS(X)                                                                               \
    X(Init_thread) X(Finalize) X(Error_string) X(Comm_rank) X(Comm_size) X(Comm_dup)               \
    X(Comm_split_type) X(Comm_free) X(Comm_set_errhandler) X(Bcast) X(Allgather) X(Ibcast)         \
    X(Iallgather) X(Ialltoall) X(Isend) X(Irecv) X(Improbe) X(Mrecv) X(Test)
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

typedef struct posted {
    struct posted *next;
    MPI_Request request;
    char letter[];
} posted;

static struct {
    MPI_Comm communicator;
    MPI_Request request;
} channels[ZF_CHANNEL_COUNT];

static posted *outgoing;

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
        return zf_fail(error, ZF_BAD_INPUT,
                       "cannot load %s; install Open MPI, or put its folder in LD_LIBRARY_PATH",
                       dlerror());
    const char *lacked = zf_bind_symbols(library, symbols, ZF_COUNT(symbols));
    return !lacked ||
           zf_fail(error, ZF_BAD_INPUT, SONAME " has no %s; it must be Open MPI's", lacked);
}

static bool succeeded(int status, const char *call, zf_error *error) {
    if (status == MPI_SUCCESS)
        return true;
    char text[MPI_MAX_ERROR_STRING] = "";
    mpi.Error_string(status, text, &(int){0});
    return zf_fail(error, ZF_FAILED, "MPI_%s: %s", call, text);
}

#define CALL(error, name, ...) succeeded(mpi.name(__VA_ARGS__), #name, error)

/* On Debian, plain mpirun may be MPICH's. */
bool zf_wire_launcher(const char **path, int *version, zf_error *error) {
    (void)error;
    static const char *const paths[] = {ZF_MPI_PREFIX "/bin/mpirun.openmpi",
                                        ZF_MPI_PREFIX "/bin/mpirun"};
    *path = access(paths[0], X_OK) == 0   ? paths[0]
            : access(paths[1], X_OK) == 0 ? paths[1]
                                          : "mpirun";
    *version = OMPI_MAJOR_VERSION;
    return true;
}

static bool find_nodes(int rank, int *nodes, zf_error *error) {
    MPI_Comm node;
    int first = rank, size = sizeof first;
    return CALL(error, Comm_split_type, mpi.world, MPI_COMM_TYPE_SHARED, rank, mpi.no_info,
                &node) &&
           CALL(error, Bcast, &first, size, mpi.byte, 0, node) && CALL(error, Comm_free, &node) &&
           CALL(error, Allgather, &first, size, mpi.byte, nodes, size, mpi.byte, mpi.world);
}

bool zf_wire_open(int *rank, int *ranks, int **nodes, zf_error *error) {
    int level;
    if (!load(error) || !CALL(error, Init_thread, NULL, NULL, MPI_THREAD_SERIALIZED, &level) ||
        !CALL(error, Comm_set_errhandler, mpi.world, mpi.return_errors) ||
        !CALL(error, Comm_rank, mpi.world, rank) || !CALL(error, Comm_size, mpi.world, ranks))
        return false;
    for (zf_channel channel = 0; channel < ZF_CHANNEL_COUNT; channel++)
        if (!CALL(error, Comm_dup, mpi.world, &channels[channel].communicator))
            return false;
    *nodes = ZF_NEW(int, *ranks);
    return find_nodes(*rank, *nodes, error);
}

void zf_wire_close(void) {
    mpi.Finalize();
}

bool zf_wire_start(zf_channel channel, const zf_trade *trade, zf_error *error) {
    MPI_Comm group = channels[channel].communicator;
    MPI_Request *request = &channels[channel].request;
    int bytes = (int)trade->piece_bytes;
    if (trade->pattern == ZF_TO_ROOT)
        return CALL(error, Isend, trade->outbox, bytes, mpi.byte, trade->root, 0, group, request);
    if (trade->pattern == ZF_FROM_ROOT)
        return CALL(error, Irecv, trade->inbox, bytes, mpi.byte, trade->root, 0, group, request);
    if (trade->pattern == ZF_ROOT_TO_ALL)
        return CALL(error, Ibcast, trade->inbox, bytes, mpi.byte, trade->root, group, request);
    if (trade->pattern == ZF_ALL_TO_ALL)
        return CALL(error, Iallgather, trade->outbox, bytes, mpi.byte, trade->inbox, bytes,
                    mpi.byte, group, request);
    return CALL(error, Ialltoall, trade->outbox, bytes, mpi.byte, trade->inbox, bytes, mpi.byte,
                group, request);
}

bool zf_wire_poll(zf_channel channel, bool *is_done, zf_error *error) {
    int flag = 0;
    bool is_well = CALL(error, Test, &channels[channel].request, &flag, MPI_STATUS_IGNORE);
    *is_done = flag;
    return is_well;
}

void zf_wire_send(int to, const void *letter, int64_t bytes) {
    posted *copy = zf_calloc(1, sizeof *copy + (size_t)bytes);
    memcpy(copy->letter, letter, (size_t)bytes);
    if (mpi.Isend(copy->letter, (int)bytes, mpi.byte, to, 0, mpi.world, &copy->request) !=
        MPI_SUCCESS) {
        free(copy);
        return;
    }
    copy->next = outgoing;
    outgoing = copy;
}

bool zf_wire_has_sent_all(void) {
    for (posted **link = &outgoing, *copy; (copy = *link);) {
        int is_done = 0;
        if (mpi.Test(&copy->request, &is_done, MPI_STATUS_IGNORE) == MPI_SUCCESS && !is_done) {
            link = &copy->next;
            continue;
        }
        *link = copy->next;
        free(copy);
    }
    return !outgoing;
}

bool zf_wire_receive(void *letter, int64_t most_bytes) {
    MPI_Message message;
    int has_come = 0;
    mpi.Improbe(MPI_ANY_SOURCE, 0, mpi.world, &has_come, &message, MPI_STATUS_IGNORE);
    return has_come &&
           mpi.Mrecv(letter, (int)most_bytes, mpi.byte, &message, MPI_STATUS_IGNORE) == MPI_SUCCESS;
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

#include "dist/usher.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/text.h"
#include "dist/wire.h"

/* Its arguments are the folder of this process's files, the hold, and the seats. */
static const char placeholder[] =
    "trap '' HUP INT TERM USR1; files=$1 hold=$2; shift $((2 + OMPI_COMM_WORLD_RANK)); "
    "{ env -0; printf '\\0'; } >$files/$1; read -r _ <$files/$hold; exit 0";

/* Shared memory and loopback only, with no search for network cards, which takes most of MPI's
 * start. Containers often forbid one process to read another's memory. A crash is told by the
 * parent, and not by Open MPI too. The user's settings win. */
static const struct {
    int last_version;
    const char *name, *value;
} settings[] = {
    {9, "OMPI_MCA_pml", "ob1"},
    {9, "OMPI_MCA_btl", "self,vader"},
    {9, "OMPI_MCA_memory", "^patcher"},
    {9, "OMPI_MCA_opal_signal", ""},
    {9, "OMPI_MCA_btl_vader_max_send_size", "262144"},
    {4, "OMPI_MCA_btl_vader_single_copy_mechanism", "none"},
    {4, "OMPI_MCA_plm", "isolated"},
    {4, "OMPI_MCA_oob_tcp_if_include", "lo"},
    {4, "OMPI_MCA_odls_base_sigkill_timeout", "0"},
    {4, "OMPI_MCA_orte_execute_quiet", "1"},
};

/* mpirun must not take a batch job's other nodes for its own, nor itself for a rank. */
static bool is_of_a_launcher(const char *entry) {
    static const char *const prefixes[] = {"SLURM_",     "PBS_",  "LSB_", "PE_HOSTFILE",
                                           "OMPI_COMM_", "PMIX_", "PMI_"};
    for (int64_t i = 0; i < ZF_COUNT(prefixes); i++)
        if (zf_starts_with(entry, prefixes[i]) && !zf_starts_with(entry, "PMIX_MCA_"))
            return true;
    return false;
}

typedef struct {
    char **items; /* ends with NULL */
    int64_t count, capacity;
} words;

static void add(words *list, char *word) {
    list->items = zf_grow(list->items, &list->capacity, list->count + 2, sizeof *list->items);
    list->items[list->count++] = word;
    list->items[list->count] = NULL;
}

static void free_words(words list) {
    for (int64_t i = 0; i < list.count; i++)
        free(list.items[i]);
    free(list.items);
}

static words environment_of_mpirun(int version) {
    words list = {0};
    for (char **entry = environ; *entry; entry++)
        if (!is_of_a_launcher(*entry))
            add(&list, zf_copy_text(*entry));
    for (int64_t i = 0; i < ZF_COUNT(settings); i++)
        if (version <= settings[i].last_version && !getenv(settings[i].name))
            add(&list, zf_format("%s=%s", settings[i].name, settings[i].value));
    return list;
}

static words arguments_of_mpirun(const zf_usher *usher, const char *path) {
    const char *const fixed[] = {
        path, "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-np", NULL, "sh",
        "-c", placeholder,           "placeholder"};
    words list = {0};
    for (int64_t i = 0; i < ZF_COUNT(fixed); i++)
        add(&list, fixed[i] ? zf_copy_text(fixed[i]) : zf_format("%d", usher->ranks));
    add(&list, zf_format("/proc/%d/fd", (int)getpid()));
    add(&list, zf_format("%d", usher->hold[0]));
    for (int rank = 0; rank < usher->ranks; rank++)
        add(&list, zf_format("%d", usher->seats[rank][1]));
    return list;
}

/* A signal to a whole job must not end mpirun while the ranks save. It ends when the hold does. */
static int start_deaf(zf_usher *usher, words arguments, words environment) {
    static const int ignored[] = {SIGHUP, SIGINT, SIGTERM, SIGUSR1};
    sigset_t blocked;
    sigemptyset(&blocked);
    for (int64_t i = 0; i < ZF_COUNT(ignored); i++)
        sigaddset(&blocked, ignored[i]);
    posix_spawnattr_t manner;
    posix_spawnattr_init(&manner);
    posix_spawnattr_setsigmask(&manner, &blocked);
    posix_spawnattr_setflags(&manner, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSID);
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, usher->log, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&files, usher->log, STDERR_FILENO);
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    int cause = posix_spawnp(&usher->mpirun, *arguments.items, &files, &manner, arguments.items,
                             environment.items);
    posix_spawn_file_actions_destroy(&files);
    posix_spawnattr_destroy(&manner);
    return cause;
}

static bool open_files(zf_usher *usher, int ranks) {
    usher->log = memfd_create("mpirun", MFD_CLOEXEC);
    if (usher->log < 0 || pipe2(usher->hold, O_CLOEXEC) != 0)
        return false;
    while (usher->ranks < ranks && pipe2(usher->seats[usher->ranks], O_CLOEXEC) == 0)
        usher->ranks++;
    return usher->ranks == ranks;
}

bool zf_usher_open(zf_usher *usher, int ranks, zf_error *error) {
    *usher =
        (zf_usher){.seats = zf_calloc(ranks, sizeof *usher->seats), .hold = {-1, -1}, .log = -1};
    const char *path;
    int version;
    if (!zf_wire_launcher(&path, &version, error))
        return false;
    if (!open_files(usher, ranks))
        return zf_fail(error, ZF_FAILED, "cannot start %d ranks: %s", ranks, strerror(errno));
    words arguments = arguments_of_mpirun(usher, path);
    words environment = environment_of_mpirun(version);
    int cause = start_deaf(usher, arguments, environment);
    free_words(arguments);
    free_words(environment);
    return cause == 0 || zf_fail(error, ZF_BAD_INPUT,
                                 "cannot run %s: %s; several ranks need Open MPI's "
                                 "(Debian's openmpi-bin)",
                                 path, strerror(cause));
}

static void close_files(zf_usher *usher) {
    for (int rank = 0; rank < usher->ranks; rank++) {
        close(usher->seats[rank][0]);
        close(usher->seats[rank][1]);
    }
    free(usher->seats);
    close(usher->hold[0]);
    close(usher->hold[1]);
    close(usher->log);
}

/* An empty entry is the last. Were mpirun to fail first, the parent would kill this process. */
void zf_usher_seat(zf_usher *usher, int rank) {
    FILE *seat = fdopen(dup(usher->seats[rank][0]), "r");
    ZF_REQUIRE(seat);
    char *entry = NULL, *sign;
    for (size_t room = 0; getdelim(&entry, &room, '\0', seat) > 1 && (sign = strchr(entry, '='));) {
        *sign = '\0';
        setenv(entry, sign + 1, 1);
    }
    free(entry);
    fclose(seat);
    close_files(usher);
}

/* Open MPI's messages are paragraphs between rules of dashes. */
void zf_usher_explain(const zf_usher *usher, zf_error *error) {
    char said[1024] = "", *end = said;
    ssize_t size = pread(usher->log, said, sizeof said - 1, 0);
    for (ssize_t i = 0; i < size; i++) {
        bool is_gap = isspace((unsigned char)said[i]) || !strncmp(said + i, "---", 3) ||
                      (said[i] == '-' && strspn(said + i, "-") == strcspn(said + i, "\n"));
        if (!is_gap)
            *end++ = said[i];
        else if (end > said && end[-1] != ' ')
            *end++ = ' ';
    }
    *end = '\0';
    zf_error_set(error, ZF_FAILED, "mpirun, which joins the ranks, has ended%s%s",
                 *said ? ": " : "", said);
}

void zf_usher_close(zf_usher *usher) {
    close_files(usher);
    if (usher->mpirun > 0)
        waitpid(usher->mpirun, NULL, 0);
}

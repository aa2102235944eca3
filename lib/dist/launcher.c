/* Local ranks are forked, and not handed to mpirun: that would put itself between them and the
 * terminal, pass on no SIGHUP, and on SIGTERM or SIGINT kill them before they had saved. */
#include "dist/launcher.h"

#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/memory.h"
#include "base/text.h"
#include "base/units.h"
#include "dist/signals.h"

enum { PATIENCE_SECONDS = 10 };

typedef struct {
    zf_rank_task *task;
    void *context;
    zf_console *console;
    double timeout_seconds;
    zf_transport *transport;
} launch;

static bool ignores_launcher;

void zf_ignore_launcher(void) {
    ignores_launcher = true;
}

/* srun sets its count for any program, so it counts only beside a way for MPI to use it. */
int zf_launched_ranks(void) {
    if (ignores_launcher)
        return 0;
    const char *count = zf_getenv("OMPI_COMM_WORLD_SIZE", zf_getenv("PMI_SIZE", NULL));
    if (!count && getenv("PMIX_RANK"))
        count = zf_getenv("SLURM_STEP_NUM_TASKS", NULL);
    return count ? (int)strtol(count, NULL, 10) : 0;
}

static bool read_timeout(launch *self, const char *fallback, zf_error *error) {
    return zf_parse_seconds(zf_getenv("ZF_RANK_TIMEOUT", fallback), &self->timeout_seconds,
                            error) ||
           zf_fail_in(error, "ZF_RANK_TIMEOUT");
}

/* There is no group yet to agree through, but most faults are every rank's. Then rank 0 prints the
 * message and exits, and the rest are killed while they wait here. */
static bool fail_to_join(const launch *self, long rank, zf_error *error) {
    if (rank > 0)
        sleep(PATIENCE_SECONDS);
    zf_console_note(self->console, "%s", error->message);
    if (self->transport)
        *self->transport->announced = (int)error->status;
    *error = (zf_error){.status = error->status};
    return false;
}

static bool run_rank(const launch *self, zf_error *error) {
    zf_transport *transport = self->transport;
    /* The watchdog's thread has a copy, and must take it that a progress bar is showing. */
    zf_console console = self->console ? *self->console : (zf_console){0};
    console.showing_progress = console.is_terminal;
    zf_watchdog *watchdog =
        zf_watchdog_start(transport, self->timeout_seconds, self->console ? &console : NULL, error);
    if (!watchdog)
        return fail_to_join(self, transport->rank, error);
    zf_group *group = zf_group_open(transport, watchdog);
    zf_error outcome;
    if (self->task(group, self->context, transport->rank == 0 ? self->console : NULL, &outcome))
        outcome = (zf_error){0};
    zf_console_clear(self->console);
    fflush(NULL);
    *error = (zf_error){.status = zf_group_close(group, &outcome)};
    transport->close(transport, error->status == ZF_OK || error->status == ZF_STOPPED);
    return error->status == ZF_OK;
}

static bool join_launched(launch self, int ranks, zf_error *error) {
    if (getenv("SLURM_PTY_PORT") && isatty(STDIN_FILENO))
        zf_console_note(self.console, "waiting for the other tasks of srun --pty; if they will not "
                                      "come, give --gpus 1, or start all with srun");
    self.transport = read_timeout(&self, "20s", error) ? zf_mpi_open(error) : NULL;
    if (self.transport && self.transport->ranks == ranks)
        return run_rank(&self, error);
    if (self.transport)
        zf_refuse(error,
                  "%d ranks were started, but Open MPI finds %d; start them with its own "
                  "mpirun, or with srun --mpi=pmix",
                  ranks, self.transport->ranks);
    const char *rank = zf_getenv("PMIX_RANK", zf_getenv("PMI_RANK", "0"));
    return fail_to_join(&self, strtol(rank, NULL, 10), error);
}

typedef struct {
    int ranks, living;
    pid_t *children;           /* [ranks]; 0 or less for one that is not there */
    sigset_t awaited, relayed; /* the signals that it blocks, and those that it has passed on */
    int fatal_signal;          /* that ended a rank, and is to end the parent too */
    bool is_killing;
    zf_error outcome;
} parent;

static void signal_all(parent *self, int number) {
    self->is_killing |= number == SIGKILL;
    for (int rank = 0; rank < self->ranks; rank++)
        if (self->children[rank] > 0)
            kill(self->children[rank], number);
}

static void on_exit_of(parent *self, int rank, int how, int announced) {
    int number = WIFSIGNALED(how) ? WTERMSIG(how) : 0;
    if (number)
        zf_error_set(
            &self->outcome, ZF_FAILED, "rank %d died of signal %d (%s), so all were ended%s", rank,
            number, strsignal(number),
            number == SIGKILL ? "; if nobody killed it, the system was out of memory" : "");
    else if (WEXITSTATUS(how) != announced)
        zf_error_set(&self->outcome, ZF_FAILED, "rank %d exited with status %d, so all were ended",
                     rank, WEXITSTATUS(how));
    else
        self->outcome.status = (zf_status)announced;
    /* One process would have died of these too, and a shell can tell. */
    if (number == SIGPIPE || (number && sigismember(&self->relayed, number)))
        self->fatal_signal = number;
    /* Also after an announced failure, which may be that a rank is stuck. */
    if (self->outcome.status != ZF_OK && self->outcome.status != ZF_STOPPED)
        signal_all(self, SIGKILL);
}

static void supervise(parent *self, const atomic_int *announced) {
    while (self->living > 0) {
        int number = sigwaitinfo(&self->awaited, NULL), how;
        if (number > 0 && number != SIGCHLD) {
            sigaddset(&self->relayed, number);
            signal_all(self, number);
        }
        for (int rank = 0; number == SIGCHLD && rank < self->ranks; rank++) {
            if (self->children[rank] <= 0 || waitpid(self->children[rank], &how, WNOHANG) == 0)
                continue;
            self->children[rank] = 0;
            self->living--;
            if (!self->is_killing)
                on_exit_of(self, rank, how, *announced);
        }
    }
}

/* Returns the rank in a child, and -1 in the parent. There the signals stay blocked for good, so
 * that a late one does not cost the exit status. */
static int fork_ranks(parent *self) {
    sigset_t old_mask;
    sigemptyset(&self->relayed);
    zf_stop_signals(&self->awaited);
    sigaddset(&self->awaited, SIGCHLD);
    signal(SIGCHLD, SIG_DFL); /* if it came ignored, children would leave no status */
    pthread_sigmask(SIG_BLOCK, &self->awaited, &old_mask);
    fflush(NULL);
    for (pid_t own = getpid(); self->living < self->ranks; self->living++) {
        int rank = self->living;
        self->children[rank] = fork();
        if (self->children[rank] == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            if (getppid() != own) /* it died before that took effect */
                raise(SIGKILL);
            pthread_sigmask(SIG_SETMASK, &old_mask, NULL);
            return rank;
        }
        if (self->children[rank] < 0) {
            zf_error_set(&self->outcome, ZF_FAILED, "cannot start rank %d: %m", rank);
            signal_all(self, SIGKILL);
            break;
        }
    }
    return -1;
}

static void die_of(int number) {
    sigset_t fatal;
    sigemptyset(&fatal);
    sigaddset(&fatal, number);
    raise(number);
    pthread_sigmask(SIG_UNBLOCK, &fatal, NULL);
}

/* A parent sees its children die, so by default they need no heartbeat. */
static bool run_forked(launch self, int ranks, zf_error *error) {
    self.transport = read_timeout(&self, "0s", error) ? zf_shared_memory_open(ranks, error) : NULL;
    if (!self.transport)
        return false;
    parent supervisor = {.ranks = ranks, .children = ZF_NEW(pid_t, ranks)};
    self.transport->rank = fork_ranks(&supervisor);
    if (self.transport->rank >= 0) {
        free(supervisor.children);
        return run_rank(&self, error);
    }
    supervise(&supervisor, self.transport->announced);
    self.transport->close(self.transport, false);
    free(supervisor.children);
    if (supervisor.fatal_signal)
        die_of(supervisor.fatal_signal);
    *error = supervisor.outcome;
    return error->status == ZF_OK;
}

bool zf_run_ranks(int ranks, zf_rank_task *task, void *context, zf_console *console,
                  zf_error *error) {
    ZF_REQUIRE(ranks > 0);
    launch self = {.task = task, .context = context, .console = console};
    if (zf_launched_ranks() > 1)
        return join_launched(self, zf_launched_ranks(), error);
    return ranks > 1 ? run_forked(self, ranks, error) : task(NULL, context, console, error);
}

#include "dist/spawn.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/memory.h"
#include "dist/usher.h"

enum { NOT_TOLD = -1 };

static const int passed_on[] = {SIGTERM, SIGINT, SIGUSR1, SIGHUP};

typedef struct {
    int ranks, living;
    pid_t *children;   /* 0 for one that is not there */
    _Atomic int *told; /* by rank, shared with them */
    zf_usher usher;
    sigset_t heard, received, old_mask;
    int fatal_signal; /* that ended a rank: one sent to this process, or a closed pipe's */
    zf_error outcome;
    bool is_killing;
} family;

static void signal_all(const family *self, int number) {
    for (int rank = 0; rank < self->ranks; rank++)
        if (self->children[rank] > 0)
            kill(self->children[rank], number);
}

static void kill_all(family *self) {
    self->is_killing = true;
    signal_all(self, SIGKILL);
}

static void judge(family *self, int rank, int status) {
    if (WIFEXITED(status) && WEXITSTATUS(status) == self->told[rank]) {
        self->outcome.status = (zf_status)self->told[rank];
        if (self->outcome.status != ZF_OK && self->outcome.status != ZF_STOPPED)
            kill_all(self); /* the failure has been told, and may be that a rank is stuck */
        return;
    }
    int number = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    if (!number)
        zf_error_set(&self->outcome, ZF_FAILED, "rank %d exited with status %d, so all were ended",
                     rank, WEXITSTATUS(status));
    else
        zf_error_set(
            &self->outcome, ZF_FAILED, "rank %d died of signal %d (%s), so all were ended%s", rank,
            number, strsignal(number),
            number == SIGKILL ? "; if nobody killed it, the system was out of memory" : "");
    bool is_shared = number == SIGPIPE || (number && sigismember(&self->received, number));
    self->fatal_signal = is_shared ? number : 0;
    kill_all(self);
}

static void reap(family *self) {
    int status;
    for (int rank = 0; rank < self->ranks; rank++) {
        if (self->children[rank] <= 0 || waitpid(self->children[rank], &status, WNOHANG) == 0)
            continue;
        self->children[rank] = 0;
        self->living--;
        if (!self->is_killing)
            judge(self, rank, status);
    }
    if (self->usher.mpirun > 0 && waitpid(self->usher.mpirun, &status, WNOHANG) != 0) {
        self->usher.mpirun = 0;
        if (!self->is_killing && self->living > 0 && self->told[0] == NOT_TOLD) {
            zf_usher_explain(&self->usher, &self->outcome);
            kill_all(self);
        }
    }
}

static void supervise(family *self) {
    while (self->living > 0) {
        int number = sigwaitinfo(&self->heard, NULL);
        if (number == SIGCHLD) {
            reap(self);
        } else if (number > 0) {
            sigaddset(&self->received, number);
            signal_all(self, number);
        }
    }
}

static void become_rank(family *self, int rank, pid_t parent) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent)
        raise(SIGKILL);
    pthread_sigmask(SIG_SETMASK, &self->old_mask, NULL);
    zf_usher_seat(&self->usher, rank);
    free(self->children);
}

/* Returns the rank in a child, and -1 in the parent. */
static int fork_ranks(family *self) {
    pid_t parent = getpid();
    fflush(NULL);
    for (int rank = 0; rank < self->ranks && !self->is_killing; rank++) {
        self->told[rank] = NOT_TOLD;
        self->children[rank] = fork();
        if (self->children[rank] == 0) {
            become_rank(self, rank, parent);
            return rank;
        }
        if (self->children[rank] > 0) {
            self->living++;
            continue;
        }
        zf_error_set(&self->outcome, ZF_FAILED, "cannot start rank %d: %s", rank, strerror(errno));
        kill_all(self);
    }
    return -1;
}

static void start_hearing(family *self) {
    signal(SIGCHLD, SIG_DFL); /* if it came ignored, children would leave no status */
    sigemptyset(&self->received);
    sigemptyset(&self->heard);
    sigaddset(&self->heard, SIGCHLD);
    for (int64_t i = 0; i < ZF_COUNT(passed_on); i++)
        sigaddset(&self->heard, passed_on[i]);
    pthread_sigmask(SIG_BLOCK, &self->heard, &self->old_mask);
}

/* The signals stay blocked, so that a late one does not cost the status. */
static void die_as_the_ranks_did(int number) {
    sigset_t fatal;
    sigemptyset(&fatal);
    sigaddset(&fatal, number);
    raise(number);
    pthread_sigmask(SIG_UNBLOCK, &fatal, NULL);
}

bool zf_spawn_ranks(int ranks, _Atomic int **told, zf_error *error) {
    size_t bytes = (size_t)ranks * sizeof **told;
    void *shared = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    *told = NULL;
    if (shared == MAP_FAILED)
        return zf_fail(error, ZF_FAILED, "cannot start %d ranks: %s", ranks, strerror(errno));
    family self = {.ranks = ranks, .children = ZF_NEW(pid_t, ranks), .told = shared};
    start_hearing(&self);
    int rank = zf_usher_open(&self.usher, ranks, &self.outcome) ? fork_ranks(&self) : -1;
    if (rank >= 0) {
        *told = &self.told[rank];
        return true;
    }
    supervise(&self);
    zf_usher_close(&self.usher);
    free(self.children);
    munmap(shared, bytes);
    if (self.fatal_signal)
        die_as_the_ranks_did(self.fatal_signal);
    *error = self.outcome;
    return error->status == ZF_OK;
}

#include "sched/local/supervisor.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/memory.h"
#include "sched/program.h"

enum { CANNOT_RUN = 126, NOT_FOUND = 127 };

static const double touch_seconds = 3600, ask_seconds = 0.1;

static const int PASSED_ON[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

static bool record(zf_ledger *ledger, const zf_ledger_entry *entry, zf_error *error) {
    if (!zf_ledger_lock(ledger, error))
        return false;
    bool written = zf_ledger_write(ledger, entry, error);
    zf_ledger_unlock(ledger);
    return written;
}

/* The child waits at `gate` until the ledger lists it, and exits if its parent dies before that. */
static _Noreturn void become_job(const zf_launch *launch, int input, int gate,
                                 const sigset_t *signals, zf_console *console) {
    char go;
    if (read(gate, &go, 1) != 1)
        _exit(ZF_FAILED);
    if (input >= 0)
        dup2(input, STDIN_FILENO);
    dup2(launch->output, STDOUT_FILENO);
    pthread_sigmask(SIG_SETMASK, signals, NULL);
    execvp(launch->words[0], launch->words);
    int cause = errno;
    zf_console_note(console, "%s: cannot run: %s", launch->words[0], strerror(cause));
    _exit(cause == ENOENT ? NOT_FOUND : CANNOT_RUN);
}

static bool start(zf_ledger *ledger, zf_ledger_entry *entry, const zf_launch *launch, int input,
                  const sigset_t *signals, zf_console *console, zf_error *error) {
    int gate[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, gate) != 0)
        return zf_fail(error, ZF_FAILED, "cannot start the job: %m");
    pid_t job = fork();
    if (job == 0) {
        close(gate[0]);
        close(ledger->file); /* or a lock that the parent dies with would outlive it */
        become_job(launch, input, gate[1], signals, console);
    }
    bool started = job > 0 || zf_fail(error, ZF_FAILED, "cannot start the job: %m");
    if (started) {
        entry->processes[entry->process_count++] = zf_process_of(job);
        started = record(ledger, entry, error);
    }
    if (started)
        send(gate[0], "", 1, MSG_NOSIGNAL);
    close(gate[0]);
    close(gate[1]);
    return started;
}

static bool reap(pid_t job, int *status) {
    bool has_ended = false;
    int how;
    for (pid_t child; (child = waitpid(-1, &how, WNOHANG)) > 0;) {
        if (child == job)
            *status = zf_exit_status(how);
        has_ended |= child == job;
    }
    return has_ended;
}

/* The terminal sends Ctrl-C to the job too, and a second one often means "do not clean up". */
static bool was_typed(const siginfo_t *signal) {
    return signal->si_code == SI_KERNEL && signal->si_signo != SIGHUP;
}

/* Under nohup a hangup still comes here, being blocked, but the job ignores it. */
static bool is_ignored_hangup(int number) {
    struct sigaction action;
    return number == SIGHUP && sigaction(SIGHUP, NULL, &action) == 0 &&
           action.sa_handler == SIG_IGN;
}

/* Says whether a signal for the job came within so long. */
static bool await_signal(zf_supervisor *self, double seconds, siginfo_t *signal) {
    const struct timespec timeout = {(time_t)seconds, (long)(1e9 * fmod(seconds, 1))};
    if (sigtimedwait(&self->awaited, signal, &timeout) < 0 || signal->si_signo == SIGCHLD)
        return false;
    if (!is_ignored_hangup(signal->si_signo))
        self->signal = signal->si_signo;
    return true;
}

bool zf_supervisor_sleep(zf_supervisor *self, double seconds) {
    siginfo_t signal;
    await_signal(self, seconds, &signal);
    return self->signal == 0;
}

static int wait_for_job(zf_supervisor *self, const zf_launch *launch, pid_t job) {
    int status = ZF_FAILED;
    bool asks = launch->should_stop != NULL;
    while (!reap(job, &status)) {
        siginfo_t signal;
        if (await_signal(self, asks ? ask_seconds : touch_seconds, &signal) && !was_typed(&signal))
            kill(job, signal.si_signo);
        if (zf_epoch_seconds() - zf_ledger_changed_seconds(self->ledger) > touch_seconds / 2)
            zf_ledger_touch(self->ledger);
        if (asks && !self->signal && launch->should_stop(launch->context)) {
            kill(job, SIGUSR1);
            asks = false;
        }
    }
    return status;
}

/* Workers whose launcher was killed are still on the GPUs. */
static void record_orphans(zf_ledger *ledger, zf_ledger_entry *entry, zf_console *console) {
    entry->process_count =
        zf_process_children(entry->processes[0], entry->processes, ZF_MOST_PROCESSES);
    zf_error error;
    if (!record(ledger, entry, &error))
        zf_console_note(console, "%s", error.message);
    else if (entry->process_count > 0)
        zf_console_note(console,
                        "the job left process %" PRId64 " running, and holds its GPUs until %s",
                        entry->processes[0].pid,
                        entry->process_count > 1 ? "that and the others end" : "that ends");
}

static void block_signals(zf_supervisor *self) {
    sigemptyset(&self->awaited);
    sigaddset(&self->awaited, SIGCHLD);
    for (int64_t i = 0; i < ZF_COUNT(PASSED_ON); i++)
        sigaddset(&self->awaited, PASSED_ON[i]);
    signal(SIGCHLD, SIG_DFL);
    pthread_sigmask(SIG_BLOCK, &self->awaited, &self->inherited);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    self->has_blocked = true;
}

bool zf_supervise(zf_supervisor *self, const zf_launch *launch, int *status, zf_error *error) {
    int input = launch->input ? zf_text_as_file(launch->input, error) : -1;
    if (launch->input && input < 0)
        return false;
    if (!self->has_blocked)
        block_signals(self);
    bool started =
        start(self->ledger, self->entry, launch, input, &self->inherited, self->console, error);
    if (input >= 0)
        close(input);
    if (!started)
        return false;
    *status = wait_for_job(self, launch, (pid_t)self->entry->processes[0].pid);
    record_orphans(self->ledger, self->entry, self->console);
    return true;
}

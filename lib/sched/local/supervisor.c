#include "sched/local/supervisor.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/memory.h"
#include "sched/program.h"

enum { TOUCH_SECONDS = 3600, CANNOT_RUN = 126, NOT_FOUND = 127 };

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

static int wait_for_job(const zf_ledger *ledger, pid_t job, const sigset_t *awaited) {
    int status = ZF_FAILED;
    while (!reap(job, &status)) {
        siginfo_t signal;
        if (sigtimedwait(awaited, &signal, &(struct timespec){.tv_sec = TOUCH_SECONDS}) < 0)
            zf_ledger_touch(ledger);
        else if (signal.si_signo != SIGCHLD && !was_typed(&signal))
            kill(job, signal.si_signo);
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

bool zf_supervise(zf_ledger *ledger, zf_ledger_entry *entry, const zf_launch *launch,
                  zf_console *console, int *status, zf_error *error) {
    int input = launch->input ? zf_text_as_file(launch->input, error) : -1;
    if (launch->input && input < 0)
        return false;
    sigset_t awaited, inherited;
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGCHLD);
    for (int64_t i = 0; i < ZF_COUNT(PASSED_ON); i++)
        sigaddset(&awaited, PASSED_ON[i]);
    signal(SIGCHLD, SIG_DFL);
    pthread_sigmask(SIG_BLOCK, &awaited, &inherited);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    bool started = start(ledger, entry, launch, input, &inherited, console, error);
    if (input >= 0)
        close(input);
    if (!started)
        return false;
    *status = wait_for_job(ledger, (pid_t)entry->processes[0].pid, &awaited);
    record_orphans(ledger, entry, console);
    return true;
}

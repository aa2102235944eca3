/* Runs a holder's job, and keeps the ledger told which processes it has. */
#ifndef ZF_SCHED_LOCAL_SUPERVISOR_H
#define ZF_SCHED_LOCAL_SUPERVISOR_H

#include "base/console.h"
#include "sched/local/ledger.h"

/* Starts as {ledger, entry, console}. From the first job on, the signals that it passes on stay
 * blocked, so a late one cannot hide the status. */
typedef struct {
    zf_ledger *ledger;
    zf_ledger_entry *entry;
    zf_console *console;
    bool has_blocked;
    sigset_t awaited, inherited;
    int signal; /* the latest that came for the job, or 0 */
} zf_supervisor;

typedef struct {
    char *const *words;
    const char *input; /* its standard input, or NULL for this process's */
    int output;        /* its standard output */

    /* If there is one, it is asked several times a second whether to send the job SIGUSR1. */
    bool (*should_stop)(void *context);
    void *context;
} zf_launch;

/* Passes signals on to the job until it ends, and gives its exit status, or 128 plus the signal
 * that ended it. The job is this process's child: no process that the ledger names is signalled. */
bool zf_supervise(zf_supervisor *self, const zf_launch *launch, int *status, zf_error *error);

/* Sleeps between two jobs, and says whether no signal has come. */
bool zf_supervisor_sleep(zf_supervisor *self, double seconds);

#endif

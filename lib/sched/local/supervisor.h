/* Runs a holder's job, and keeps the ledger told which processes it has. */
#ifndef ZF_SCHED_LOCAL_SUPERVISOR_H
#define ZF_SCHED_LOCAL_SUPERVISOR_H

#include "base/console.h"
#include "sched/local/ledger.h"

typedef struct {
    char *const *words;
    const char *input; /* its standard input, or NULL for this process's */
} zf_launch;

/* Passes signals on to the job until it ends, and gives its exit status, or 128 plus the signal
 * that ended it. Those signals stay blocked afterwards, so a late one cannot hide the status.
 */
bool zf_supervise(zf_ledger *ledger, zf_ledger_entry *entry, const zf_launch *launch,
                  zf_console *console, int *status, zf_error *error);

#endif

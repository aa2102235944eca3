/* Whose turn it is on one machine. Jobs are served in order of arrival, and a later one overtakes
 * only on what no earlier one could use, so a large job is never starved by small ones. */
#ifndef ZF_SCHED_LOCAL_QUEUE_H
#define ZF_SCHED_LOCAL_QUEUE_H

#include "base/console.h"
#include "sched/local/ledger.h"

typedef struct {
    int64_t claim; /* which of the entry's claims can be met now, or -1 */
    zf_set gpus;
    int64_t ahead; /* waiters */
} zf_ledger_turn;

/* The turn of the waiter `own`, among `entries`, which are in order of ticket and may include it.
 * A waiter that is suspended keeps its place and holds nobody up. */
zf_ledger_turn zf_ledger_turn_of(const zf_ledger_entry *entries, int64_t count,
                                 const zf_ledger_entry *own, int64_t host_bytes);

/* Joins the queue with the name and the claims of `entry`, and returns when that has become a
 * holder, with the index of the claim that was met. The machine has `host_bytes` in all. */
bool zf_ledger_wait(zf_ledger *ledger, zf_ledger_entry *entry, int64_t host_bytes,
                    zf_console *console, int64_t *claim, zf_error *error);

#endif

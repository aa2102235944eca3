/* One process's part in a machine's queue. Each makes the whole decision for itself, from the
 * ledger, and carries out only its own share of it. What it may run comes from its own memory: the
 * file is asked only what the others hold and want. */
#ifndef ZF_SCHED_LOCAL_QUEUE_H
#define ZF_SCHED_LOCAL_QUEUE_H

#include "base/console.h"
#include "sched/local/ledger.h"

/* Starts as {ledger, entry, machine}, where the entry has a name and claims. */
typedef struct {
    zf_ledger *ledger;
    zf_ledger_entry *entry;
    const zf_cluster *machine; /* of one node */
    bool has_news;             /* the entry has changed, and the next look writes it */
    int64_t ahead;             /* waiters, at the last look */
    double looked_seconds;
} zf_queue_member;

/* Decides, and joins the queue at the first call. A waiter whose turn it is becomes a holder.
 * `should_stop` says whether a holder is to give up its GPUs. */
bool zf_queue_look(zf_queue_member *self, bool *should_stop, zf_error *error);

/* Whether the decision may have changed since the last look. This costs next to nothing, and is to
 * be asked after each pause. */
bool zf_queue_is_worth_a_look(const zf_queue_member *self);
double zf_queue_pause_seconds(const zf_queue_member *self);

/* Looks until the entry is a holder's. */
bool zf_queue_wait(zf_queue_member *self, zf_console *console, zf_error *error);

typedef struct {
    double start_seconds, end_seconds; /* from now; INFINITY if unknown */
    int64_t claim;                     /* that it starts on */
} zf_forecast;

/* What the scheduler would do if every estimate were right and nobody else came: one forecast for
 * each of the ledger's entries. The caller frees them. */
zf_forecast *zf_queue_forecast(const zf_ledger *ledger, int64_t host_bytes);

#endif

/* The file in which all users of a machine record the GPUs that they hold or wait for.
 * zf-plan-run(1) gives its format. Nobody cleans up after anyone: an entry counts for as long as
 * the kernel says that its lock is held or its job runs. */
#ifndef ZF_SCHED_LOCAL_LEDGER_H
#define ZF_SCHED_LOCAL_LEDGER_H

#include <signal.h>

#include "sched/local/entry.h"

typedef struct {
    zf_ledger_entry *items;
    int64_t count, capacity;
} zf_ledger_entries;

typedef struct {
    const char *path;
    int file;     /* -1 for a reader of a ledger that does not exist */
    int job_lock; /* locks this process's line, and its job inherits it; or -1 */
    bool writes;
    int64_t own_line, free_line;
    sigset_t unlocked_signals;

    /* As of the latest zf_ledger_lock, and without this process's own. */
    zf_ledger_entries entries; /* those that count, by ticket */
    zf_ledger_entries ended;   /* those that the file still has; only until this process joins */
} zf_ledger;

/* `named` if it is not NULL, or else $ZF_LEDGER, or else the machine's usual ledger. */
const char *zf_ledger_path(const char *named);

/* A writer creates the file, for all users. It is to be closed after a failure too. */
bool zf_ledger_open(zf_ledger *ledger, const char *path, bool writes, zf_error *error);
void zf_ledger_close(zf_ledger *ledger);

/* Locks the whole ledger and reads its entries. After a failure it is not locked. */
bool zf_ledger_lock(zf_ledger *ledger, zf_error *error);
void zf_ledger_unlock(zf_ledger *ledger);

/* Those of the entries that were last read. */
zf_set zf_held_gpus(const zf_ledger *ledger);

/* Whether zf_ledger_lock would have to wait. */
bool zf_ledger_is_busy(const zf_ledger *ledger);

/* When a job last joined, changed or left, in seconds of the epoch. One that is killed does not
 * count. */
double zf_ledger_changed_seconds(const zf_ledger *ledger);

/* Writes this process's one entry, while the ledger is locked. */
bool zf_ledger_write(zf_ledger *ledger, const zf_ledger_entry *entry, zf_error *error);

/* Updates the file's times, so that systemd-tmpfiles and the like leave it alone. */
void zf_ledger_touch(const zf_ledger *ledger);

#endif

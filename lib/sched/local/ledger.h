/* The file in which all users of a machine record the GPUs that they hold or wait for.
 * zf-plan-run(1) gives its format. Nobody cleans up after anyone: an entry counts for as long as
 * the kernel says that its lock is held or its job runs. */
#ifndef ZF_SCHED_LOCAL_LEDGER_H
#define ZF_SCHED_LOCAL_LEDGER_H

#include <signal.h>

#include "sched/local/entry.h"

typedef struct {
    const char *path;
    int file;     /* -1 for a reader of a ledger that does not exist */
    int lifeline; /* holds the lock on this process's line, and is inherited by its job; or -1 */
    bool writes;
    int64_t own_line, free_line;
    sigset_t unlocked_signals;

    zf_entry *entries; /* those that count, by ticket, as of the latest zf_ledger_lock */
    int64_t entry_count, entry_capacity;
} zf_ledger;

/* `named` if it is not NULL, or else $ZF_LEDGER, or else the machine's usual ledger. */
const char *zf_ledger_path(const char *named);

/* A writer creates the file, for all users. It is to be closed after a failure too. */
bool zf_ledger_open(zf_ledger *ledger, const char *path, bool writes, zf_error *error);
void zf_ledger_close(zf_ledger *ledger);

/* Shuts out other writers, and reads the entries. After a failure it is not locked. */
bool zf_ledger_lock(zf_ledger *ledger, zf_error *error);
void zf_ledger_unlock(zf_ledger *ledger);

/* Writes this process's one entry, while the ledger is locked. */
bool zf_ledger_write(zf_ledger *ledger, const zf_entry *entry, zf_error *error);

/* Tells the cleaners of temporary folders that the file is in use. */
void zf_ledger_touch(const zf_ledger *ledger);

#endif

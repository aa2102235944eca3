/* The file in which all users of a machine record the GPUs that they hold or wait for.
 * zf-plan-run(1) gives its format. Nobody cleans up after anyone: an entry counts for as long as
 * the kernel says that its lock is held or its job runs. */
#ifndef ZF_SCHED_LOCAL_LEDGER_H
#define ZF_SCHED_LOCAL_LEDGER_H

#include <jansson.h>
#include <signal.h>

#include "plan/cluster.h"
#include "sched/label.h"
#include "sched/local/process.h"

typedef struct {
    int64_t gpus; /* how many of `among`; 0 for the CPU device */
    zf_set among;
    int64_t host_bytes;
} zf_ledger_claim;

/* With these limits an entry always fits its line of the ledger. */
enum { ZF_MOST_CLAIMS = 8, ZF_MOST_PROCESSES = 16 };

typedef struct {
    int64_t ticket; /* its number in the order of arrival */
    zf_label name;
    int64_t uid;
    int64_t since_seconds; /* of the epoch: when it began to wait, or to hold */
    zf_boot_id boot;
    zf_process owner; /* the zf-plan that wrote the entry */

    /* A claim is one acceptable set of resources. A waiter lists several, best first, and gets any
     * one. A holder has exactly one, whose `among` is the GPUs that it holds. */
    bool holds;
    zf_ledger_claim claims[ZF_MOST_CLAIMS];
    int64_t claim_count;

    zf_process processes[ZF_MOST_PROCESSES]; /* of the job */
    int64_t process_count;
} zf_ledger_entry;

json_t *zf_ledger_entry_describe(const zf_ledger_entry *entry);

/* "0,2", as CUDA_VISIBLE_DEVICES takes it. */
typedef struct {
    char text[3 * ZF_SET_SIZE];
} zf_shown_set;

zf_shown_set zf_show_set(zf_set set);

typedef struct {
    const char *path;
    int file;     /* -1 for a reader of a ledger that does not exist */
    int job_lock; /* locks this process's line, and its job inherits it; or -1 */
    bool writes;
    int64_t own_line, free_line;
    sigset_t unlocked_signals;

    zf_ledger_entry *entries; /* those that count, by ticket, as of the latest zf_ledger_lock */
    int64_t entry_count, entry_capacity;
} zf_ledger;

/* `named` if it is not NULL, or else $ZF_LEDGER, or else the machine's usual ledger. */
const char *zf_ledger_path(const char *named);

/* A writer creates the file, for all users. It is to be closed after a failure too. */
bool zf_ledger_open(zf_ledger *ledger, const char *path, bool writes, zf_error *error);
void zf_ledger_close(zf_ledger *ledger);

/* Locks the whole ledger and reads its entries. After a failure it is not locked. */
bool zf_ledger_lock(zf_ledger *ledger, zf_error *error);
void zf_ledger_unlock(zf_ledger *ledger);

/* Writes this process's one entry, while the ledger is locked. */
bool zf_ledger_write(zf_ledger *ledger, const zf_ledger_entry *entry, zf_error *error);

/* Updates the file's times, so that systemd-tmpfiles and the like leave it alone. */
void zf_ledger_touch(const zf_ledger *ledger);

#endif

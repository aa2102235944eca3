/* One job in a machine's ledger: what it waits for, or what it holds. */
#ifndef ZF_SCHED_LOCAL_ENTRY_H
#define ZF_SCHED_LOCAL_ENTRY_H

#include <jansson.h>

#include "plan/cluster.h"
#include "sched/label.h"
#include "sched/local/process.h"

typedef struct {
    int64_t gpus; /* how many; 0 claims the CPU device */
    zf_set among;
    int64_t host_bytes;
} zf_ledger_claim;

/* With these limits an entry always fits its line of the ledger. */
enum { ZF_MOST_CLAIMS = 8, ZF_MOST_PROCESSES = 16 };

typedef struct {
    int64_t ticket; /* a lower one came earlier */
    zf_label name;
    int64_t uid;
    int64_t since_seconds; /* of the epoch: when it began to wait, or to hold */
    zf_boot_id boot;
    zf_process owner; /* the zf-plan that wrote the entry */

    /* A waiter would take any one claim, preferably the first. A holder has one, and all of the
     * GPUs that it is among. */
    bool holds;
    zf_ledger_claim claims[ZF_MOST_CLAIMS];
    int64_t claim_count;

    zf_process processes[ZF_MOST_PROCESSES]; /* of the job */
    int64_t process_count;
} zf_entry;

json_t *zf_entry_describe(const zf_entry *entry);

/* Says whether `value` is an entry. Anyone may have written it. */
bool zf_entry_read(const json_t *value, zf_entry *entry);

/* "0,2", as CUDA_VISIBLE_DEVICES takes it. */
typedef struct {
    char text[3 * ZF_SET_SIZE];
} zf_shown_set;

zf_shown_set zf_show_set(zf_set set);

#endif

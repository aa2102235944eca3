/* One job's line of the ledger. zf-plan-run(1) gives its format. */
#ifndef ZF_SCHED_LOCAL_ENTRY_H
#define ZF_SCHED_LOCAL_ENTRY_H

#include <jansson.h>

#include "sched/label.h"
#include "sched/local/claims.h"
#include "sched/local/process.h"

/* With this limit and ZF_MOST_CLAIMS, an entry always fits its line. */
enum { ZF_MOST_PROCESSES = 16 };

/* Each whole number of an entry is below this. */
#define ZF_LEDGER_COUNT_LIMIT ((int64_t)1 << 50)

typedef struct {
    int64_t ticket; /* its number in the order of arrival */
    zf_label name;
    int64_t uid;
    int64_t since_seconds; /* of the epoch: when it began to wait, or to hold */
    zf_boot_id boot;
    zf_process owner;  /* the zf-plan that wrote the entry */
    bool is_version_1; /* that one has no estimates, and serves jobs by ticket */
    zf_local_job job;  /* on the epoch's clock */

    zf_process processes[ZF_MOST_PROCESSES]; /* of the job */
    int64_t process_count;
} zf_ledger_entry;

/* Its numbers are rounded, and its claims lose their modes. */
json_t *zf_ledger_entry_describe(const zf_ledger_entry *entry);

/* Says whether `value` is an entry, of either version. Anyone may have written it. */
bool zf_ledger_entry_parse(const json_t *value, zf_ledger_entry *entry);

/* "0,2", as CUDA_VISIBLE_DEVICES takes it. */
typedef struct {
    char text[3 * ZF_SET_SIZE];
} zf_shown_set;

zf_shown_set zf_show_set(zf_set set);

#endif

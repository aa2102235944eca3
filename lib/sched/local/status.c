#include "sched/local/status.h"

#include <inttypes.h>
#include <pwd.h>
#include <time.h>

#include "base/integers.h"
#include "base/json.h"
#include "base/page.h"
#include "base/units.h"

static zf_label user_of(const zf_entry *entry) {
    const struct passwd *user = getpwuid((uid_t)entry->uid);
    char number[32];
    snprintf(number, sizeof number, "%" PRId64, entry->uid);
    return zf_label_of(user ? user->pw_name : number);
}

static int64_t elapsed_seconds(const zf_entry *entry) {
    return zf_max(0, time(NULL) - entry->since_seconds);
}

/* The job's own process, once its zf-plan is gone. */
static int64_t pid_of(const zf_entry *entry) {
    for (int64_t i = 0; i < entry->process_count && !zf_process_runs(entry->owner); i++)
        if (zf_process_runs(entry->processes[i]))
            return entry->processes[i].pid;
    return entry->owner.pid;
}

static const char *state_of(const zf_entry *entry) {
    if (zf_process_is_suspended(entry->owner))
        return "suspended";
    if (!entry->holds)
        return "waiting";
    return zf_process_runs(entry->owner) ? "running" : "orphaned";
}

static const char *gpu_state(const zf_here *here, int64_t gpu) {
    for (int64_t i = 0; i < here->ledger.entry_count; i++) {
        const zf_entry *entry = &here->ledger.entries[i];
        if (entry->holds && entry->claims[0].among & zf_set_of(gpu))
            return "held";
    }
    return here->foreign & zf_set_of(gpu) ? "foreign" : "free";
}

/* NULL for a GPU that this machine lacks, or hides from this process. */
static const char *gpu_name(const zf_cluster *cluster, int64_t gpu) {
    for (const zf_gpu_pool *pool = cluster->pools; pool < cluster->pools + cluster->pool_count;
         pool++)
        if (pool->gpus & zf_set_of(gpu))
            return zf_type_name(&cluster->types[pool->type]);
    return NULL;
}

static json_t *describe_entry(const zf_entry *entry) {
    json_t *stored = zf_entry_describe(entry);
    json_t *described =
        json_pack("{s:I, s:s, s:s, s:I, s:s, s:I}", "ticket", (json_int_t)entry->ticket, "name",
                  entry->name.text, "user", user_of(entry).text, "pid", (json_int_t)pid_of(entry),
                  "state", state_of(entry), "elapsed_seconds", (json_int_t)elapsed_seconds(entry));
    if (entry->holds)
        json_object_update_new(
            described, json_pack("{s:o, s:I}", "gpus", zf_set_describe(entry->claims[0].among),
                                 "host_bytes", (json_int_t)entry->claims[0].host_bytes));
    else
        json_object_set(described, "claims", json_object_get(stored, "claims"));
    json_decref(stored);
    return described;
}

json_t *zf_status_describe(const zf_here *here) {
    json_t *gpus = json_array(), *holders = json_array(), *queue = json_array();
    for (int64_t i = 0; i < ZF_SET_SIZE; i++)
        if (gpu_name(&here->cluster, i))
            json_array_append_new(gpus, json_pack("{s:I, s:s, s:s}", "index", (json_int_t)i, "gpu",
                                                  gpu_name(&here->cluster, i), "state",
                                                  gpu_state(here, i)));
    for (int64_t i = 0; i < here->ledger.entry_count; i++)
        json_array_append_new(here->ledger.entries[i].holds ? holders : queue,
                              describe_entry(&here->ledger.entries[i]));
    json_t *document = zf_document_new("status");
    json_object_update_new(document, json_pack("{s:o?, s:o?, s:o, s:o, s:o}", "node",
                                               json_string(here->cluster.nodes[0].name), "ledger",
                                               json_string(here->ledger.path), "gpus", gpus,
                                               "holders", holders, "queue", queue));
    return document;
}

#define ROW                                                                                        \
    "%-10s" ZF_COLUMN "%-11s" ZF_MINOR_COLUMN "%-11s" ZF_COLUMN "%8s" ZF_MINOR_COLUMN              \
    "%9s" ZF_REMARK "  %s\n"

static void print_entry(FILE *stream, const zf_entry *entry) {
    const zf_ledger_claim *claim = &entry->claims[0];
    zf_shown_set gpus = claim->gpus ? zf_show_set(claim->among) : (zf_shown_set){"cpu"};
    if (!entry->holds && claim->gpus)
        snprintf(gpus.text, sizeof gpus.text, "wants %" PRId64, claim->gpus);
    char pid[32];
    snprintf(pid, sizeof pid, "%" PRId64, pid_of(entry));
    fprintf(stream, ROW, state_of(entry), gpus.text, user_of(entry).text, pid,
            zf_show_seconds((double)zf_max(1, elapsed_seconds(entry))).text, entry->name.text);
}

void zf_status_print(FILE *stream, const zf_here *here) {
    const zf_ledger *ledger = &here->ledger;
    for (int64_t i = 0; i < ZF_SET_SIZE; i++)
        if (gpu_name(&here->cluster, i))
            fprintf(stream, "GPU %-2" PRId64 "  %-7s  %s\n", i, gpu_state(here, i),
                    gpu_name(&here->cluster, i));
    if (here->cluster.pool_count > 0)
        fputc('\n', stream);
    if (ledger->entry_count == 0) {
        fputs("No job runs or waits.\n", stream);
        return;
    }
    fprintf(stream, ROW, "state", "gpus", "user", "pid", "for", "name");
    for (int holds = 1; holds >= 0; holds--)
        for (int64_t i = 0; i < ledger->entry_count; i++)
            if (ledger->entries[i].holds == holds)
                print_entry(stream, &ledger->entries[i]);
}

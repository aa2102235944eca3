#include "sched/local/status.h"

#include <inttypes.h>
#include <math.h>
#include <pwd.h>
#include <stdlib.h>
#include <time.h>

#include "base/page.h"
#include "base/units.h"
#include "sched/local/queue.h"

static zf_label user_of(const zf_ledger_entry *entry) {
    const struct passwd *user = getpwuid((uid_t)entry->uid);
    char number[32];
    snprintf(number, sizeof number, "%" PRId64, entry->uid);
    return zf_label_of(user ? user->pw_name : number);
}

static int64_t elapsed_seconds(const zf_ledger_entry *entry) {
    return zf_max(0, time(NULL) - entry->since_seconds);
}

/* The job's own process, once its zf-plan is gone. */
static int64_t pid_of(const zf_ledger_entry *entry) {
    for (int64_t i = 0; i < entry->process_count && !zf_process_runs(entry->owner); i++)
        if (zf_process_runs(entry->processes[i]))
            return entry->processes[i].pid;
    return entry->owner.pid;
}

static const char *state_of(const zf_ledger_entry *entry) {
    if (zf_process_is_suspended(entry->owner))
        return "suspended";
    if (!entry->job.held.slots)
        return "waiting";
    return zf_process_runs(entry->owner) ? "running" : "orphaned";
}

static const char *gpu_state(const zf_local_node *local, int64_t gpu) {
    if (zf_held_gpus(&local->ledger) & zf_set_of(gpu))
        return "held";
    return local->foreign & zf_set_of(gpu) ? "foreign" : "free";
}

/* NULL for a GPU that this machine lacks, or hides from this process. */
static const char *gpu_name(const zf_cluster *cluster, int64_t gpu) {
    for (const zf_gpu_pool *pool = cluster->pools; pool < cluster->pools + cluster->pool_count;
         pool++)
        if (pool->gpus & zf_set_of(gpu))
            return zf_type_name(&cluster->types[pool->type]);
    return NULL;
}

static zf_forecast *forecast(const zf_local_node *local) {
    return zf_queue_forecast(&local->ledger, local->cluster.nodes[0].host_bytes);
}

static json_t *describe_entry(const zf_ledger_entry *entry, zf_forecast expected) {
    const zf_local_job *job = &entry->job;
    json_t *stored = zf_ledger_entry_describe(entry);
    json_t *described =
        json_pack("{s:I, s:s, s:s, s:I, s:s, s:I}", "ticket", (json_int_t)entry->ticket, "name",
                  entry->name.text, "user", user_of(entry).text, "pid", (json_int_t)pid_of(entry),
                  "state", state_of(entry), "elapsed_seconds", (json_int_t)elapsed_seconds(entry));
    zf_set_members(described, "{s:o, s:o, s:b}", "start_seconds",
                   zf_json_number(ceil(expected.start_seconds)), "end_seconds",
                   zf_json_number(ceil(expected.end_seconds)), "elastic", job->is_elastic);
    if (job->held.slots)
        zf_set_members(described, "{s:o, s:I}", "gpus", zf_set_describe(zf_gpus_of(job)),
                       "host_bytes", (json_int_t)job->claims[job->held.claim].host_bytes);
    else
        json_object_set(described, "claims", json_object_get(stored, "claims"));
    json_decref(stored);
    return described;
}

json_t *zf_status_describe(const zf_local_node *local) {
    json_t *gpus = json_array(), *holders = json_array(), *queue = json_array();
    for (int64_t i = 0; i < ZF_SET_SIZE; i++)
        if (gpu_name(&local->cluster, i))
            zf_add_item(gpus, "{s:I, s:s, s:s}", "index", (json_int_t)i, "gpu",
                        gpu_name(&local->cluster, i), "state", gpu_state(local, i));
    zf_forecast *expected = forecast(local);
    for (int64_t i = 0; i < local->ledger.entries.count; i++) {
        const zf_ledger_entry *entry = &local->ledger.entries.items[i];
        json_array_append_new(entry->job.held.slots ? holders : queue,
                              describe_entry(entry, expected[i]));
    }
    free(expected);
    json_t *document = zf_document_new("status");
    zf_set_members(document, "{s:o?, s:o?, s:o, s:o, s:o}", "node",
                   json_string(local->cluster.nodes[0].name), "ledger",
                   json_string(local->ledger.path), "gpus", gpus, "holders", holders, "queue",
                   queue);
    return document;
}

#define ROW                                                                                        \
    "%-10s" ZF_COLUMN "%-9s" ZF_MINOR_COLUMN "%-9s" ZF_COLUMN "%8s" ZF_MINOR_COLUMN                \
    "%9s" ZF_COLUMN "%10s" ZF_COLUMN "%10s" ZF_REMARK "  %s\n"

static zf_shown show_forecast(double seconds) {
    return isfinite(seconds) ? zf_show_seconds(fmax(1, ceil(seconds))) : (zf_shown){"?"};
}

static void print_entry(FILE *stream, const zf_ledger_entry *entry, zf_forecast expected) {
    const zf_local_job *job = &entry->job;
    int64_t count = job->claims[expected.claim].gpus;
    zf_shown_set gpus = count ? zf_show_set(job->held.slots) : (zf_shown_set){"cpu"};
    if (!job->held.slots && count)
        snprintf(gpus.text, sizeof gpus.text, "wants %" PRId64, count);
    char pid[32];
    snprintf(pid, sizeof pid, "%" PRId64, pid_of(entry));
    fprintf(stream, ROW, state_of(entry), gpus.text, user_of(entry).text, pid,
            zf_show_seconds((double)zf_max(1, elapsed_seconds(entry))).text,
            job->held.slots ? "" : show_forecast(expected.start_seconds).text,
            show_forecast(expected.end_seconds).text, entry->name.text);
}

void zf_status_print(FILE *stream, const zf_local_node *local) {
    const zf_ledger_entries *entries = &local->ledger.entries;
    for (int64_t i = 0; i < ZF_SET_SIZE; i++)
        if (gpu_name(&local->cluster, i))
            fprintf(stream, "GPU %-2" PRId64 "  %-7s  %s\n", i, gpu_state(local, i),
                    gpu_name(&local->cluster, i));
    if (local->cluster.pool_count > 0)
        fputc('\n', stream);
    if (entries->count == 0) {
        fputs("No job runs or waits.\n", stream);
        return;
    }
    zf_forecast *expected = forecast(local);
    fprintf(stream, ROW, "state", "gpus", "user", "pid", "for", "starts in", "ends in", "name");
    for (int holds = 1; holds >= 0; holds--)
        for (int64_t i = 0; i < entries->count; i++)
            if ((entries->items[i].job.held.slots != 0) == holds)
                print_entry(stream, &entries->items[i], expected[i]);
    free(expected);
}

#include "sched/local/node.h"

#include <inttypes.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/integers.h"
#include "base/memory.h"
#include "base/page.h"
#include "base/units.h"
#include "machine/nvml.h"

static int64_t find_node(const zf_cluster *cluster, const char *name) {
    for (int64_t i = 0; i < cluster->node_count; i++)
        if (strcmp(cluster->nodes[i].name, name) == 0)
            return i;
    return -1;
}

static int64_t find_this_node(const zf_cluster *cluster, const char *named, zf_error *error) {
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    int64_t node = find_node(cluster, named ? named : host);
    host[strcspn(host, ".")] = '\0';
    if (node < 0 && !named)
        node = cluster->node_count == 1 ? 0 : find_node(cluster, host);
    if (node < 0)
        zf_refuse(error, "no node is named \"%s\"; say which this machine is, as in --node %s",
                  named ? named : host, cluster->node_count ? cluster->nodes[0].name : "NAME");
    return node;
}

static bool read_node(zf_local_node *local, const char *path, const char *named,
                      const zf_catalog *catalog, zf_error *error) {
    zf_cluster whole;
    if (!zf_cluster_read(path, catalog, ZF_CARDS_ONLY, &whole, error))
        return false;
    int64_t index = find_this_node(&whole, named, error);
    bool read = index >= 0;
    if (read) {
        const zf_cluster_node *node = &whole.nodes[index];
        zf_cluster_add_node(&local->cluster, node->name, node->host_bytes, node->cores);
        local->foreign = node->gpus & ~node->free_gpus;
    }
    for (const zf_gpu_pool *pool = whole.pools; read && pool < whole.pools + whole.pool_count;
         pool++)
        read = pool->node != index ||
               zf_cluster_add_gpus(&local->cluster, &whole.types[pool->type], pool->gpus, error);
    zf_cluster_free(&whole);
    return read || zf_fail_in(error, "%s", path);
}

static void note_use(zf_local_node *local, const zf_machine_gpu *gpus, int64_t count) {
    local->foreign = 0;
    for (const zf_machine_gpu *gpu = gpus; gpu < gpus + count; gpu++) {
        local->foreign |= zf_gpu_is_in_use(gpu) ? zf_set_of(gpu->index) : 0;
        local->left_bytes[gpu->index] = gpu->free_bytes;
    }
}

static bool detect(zf_local_node *local, const zf_catalog *catalog, zf_console *console,
                   zf_error *error) {
    zf_machine *machine = local->machine = ZF_NEW(zf_machine, 1);
    if (!zf_machine_detect(machine, console, error))
        return false;
    note_use(local, machine->gpus, machine->gpu_count);
    return zf_machine_cluster(machine, catalog, ZF_WHOLE_CARDS, &local->cluster, error);
}

static bool read_holders(zf_local_node *local, zf_error *error) {
    if (!zf_ledger_lock(&local->ledger, error))
        return false;
    zf_ledger_unlock(&local->ledger);
    for (int64_t i = 0; local->machine && i < local->ledger.entry_count; i++)
        if (local->ledger.entries[i].holds)
            local->foreign &= ~local->ledger.entries[i].claims[0].among;
    return true;
}

/* The holders' host memory is not available now, but will be to a job that waits: add it back. */
static void count_held_memory(zf_local_node *local) {
    zf_cluster_node *node = &local->cluster.nodes[0];
    for (int64_t i = 0; i < local->ledger.entry_count; i++) {
        const zf_ledger_entry *entry = &local->ledger.entries[i];
        if (entry->holds)
            node->host_bytes = zf_add(node->host_bytes, entry->claims[0].host_bytes);
    }
    node->host_bytes = zf_min(node->host_bytes, sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
    node->free_host_bytes = node->host_bytes;
}

bool zf_local_node_open(zf_local_node *local, zf_local_sources names, const zf_catalog *catalog,
                        bool writes, zf_console *console, zf_error *error) {
    *local = (zf_local_node){.ledger = {.file = -1, .job_lock = -1}};
    const char *file = names.cluster_path, *node = names.node;
    if (node && !file)
        return zf_refuse(error, "--node names a node of --cluster FILE; give both");
    if (!(file ? read_node(local, file, node, catalog, error)
               : detect(local, catalog, console, error)) ||
        !zf_ledger_open(&local->ledger, zf_ledger_path(names.ledger_path), writes, error) ||
        !read_holders(local, error))
        return false;
    if (local->machine)
        count_held_memory(local);
    return true;
}

bool zf_local_node_refresh(zf_local_node *local, zf_error *error) {
    zf_machine_gpu gpus[ZF_MOST_CARDS];
    note_use(local, gpus, zf_nvml_list(gpus, NULL));
    return read_holders(local, error);
}

void zf_local_node_close(zf_local_node *local) {
    if (local->ledger.path)
        zf_ledger_close(&local->ledger);
    zf_cluster_free(&local->cluster);
    free(local->machine);
}

void zf_set_visible_gpus(const zf_local_node *local, zf_set gpus) {
    const zf_machine *machine = local->machine;
    char *list = zf_copy_text(machine ? "" : zf_show_set(gpus).text);
    for (int64_t i = 0; machine && i < machine->gpu_count; i++) {
        if (!(gpus & zf_set_of(machine->gpus[i].index)))
            continue;
        /* A number means another card under another CUDA_DEVICE_ORDER; a UUID never does. */
        zf_append(&list, ",", "%s", machine->gpus[i].uuid);
    }
    if (!machine)
        setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID", true);
    setenv("CUDA_VISIBLE_DEVICES", list, true);
    free(list);
}

/* zf-plan status: who holds the GPUs, and who waits for them */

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
    if (!entry->holds)
        return "waiting";
    return zf_process_runs(entry->owner) ? "running" : "orphaned";
}

static const char *gpu_state(const zf_local_node *local, int64_t gpu) {
    for (int64_t i = 0; i < local->ledger.entry_count; i++) {
        const zf_ledger_entry *entry = &local->ledger.entries[i];
        if (entry->holds && entry->claims[0].among & zf_set_of(gpu))
            return "held";
    }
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

static json_t *describe_entry(const zf_ledger_entry *entry) {
    json_t *stored = zf_ledger_entry_describe(entry);
    json_t *described =
        json_pack("{s:I, s:s, s:s, s:I, s:s, s:I}", "ticket", (json_int_t)entry->ticket, "name",
                  entry->name.text, "user", user_of(entry).text, "pid", (json_int_t)pid_of(entry),
                  "state", state_of(entry), "elapsed_seconds", (json_int_t)elapsed_seconds(entry));
    if (entry->holds)
        zf_set_members(described, "{s:o, s:I}", "gpus", zf_set_describe(entry->claims[0].among),
                       "host_bytes", (json_int_t)entry->claims[0].host_bytes);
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
    for (int64_t i = 0; i < local->ledger.entry_count; i++)
        json_array_append_new(local->ledger.entries[i].holds ? holders : queue,
                              describe_entry(&local->ledger.entries[i]));
    json_t *document = zf_document_new("status");
    zf_set_members(document, "{s:o?, s:o?, s:o, s:o, s:o}", "node",
                   json_string(local->cluster.nodes[0].name), "ledger",
                   json_string(local->ledger.path), "gpus", gpus, "holders", holders, "queue",
                   queue);
    return document;
}

#define ROW                                                                                        \
    "%-10s" ZF_COLUMN "%-11s" ZF_MINOR_COLUMN "%-11s" ZF_COLUMN "%8s" ZF_MINOR_COLUMN              \
    "%9s" ZF_REMARK "  %s\n"

static void print_entry(FILE *stream, const zf_ledger_entry *entry) {
    const zf_ledger_claim *claim = &entry->claims[0];
    zf_shown_set gpus = claim->gpus ? zf_show_set(claim->among) : (zf_shown_set){"cpu"};
    if (!entry->holds && claim->gpus)
        snprintf(gpus.text, sizeof gpus.text, "wants %" PRId64, claim->gpus);
    char pid[32];
    snprintf(pid, sizeof pid, "%" PRId64, pid_of(entry));
    fprintf(stream, ROW, state_of(entry), gpus.text, user_of(entry).text, pid,
            zf_show_seconds((double)zf_max(1, elapsed_seconds(entry))).text, entry->name.text);
}

void zf_status_print(FILE *stream, const zf_local_node *local) {
    const zf_ledger *ledger = &local->ledger;
    for (int64_t i = 0; i < ZF_SET_SIZE; i++)
        if (gpu_name(&local->cluster, i))
            fprintf(stream, "GPU %-2" PRId64 "  %-7s  %s\n", i, gpu_state(local, i),
                    gpu_name(&local->cluster, i));
    if (local->cluster.pool_count > 0)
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

#include "sched/local/node.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/integers.h"
#include "base/memory.h"
#include "base/text.h"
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
    if (local->machine)
        local->foreign &= ~zf_held_gpus(&local->ledger);
    return true;
}

/* The holders' host memory is not available now, but will be to a job that waits: add it back. */
static void count_held_memory(zf_local_node *local) {
    zf_cluster_node *node = &local->cluster.nodes[0];
    for (int64_t i = 0; i < local->ledger.entries.count; i++) {
        const zf_local_job *job = &local->ledger.entries.items[i].job;
        if (job->held.slots)
            node->host_bytes = zf_add(node->host_bytes, job->claims[job->held.claim].host_bytes);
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

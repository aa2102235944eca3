#include "sched/local/here.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/integers.h"
#include "base/memory.h"
#include "base/text.h"
#include "machine/nvml.h"
#include "plan/cluster.h"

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
        zf_error_set(error, ZF_BAD_INPUT,
                     "no node is named \"%s\"; say which this machine is, as in --node %s",
                     named ? named : host, cluster->node_count ? cluster->nodes[0].name : "NAME");
    return node;
}

static bool read_node(zf_here *here, const char *path, const char *named, const zf_catalog *catalog,
                      zf_error *error) {
    zf_cluster whole;
    if (!zf_cluster_read(path, catalog, ZF_CARDS_ONLY, &whole, error))
        return false;
    int64_t index = find_this_node(&whole, named, error);
    bool read = index >= 0;
    if (read) {
        const zf_cluster_node *node = &whole.nodes[index];
        zf_cluster_add_node(&here->cluster, node->name, node->host_bytes, node->cores);
        here->foreign = node->gpus & ~node->free_gpus;
    }
    for (const zf_gpu_pool *pool = whole.pools; read && pool < whole.pools + whole.pool_count;
         pool++)
        read = pool->node != index ||
               zf_cluster_add_gpus(&here->cluster, &whole.types[pool->type], pool->gpus, error);
    zf_cluster_free(&whole);
    return read || zf_fail_in(error, "%s", path);
}

static void note_use(zf_here *here, const zf_machine_gpu *gpus, int64_t count) {
    here->foreign = 0;
    for (const zf_machine_gpu *gpu = gpus; gpu < gpus + count; gpu++) {
        here->foreign |= zf_gpu_is_in_use(gpu) ? zf_set_of(gpu->index) : 0;
        here->left_bytes[gpu->index] = gpu->free_bytes;
    }
}

static bool detect(zf_here *here, const zf_catalog *catalog, zf_console *console, zf_error *error) {
    zf_machine *machine = here->machine = ZF_NEW(zf_machine, 1);
    if (!zf_machine_detect(machine, console, error))
        return false;
    note_use(here, machine->gpus, machine->gpu_count);
    return zf_machine_cluster(machine, catalog, ZF_WHOLE_CARDS, &here->cluster, error);
}

static bool read_holders(zf_here *here, zf_error *error) {
    if (!zf_ledger_lock(&here->ledger, error))
        return false;
    zf_ledger_unlock(&here->ledger);
    for (int64_t i = 0; here->machine && i < here->ledger.entry_count; i++)
        if (here->ledger.entries[i].holds)
            here->foreign &= ~here->ledger.entries[i].claims[0].among;
    return true;
}

/* What the ledger's holders have is in use now, and comes back to a job that waits. */
static void count_held_memory(zf_here *here) {
    zf_cluster_node *node = &here->cluster.nodes[0];
    for (int64_t i = 0; i < here->ledger.entry_count; i++) {
        const zf_entry *entry = &here->ledger.entries[i];
        if (entry->holds)
            node->host_bytes = zf_add(node->host_bytes, entry->claims[0].host_bytes);
    }
    node->host_bytes = zf_min(node->host_bytes, sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
    node->free_host_bytes = node->host_bytes;
}

bool zf_here_open(zf_here *here, zf_here_names names, const zf_catalog *catalog, bool writes,
                  zf_console *console, zf_error *error) {
    *here = (zf_here){.ledger = {.file = -1, .lifeline = -1}};
    const char *file = names.cluster_path, *node = names.node;
    if (node && !file)
        return zf_fail(error, ZF_BAD_INPUT, "--node names a node of --cluster FILE; give both");
    if (!(file ? read_node(here, file, node, catalog, error)
               : detect(here, catalog, console, error)) ||
        !zf_ledger_open(&here->ledger, zf_ledger_path(names.ledger_path), writes, error) ||
        !read_holders(here, error))
        return false;
    if (here->machine)
        count_held_memory(here);
    return true;
}

bool zf_here_look_again(zf_here *here, zf_error *error) {
    zf_machine_gpu gpus[ZF_MOST_CARDS];
    note_use(here, gpus, zf_nvml_list(gpus, NULL));
    return read_holders(here, error);
}

void zf_here_close(zf_here *here) {
    if (here->ledger.path)
        zf_ledger_close(&here->ledger);
    zf_cluster_free(&here->cluster);
    free(here->machine);
}

void zf_here_expose(const zf_here *here, zf_set gpus) {
    const zf_machine *machine = here->machine;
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

/* Clusters, catalogs, machines, prices, traces, ledgers and histories, and what Slurm's commands
 * print. */
#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/path.h"
#include "base/text.h"
#include "fuzz.h"
#include "machine/machine.h"
#include "plan/rentals.h"
#include "sched/local/queue.h"
#include "sched/local/status.h"
#include "sched/simulate.h"
#include "sched/slurm/history.h"
#include "sched/slurm/site.h"
#include "sched/slurm/syntax.h"

static const char *if_there(const char *name) {
    return zf_path_exists(name) ? name : NULL;
}

static bool read_cluster(zf_error *error) {
    zf_catalog catalog;
    zf_cluster cluster = {0};
    if (!zf_catalog_open(if_there("catalog.yaml"), &catalog, error))
        return false;
    bool read = zf_cluster_read("cluster.yaml", &catalog, ZF_LABELS_ALLOWED, &cluster, error);
    zf_cluster_free(&cluster);
    zf_catalog_close(&catalog);
    return read;
}

static bool read_prices(zf_error *error) {
    zf_rentals rentals = {0};
    bool read = zf_prices_read("prices.csv", &zf_built_in_catalog, NULL, &rentals, error);
    free(rentals.items);
    return read;
}

static bool read_machine(zf_error *error) {
    zf_machine *machine = ZF_NEW(zf_machine, 1);
    bool read = zf_machine_read("machine.json", machine, error);
    for (int64_t i = 0; read && i < machine->gpu_count; i++) {
        zf_gpu card = zf_machine_card(&machine->gpus[i], &zf_built_in_catalog);
        zf_machine_rates_of(machine, &zf_built_in_catalog, card.name);
    }
    free(machine);
    return read;
}

static bool read_hardware(zf_error *error) {
    if (zf_path_exists("prices.csv"))
        return read_prices(error);
    return zf_path_exists("machine.json") ? read_machine(error) : read_cluster(error);
}

static bool read_trace(zf_error *error) {
    char *path = zf_path_exists("cluster.yaml") ? zf_copy_text("cluster.yaml")
                                                : fuzz_source_path("examples/cluster.yaml");
    zf_cluster cluster;
    bool has_cluster =
        zf_cluster_read(path, &zf_built_in_catalog, ZF_LABELS_ALLOWED, &cluster, error);
    free(path);
    if (!has_cluster)
        return false;
    zf_trace trace;
    bool read =
        zf_trace_read("trace.jsonl", &cluster, &zf_built_in_catalog, fuzz_console, &trace, error);
    if (read) {
        zf_simulation simulation =
            zf_simulate(&cluster, &trace, (zf_simulation_settings){"zf", 60});
        fuzz_print(zf_simulation_describe(&simulation));
        zf_trace_free(&trace);
    }
    zf_cluster_free(&cluster);
    return read;
}

static bool read_gres(zf_error *error) {
    zf_bytes text = fuzz_file("gres");
    zf_gres_list list;
    json_decref(zf_slurm_hosts(text.data));
    zf_slurm_seconds(text.data);
    zf_slurm_meets("a,b", text.data);
    bool read = zf_gres_parse(text.data, &list, error);
    free(text.data);
    return read;
}

static bool read_site(zf_error *error) {
    const zf_site_options request = {&zf_built_in_catalog, .gpu_map = if_there("map.yaml")};
    zf_site site;
    bool read = zf_site_read(&request, fuzz_console, &site, error);
    for (int64_t i = 0; read && i < site.partition_count; i++)
        free(zf_site_lookalikes(&site, &site.partitions[i], &site.cluster.types[0]));
    zf_site_free(&site);
    return read;
}

static bool read_slurm(zf_error *error) {
    return zf_path_exists("nodes") ? read_site(error) : read_gres(error);
}

/* Whatever was in the file, a newcomer's cost is finite, and the next reader finds its line. */
static bool read_history(zf_error *error) {
    char *path = fuzz_source_path("examples/cluster.yaml");
    zf_cluster cards;
    ZF_REQUIRE(zf_cluster_read(path, &zf_built_in_catalog, ZF_CARDS_ONLY, &cards, error));
    free(path);
    const zf_run_option option = {1, .gpus = 1, .seconds = 60};
    const zf_arrival job = {2e9, &option, 1};
    zf_site_history *history = zf_site_history_open("history", &cards, true, fuzz_console, error);
    bool read = history != NULL;
    if (read) {
        history->demand.submissions = 0; /* so that the prices move */
        zf_demand_add(&history->demand, &cards, job);
        ZF_REQUIRE(isfinite(zf_slurm_cost_seconds(&history->demand.prices, &option, 0)));
        zf_site_history_record(history, &job);
        zf_site_history_close(history);
        history = zf_site_history_open("history", &cards, false, fuzz_console, error);
        ZF_REQUIRE(history && history->demand.count > 0 && history->demand.submissions == 1);
    }
    zf_site_history_close(history);
    zf_cluster_free(&cards);
    return read;
}

/* Lines are padded here, and locked so that each counts. A newcomer then joins, and must be given
 * no GPU that is held and none that it did not ask for. */
static int write_ledger(void) {
    zf_bytes text = fuzz_file("entries");
    int file = open("ledger", O_RDWR | O_CREAT | O_TRUNC, 0600);
    char *rest = text.data;
    for (int line = 0; rest && *rest && line < 64; line++)
        dprintf(file, "%-4095.4095s\n", strsep(&rest, "\n"));
    struct flock lock = {
        .l_type = F_RDLCK, .l_start = 4096, .l_len = lseek(file, 0, SEEK_END) - 4096};
    if (lock.l_len > 0)
        fcntl(file, F_OFD_SETLK, &lock);
    free(text.data);
    return file;
}

static bool join_ledger(zf_local_node *local, zf_error *error) {
    zf_ledger_entry entry = {
        .job = {.claims = {{1, 0x0f, .seconds = 9000}, {2, 0x0f, .seconds = 5000}},
                .claim_count = 2,
                .is_timed = true,
                .left = 1,
                .is_elastic = true}};
    zf_queue_member member = {&local->ledger, &entry, .machine = &local->cluster};
    bool should_stop;
    if (!zf_queue_look(&member, &should_stop, error))
        return false;
    ZF_REQUIRE(!(entry.job.held.slots & (zf_held_gpus(&local->ledger) | ~(zf_set)0x0f)));
    ZF_REQUIRE(!entry.job.held.slots ||
               zf_set_count(entry.job.held.slots) == entry.job.held.claim + 1);
    fuzz_print(zf_status_describe(local));
    zf_status_print(fuzz_sink, local);
    return zf_queue_look(&member, &should_stop, error);
}

static bool read_ledger(zf_error *error) {
    static const char CLUSTER[] =
        "nodes: [{name: box, gpu: [t4, t4, t4, t4, l4, l4], host_memory: 64GiB}]";
    fuzz_write("box.yaml", CLUSTER, sizeof CLUSTER - 1);
    int file = write_ledger();
    zf_local_node local;
    bool read = zf_local_node_open(&local, (zf_local_sources){"box.yaml", .ledger_path = "ledger"},
                                   &zf_built_in_catalog, true, fuzz_console, error) &&
                join_ledger(&local, error);
    zf_local_node_close(&local);
    close(file);
    unlink("ledger");
    unlink("box.yaml");
    return read;
}

const fuzz_target hardware_targets[] = {
    {"cluster", {"cluster.yaml", "catalog.yaml", "prices.csv", "machine.json"}, read_hardware},
    {"trace", {"trace.jsonl", "cluster.yaml"}, read_trace},
    {"ledger", {"entries"}, read_ledger},
    {"gres",
     {"gres", "nodes", "partitions", "squeue", "map.yaml", "config", "sacctmgr"},
     read_slurm},
    {"history", {"history"}, read_history},
    {0},
};

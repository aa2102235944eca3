/* Clusters, catalogs, machines, prices and traces, and what Slurm's commands print. */
#include <stdlib.h>

#include "base/memory.h"
#include "base/path.h"
#include "base/text.h"
#include "fuzz.h"
#include "machine/machine.h"
#include "plan/rentals.h"
#include "sched/simulate.h"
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
    char *path = fuzz_source_path("examples/cluster.yaml");
    zf_cluster cluster;
    ZF_REQUIRE(zf_cluster_read(path, &zf_built_in_catalog, ZF_LABELS_ALLOWED, &cluster, error));
    free(path);
    zf_trace trace;
    bool read =
        zf_trace_read("trace.jsonl", &cluster, &zf_built_in_catalog, fuzz_console, &trace, error);
    if (read) {
        zf_simulation simulation = zf_simulate(&cluster, &trace, "zf");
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

const fuzz_target hardware_targets[] = {
    {"cluster", {"cluster.yaml", "catalog.yaml", "prices.csv", "machine.json"}, read_hardware},
    {"trace", {"trace.jsonl"}, read_trace},
    {"gres", {"gres", "nodes", "partitions", "squeue", "map.yaml"}, read_slurm},
    {0},
};

/* zf-plan simulate: what a policy would make of a trace of jobs. */
#include "sched/simulate.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "base/path.h"
#include "subcommands.h"

static const zf_option options[] = {
    {.name = "cluster",
     .kind = ZF_OPTION_TEXT,
     .argument = "FILE",
     .help = "the nodes to replay the trace on"},
    {.name = "policy",
     .kind = ZF_OPTION_CHOICE,
     .argument = "zf|frenzy|opportunistic",
     .help = "who runs when and where (default: zf)"},
    {.name = "estimate-error",
     .kind = ZF_OPTION_REAL,
     .argument = "FACTOR",
     .help = "show the policy run times that are off by up to this factor",
     .minimum = 1,
     .maximum = 1000},
    {.name = "seed",
     .kind = ZF_OPTION_INTEGER,
     .argument = "N",
     .help = "of those errors (default: 0)",
     .maximum = 1e15},
    {.name = "restart-seconds",
     .kind = ZF_OPTION_REAL,
     .argument = "N",
     .help = "what each restart of an elastic job costs (default: 60)",
     .maximum = 1e9},
    {.name = "catalog",
     .kind = ZF_OPTION_TEXT,
     .argument = "FILE",
     .help = "more cards, or corrections (default: $ZF_CATALOG)"},
    ZF_OUTPUT_OPTIONS,
};

static bool replay(const zf_arguments *arguments, const zf_catalog *catalog, zf_cluster *cluster,
                   zf_console *console, zf_error *error) {
    zf_trace trace;
    for (int64_t i = 0; i < cluster->node_count; i++) {
        if (cluster->nodes[i].free_gpus != cluster->nodes[i].gpus)
            return zf_refuse(
                error, "%s: node %s has busy GPUs, and a replay starts idle; remove `busy`",
                zf_path_shown(zf_option_text(arguments, "cluster")), cluster->nodes[i].name);
    }
    if (!zf_trace_read(zf_input_operand(arguments), cluster, catalog, console, &trace, error))
        return false;
    zf_trace_add_noise(&trace, zf_option_real(arguments, "estimate-error", 1),
                       (uint64_t)zf_option_integer(arguments, "seed", 0));
    const char *policy = zf_option_text(arguments, "policy");
    const zf_simulation_settings settings = {policy ? policy : "zf",
                                             zf_option_real(arguments, "restart-seconds", NAN)};
    const zf_simulation simulation = zf_simulate(cluster, &trace, settings);
    bool done = true;
    if (zf_wants_table(arguments))
        zf_simulation_print(stdout, &simulation);
    else
        done = zf_print_result(zf_simulation_describe(&simulation), error);
    zf_trace_free(&trace);
    return done;
}

static bool run(const zf_arguments *arguments, zf_console *console, zf_error *error) {
    const char *path = zf_option_text(arguments, "cluster"), *trace = zf_input_operand(arguments);
    if (!path || !trace)
        return zf_refuse(error,
                         "no %s to read; try `zf-plan simulate --cluster cluster.yaml trace.jsonl`",
                         path ? "trace" : "cluster");
    if (strcmp(path, "-") == 0 && strcmp(trace, "-") == 0)
        return zf_refuse(error, "the cluster and the trace cannot both be standard input");
    zf_catalog catalog;
    if (!zf_catalog_open(zf_option_text(arguments, "catalog"), &catalog, error))
        return false;
    zf_cluster cluster = {0};
    bool done = zf_cluster_read(path, &catalog, ZF_LABELS_ALLOWED, &cluster, error) &&
                replay(arguments, &catalog, &cluster, console, error);
    zf_cluster_free(&cluster);
    zf_catalog_close(&catalog);
    return done;
}

const zf_subcommand zf_simulate_subcommand = {
    .name = "simulate",
    .help = "replay a trace of jobs on a cluster",
    .command.program = "zf-plan simulate",
    .command.manual = "zf-plan-simulate",
    .command.synopsis = "--cluster FILE [OPTION]... [TRACE]",
    .command.summary =
        "Replays a trace of jobs on a cluster, and reports how long they took and waited.",
    .command.options = options,
    .command.option_count = ZF_COUNT(options),
    .command.most_operands = 1,
    .run = run,
};

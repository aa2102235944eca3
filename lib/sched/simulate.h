/* Replays a trace through a scheduler, and reports on the schedule. */
#ifndef ZF_SCHED_SIMULATE_H
#define ZF_SCHED_SIMULATE_H

#include "sched/trace.h"

typedef struct {
    double mean, median, p99, max; /* the percentiles are by nearest rank */
} zf_distribution;

typedef struct {
    const char *policy;
    double restart_seconds; /* NAN for the default */
} zf_simulation_settings;

typedef struct {
    const char *policy;
    double restart_seconds;
    bool shows_segments; /* a job is elastic, or the cost of a restart was given */
    const zf_cluster *cluster;
    const zf_trace *trace;
    zf_distribution completion_seconds, queue_seconds;
    zf_distribution decision_seconds; /* this thread's CPU time, at each instant that has one */
    int64_t decisions;
    double makespan_seconds;         /* from the first arrival to the last end */
    double gpu_seconds[ZF_SET_SIZE]; /* used, of each type */
} zf_simulation;

/* Gives each job its segments. `cluster` is idle, and is left so. */
zf_simulation zf_simulate(zf_cluster *cluster, zf_trace *trace, zf_simulation_settings settings);

/* The zf.simulation/1 document, and its totals as a table. */
json_t *zf_simulation_describe(const zf_simulation *simulation);
void zf_simulation_print(FILE *destination, const zf_simulation *simulation);

#endif

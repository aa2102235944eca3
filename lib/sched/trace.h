/* The jobs that a simulation replays. zf-plan-simulate(1) describes the file. */
#ifndef ZF_SCHED_TRACE_H
#define ZF_SCHED_TRACE_H

#include "base/console.h"
#include "sched/queue.h"

/* A time in which a job holds the same GPUs. */
typedef struct {
    double start_seconds, end_seconds;
    int64_t option;
    zf_allocation *allocations; /* one for each of the option's nodes */
} zf_segment;

typedef struct {
    zf_queued_job queued; /* all that a policy sees */
    json_t *id;
    zf_run_option *options; /* those of `queued`, with estimated run times */
    double *true_seconds;   /* of each option */
    json_t *details;        /* of each option, for a job that gives a model; or NULL */
    int64_t *modes;         /* of each option, as zf_plan_mode */
    bool is_elastic;

    zf_segment *segments; /* from a simulation */
    int64_t segment_count;
} zf_trace_job;

typedef struct {
    zf_trace_job *jobs; /* in the file's order; at least one */
    int64_t count, capacity;
} zf_trace;

/* Reads a file, or stdin for "-", and keeps the options that `cluster` could ever run. A job that
 * is left with none is ZF_NO_FIT. On failure `trace` is untouched, and `error` names the line. */
bool zf_trace_read(const char *path, const zf_cluster *cluster, const zf_catalog *catalog,
                   zf_console *console, zf_trace *trace, zf_error *error);

/* Multiplies each estimate by a factor of its own, log-uniform from 1 / `most` to `most`. */
void zf_trace_add_noise(zf_trace *trace, double most, uint64_t seed);

void zf_trace_free(zf_trace *trace);

#endif

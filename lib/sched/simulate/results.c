/* A simulation as a document and as a table. */
#include <inttypes.h>
#include <string.h>

#include "base/integers.h"
#include "base/json.h"
#include "base/page.h"
#include "base/text.h"
#include "base/units.h"
#include "sched/simulate/simulate.h"

static double utilization(const zf_simulation *simulation, int64_t type) {
    double capacity = (double)zf_cluster_gpus(simulation->cluster, zf_set_of(type)) *
                      simulation->makespan_seconds;
    return capacity > 0 ? simulation->gpu_seconds[type] / capacity : 0;
}

static void describe_spread(json_t *document, const char *name, const zf_spread *spread) {
    json_object_update_new(document, json_pack("{s++f s++f s++f s++f}", "mean_", name, "_seconds",
                                               spread->mean, "median_", name, "_seconds",
                                               spread->median, "p99_", name, "_seconds",
                                               spread->p99, "max_", name, "_seconds", spread->max));
}

static json_t *describe_types(const zf_simulation *simulation) {
    const zf_cluster *cluster = simulation->cluster;
    json_t *types = json_array();
    for (int64_t i = 0; i < cluster->type_count; i++)
        json_array_append_new(types,
                              json_pack("{ss sI sf sf}", "gpu", zf_type_name(&cluster->types[i]),
                                        "gpus", (json_int_t)zf_cluster_gpus(cluster, zf_set_of(i)),
                                        "gpu_seconds", simulation->gpu_seconds[i], "utilization",
                                        utilization(simulation, i)));
    return types;
}

static json_t *describe_job(const zf_cluster *cluster, const zf_trace_job *job) {
    const zf_queued_job *queued = &job->queued;
    json_t *described =
        json_pack("{sO sf sf sf so}", "id", job->id, "arrival_seconds", queued->arrival_seconds,
                  "start_seconds", job->start_seconds, "end_seconds", job->end_seconds, "placement",
                  zf_allocations_describe(cluster, queued->allocations,
                                          queued->options[queued->option].nodes));
    if (job->details)
        json_object_update(described, json_array_get(job->details, (size_t)queued->option));
    return described;
}

json_t *zf_simulation_describe(const zf_simulation *simulation) {
    json_t *document = zf_document_new("simulation"), *jobs = json_array();
    json_object_set_new(document, "policy", json_string(simulation->policy));
    describe_spread(document, "jct", &simulation->completion_seconds);
    describe_spread(document, "queue", &simulation->queue_seconds);
    describe_spread(document, "decision", &simulation->decision_seconds);
    for (int64_t i = 0; i < simulation->trace->count; i++)
        json_array_append_new(jobs, describe_job(simulation->cluster, &simulation->trace->jobs[i]));
    json_object_update_new(
        document, json_pack("{sI sf so so}", "decisions", (json_int_t)simulation->decisions,
                            "makespan_seconds", simulation->makespan_seconds, "gpu_types",
                            describe_types(simulation), "jobs", jobs));
    return document;
}

static zf_shown show_milliseconds(double seconds) {
    zf_shown shown;
    snprintf(shown.text, sizeof shown.text, "%.3f ms", seconds * 1e3);
    return shown;
}

#define SPREAD "%-12s" ZF_COLUMN "%10s" ZF_COLUMN "%10s" ZF_MINOR_COLUMN "%10s" ZF_COLUMN "%10s\n"

static void print_spread(FILE *stream, const char *name, const zf_spread *spread,
                         zf_shown (*show)(double)) {
    fprintf(stream, SPREAD, name, show(spread->mean).text, show(spread->median).text,
            show(spread->p99).text, show(spread->max).text);
}

static void print_types(FILE *stream, const zf_simulation *simulation) {
    const zf_cluster *cluster = simulation->cluster;
    int width = 12;
    for (int64_t i = 0; i < cluster->type_count; i++)
        width = (int)zf_max(width, (int64_t)strlen(zf_type_name(&cluster->types[i])));
    fprintf(stream, "\n%-*s" ZF_COLUMN "%6s" ZF_COLUMN "%6s\n", width, "gpu", "gpus", "used");
    for (int64_t i = 0; i < cluster->type_count; i++)
        fprintf(stream, "%-*s" ZF_COLUMN "%6" PRId64 ZF_COLUMN "%5.0f%%\n", width,
                zf_type_name(&cluster->types[i]), zf_cluster_gpus(cluster, zf_set_of(i)),
                100 * utilization(simulation, i));
}

void zf_simulation_print(FILE *destination, const zf_simulation *simulation) {
    zf_page page;
    FILE *stream = zf_page_open(&page, destination);
    int64_t jobs = simulation->trace->count;
    fprintf(stream, "%" PRId64 " job%s in %s, policy %s\n\n", jobs, zf_plural(jobs),
            zf_show_seconds(simulation->makespan_seconds).text, simulation->policy);
    fprintf(stream, SPREAD, "", "mean", "median", "99th", "longest");
    print_spread(stream, "completion", &simulation->completion_seconds, zf_show_seconds);
    print_spread(stream, "queueing", &simulation->queue_seconds, zf_show_seconds);
    print_spread(stream, "decision", &simulation->decision_seconds, show_milliseconds);
    print_types(stream, simulation);
    zf_page_close(&page);
}

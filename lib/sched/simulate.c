#include "sched/simulate.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/memory.h"
#include "base/order.h"
#include "base/page.h"
#include "base/units.h"

typedef struct {
    zf_queue *queue;
    zf_trace_job **arrivals; /* in order */
    zf_trace_job **running;  /* a heap, by end */
    int64_t count, arrived, running_count;
} replay;

static int by_arrival(const void *left, const void *right) {
    const zf_trace_job *a = *(zf_trace_job *const *)left, *b = *(zf_trace_job *const *)right;
    if (a->queued.arrival_seconds != b->queued.arrival_seconds)
        return a->queued.arrival_seconds < b->queued.arrival_seconds ? -1 : 1;
    return (a > b) - (a < b);
}

static void push_running(replay *self, zf_trace_job *job) {
    int64_t at = self->running_count++;
    for (; at > 0 && job->end_seconds < self->running[(at - 1) / 2]->end_seconds; at = (at - 1) / 2)
        self->running[at] = self->running[(at - 1) / 2];
    self->running[at] = job;
}

static zf_trace_job *pop_running(replay *self) {
    zf_trace_job **heap = self->running, *first = heap[0], *last = heap[--self->running_count];
    int64_t at = 0;
    for (int64_t child = 1; child < self->running_count; at = child, child = 2 * at + 1) {
        if (child + 1 < self->running_count &&
            heap[child + 1]->end_seconds < heap[child]->end_seconds)
            child++;
        if (last->end_seconds <= heap[child]->end_seconds)
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return first;
}

static double next_arrival(const replay *self) {
    return self->arrived < self->count ? self->arrivals[self->arrived]->queued.arrival_seconds
                                       : INFINITY;
}

static double next_end(const replay *self) {
    return self->running_count > 0 ? self->running[0]->end_seconds : INFINITY;
}

static void advance_to(replay *self, double now_seconds) {
    while (next_end(self) == now_seconds)
        zf_queue_finish(self->queue, &pop_running(self)->queued);
    while (next_arrival(self) == now_seconds)
        zf_queue_add(self->queue, &self->arrivals[self->arrived++]->queued);
    zf_queued_job *const *started;
    int64_t count = zf_queue_decide(self->queue, now_seconds, &started);
    for (int64_t i = 0; i < count; i++) {
        zf_trace_job *job = (zf_trace_job *)started[i]; /* which begins with its queued job */
        job->start_seconds = now_seconds;
        job->end_seconds = now_seconds + job->true_seconds[job->queued.option];
        push_running(self, job);
    }
}

/* Time on the wall would count whatever else the machine is doing. */
static double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static zf_distribution distribution_of(double *values, int64_t count) {
    zf_sort_reals(values, count);
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += values[i];
    return (zf_distribution){sum / (double)count, values[zf_divide_up(count, 2) - 1],
                             values[zf_divide_up(count * 99, 100) - 1], values[count - 1]};
}

static void run(replay *self, zf_simulation *result) {
    double *spent = ZF_NEW(double, 2 * self->count), first_seconds = next_arrival(self);
    while (self->arrived < self->count || self->running_count > 0) {
        double now_seconds = fmin(next_arrival(self), next_end(self)), began = cpu_seconds();
        advance_to(self, now_seconds);
        spent[result->decisions++] = cpu_seconds() - began;
        result->makespan_seconds = now_seconds - first_seconds;
    }
    result->decision_seconds = distribution_of(spent, result->decisions);
    free(spent);
}

static void add_up(const zf_trace *trace, zf_simulation *result) {
    double *completions = ZF_NEW(double, trace->count), *waits = ZF_NEW(double, trace->count);
    for (int64_t i = 0; i < trace->count; i++) {
        const zf_trace_job *job = &trace->jobs[i];
        ZF_REQUIRE(job->queued.allocations);
        completions[i] = job->end_seconds - job->queued.arrival_seconds;
        waits[i] = job->start_seconds - job->queued.arrival_seconds;
        for (int64_t k = 0; k < job->options[job->queued.option].nodes; k++) {
            const zf_allocation *allocation = &job->queued.allocations[k];
            result->gpu_seconds[result->cluster->pools[allocation->pool].type] +=
                (double)zf_set_count(allocation->gpus) * job->true_seconds[job->queued.option];
        }
    }
    result->completion_seconds = distribution_of(completions, trace->count);
    result->queue_seconds = distribution_of(waits, trace->count);
    free(completions);
    free(waits);
}

zf_simulation zf_simulate(zf_cluster *cluster, zf_trace *trace, const char *policy) {
    replay self = {zf_queue_open(cluster, zf_policy_named(policy)),
                   ZF_NEW(zf_trace_job *, trace->count), ZF_NEW(zf_trace_job *, trace->count),
                   .count = trace->count};
    for (int64_t i = 0; i < trace->count; i++)
        self.arrivals[i] = &trace->jobs[i];
    qsort(self.arrivals, (size_t)self.count, sizeof(zf_trace_job *), by_arrival);
    zf_simulation result = {policy, cluster, .trace = trace};
    run(&self, &result);
    add_up(trace, &result);
    zf_queue_close(self.queue);
    free(self.arrivals);
    free(self.running);
    return result;
}

/* A simulation as a document and as a table. */

static double utilization(const zf_simulation *simulation, int64_t type) {
    double capacity = (double)zf_cluster_gpus(simulation->cluster, zf_set_of(type)) *
                      simulation->makespan_seconds;
    return capacity > 0 ? simulation->gpu_seconds[type] / capacity : 0;
}

static void describe_distribution(json_t *document, const char *name,
                                  const zf_distribution *distribution) {
    zf_set_members(document, "{s++f s++f s++f s++f}", "mean_", name, "_seconds", distribution->mean,
                   "median_", name, "_seconds", distribution->median, "p99_", name, "_seconds",
                   distribution->p99, "max_", name, "_seconds", distribution->max);
}

static json_t *describe_types(const zf_simulation *simulation) {
    const zf_cluster *cluster = simulation->cluster;
    json_t *types = json_array();
    for (int64_t i = 0; i < cluster->type_count; i++)
        zf_add_item(types, "{ss sI sf sf}", "gpu", zf_type_name(&cluster->types[i]), "gpus",
                    (json_int_t)zf_cluster_gpus(cluster, zf_set_of(i)), "gpu_seconds",
                    simulation->gpu_seconds[i], "utilization", utilization(simulation, i));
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
    zf_set_text(document, "policy", simulation->policy);
    describe_distribution(document, "jct", &simulation->completion_seconds);
    describe_distribution(document, "queue", &simulation->queue_seconds);
    describe_distribution(document, "decision", &simulation->decision_seconds);
    for (int64_t i = 0; i < simulation->trace->count; i++)
        json_array_append_new(jobs, describe_job(simulation->cluster, &simulation->trace->jobs[i]));
    zf_set_members(document, "{sI sf so so}", "decisions", (json_int_t)simulation->decisions,
                   "makespan_seconds", simulation->makespan_seconds, "gpu_types",
                   describe_types(simulation), "jobs", jobs);
    return document;
}

static zf_shown show_milliseconds(double seconds) {
    zf_shown shown;
    snprintf(shown.text, sizeof shown.text, "%.3f ms", seconds * 1e3);
    return shown;
}

#define ROW "%-12s" ZF_COLUMN "%10s" ZF_COLUMN "%10s" ZF_MINOR_COLUMN "%10s" ZF_COLUMN "%10s\n"

static void print_distribution(FILE *stream, const char *name, const zf_distribution *distribution,
                               zf_shown (*show)(double)) {
    fprintf(stream, ROW, name, show(distribution->mean).text, show(distribution->median).text,
            show(distribution->p99).text, show(distribution->max).text);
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
    fprintf(stream, ROW, "", "mean", "median", "99th", "longest");
    print_distribution(stream, "completion", &simulation->completion_seconds, zf_show_seconds);
    print_distribution(stream, "queueing", &simulation->queue_seconds, zf_show_seconds);
    print_distribution(stream, "decision", &simulation->decision_seconds, show_milliseconds);
    print_types(stream, simulation);
    zf_page_close(&page);
}

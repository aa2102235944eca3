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
#include "sched/local/replay.h"

static const double default_restart_seconds = 60;

/* Time on the wall would count whatever else the machine is doing. */
static double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* What both kinds of replay go through. */
typedef struct {
    zf_trace_job **arrivals; /* in order */
    int64_t count, arrived;
    double *spent; /* on each decision */
    int64_t decisions, capacity;
} course;

static int by_arrival(const void *left, const void *right) {
    const zf_trace_job *a = *(zf_trace_job *const *)left, *b = *(zf_trace_job *const *)right;
    if (a->queued.arrival_seconds != b->queued.arrival_seconds)
        return a->queued.arrival_seconds < b->queued.arrival_seconds ? -1 : 1;
    return (a > b) - (a < b);
}

static double next_arrival(const course *self) {
    return self->arrived < self->count ? self->arrivals[self->arrived]->queued.arrival_seconds
                                       : INFINITY;
}

static void count_decision(course *self, double began) {
    ZF_APPEND(self->spent, self->decisions, self->capacity, cpu_seconds() - began);
}

static double end_of(const zf_trace_job *job) {
    return job->segments[job->segment_count - 1].end_seconds;
}

/* Through a queue: the baselines, and Slurm */

typedef struct {
    zf_trace_job **jobs; /* the first to end is first */
    int64_t count;
} heap;

static void push(heap *self, zf_trace_job *job) {
    int64_t at = self->count++;
    for (; at > 0 && end_of(job) < end_of(self->jobs[(at - 1) / 2]); at = (at - 1) / 2)
        self->jobs[at] = self->jobs[(at - 1) / 2];
    self->jobs[at] = job;
}

static zf_trace_job *pop(heap *self) {
    zf_trace_job **jobs = self->jobs, *first = jobs[0], *last = jobs[--self->count];
    int64_t at = 0;
    for (int64_t child = 1; child < self->count; at = child, child = 2 * at + 1) {
        if (child + 1 < self->count && end_of(jobs[child + 1]) < end_of(jobs[child]))
            child++;
        if (end_of(last) <= end_of(jobs[child]))
            break;
        jobs[at] = jobs[child];
    }
    jobs[at] = last;
    return first;
}

static double next_end(const heap *running) {
    return running->count > 0 ? end_of(running->jobs[0]) : INFINITY;
}

static void start_queued(zf_queue *queue, heap *running, double now_seconds) {
    zf_queued_job *const *started;
    int64_t count = zf_queue_decide(queue, now_seconds, &started);
    for (int64_t i = 0; i < count; i++) {
        zf_trace_job *job = (zf_trace_job *)started[i]; /* which begins with its queued job */
        int64_t option = job->queued.option;
        job->segments = ZF_NEW(zf_segment, 1);
        job->segments[job->segment_count++] = (zf_segment){
            now_seconds, now_seconds + job->true_seconds[option], option, job->queued.allocations};
        push(running, job);
    }
}

static void replay_in_queue(course *self, zf_cluster *cluster, const zf_policy *policy) {
    zf_queue *queue = zf_queue_open(cluster, policy);
    heap running = {.jobs = ZF_NEW(zf_trace_job *, self->count)};
    while (self->arrived < self->count || running.count > 0) {
        double now_seconds = fmin(next_arrival(self), next_end(&running)), began = cpu_seconds();
        while (next_end(&running) == now_seconds)
            zf_queue_finish(queue, &pop(&running)->queued);
        while (next_arrival(self) == now_seconds)
            zf_queue_add(queue, &self->arrivals[self->arrived++]->queued);
        start_queued(queue, &running, now_seconds);
        count_decision(self, began);
    }
    zf_queue_close(queue);
    free(running.jobs);
}

/* Through the scheduler of `zf-plan run` */

typedef struct {
    zf_replayed_job replayed;
    int64_t origins[ZF_MOST_CLAIMS];
} machine_job;

static void make_claims(machine_job *own, const zf_trace_job *traced, const zf_cluster *machine,
                        double restart_seconds) {
    zf_local_job *job = &own->replayed.job;
    *job = (zf_local_job){.is_timed = true,
                          .left = 1,
                          .is_elastic = traced->is_elastic,
                          .restart_seconds = restart_seconds};
    zf_claim_options(job, machine, traced->options, traced->queued.option_count, own->origins);
    for (int64_t i = 0; i < job->claim_count; i++) {
        own->replayed.true_seconds[i] = traced->true_seconds[own->origins[i]];
        job->claims[i].mode = traced->modes[own->origins[i]];
    }
}

static void take_segments(zf_trace_job *traced, machine_job *own, const zf_cluster *machine) {
    traced->segment_count = own->replayed.stint_count;
    traced->segments = ZF_NEW(zf_segment, traced->segment_count);
    for (int64_t i = 0; i < traced->segment_count; i++) {
        const zf_stint *stint = &own->replayed.stints[i];
        zf_allocation *allocation = ZF_NEW(zf_allocation, 1);
        allocation->gpus = stint->grant.slots;
        while (!(machine->pools[allocation->pool].gpus & allocation->gpus))
            allocation->pool++;
        traced->segments[i] = (zf_segment){stint->start_seconds, stint->end_seconds,
                                           own->origins[stint->grant.claim], allocation};
    }
    free(own->replayed.stints);
}

static void replay_on_machine(course *self, const zf_cluster *machine, double restart_seconds) {
    machine_job *jobs = ZF_NEW(machine_job, self->count);
    const zf_local_job **earlier = ZF_NEW(const zf_local_job *, self->count);
    zf_replay replay = {.state.host_bytes = machine->nodes[0].host_bytes, .next_seconds = INFINITY};
    while (self->arrived < self->count || isfinite(replay.next_seconds)) {
        double now_seconds = fmin(next_arrival(self), replay.next_seconds), began = cpu_seconds();
        for (; next_arrival(self) == now_seconds; self->arrived++) {
            zf_replayed_job *next = &jobs[self->arrived].replayed;
            int64_t recent = zf_min(self->arrived, ZF_RECENT_JOBS);
            make_claims(&jobs[self->arrived], self->arrivals[self->arrived], machine,
                        restart_seconds);
            zf_admit(&next->job, machine, earlier + self->arrived - recent, recent, 0, now_seconds);
            zf_replay_add(&replay, next);
            earlier[self->arrived] = &next->job;
        }
        zf_replay_step(&replay, now_seconds);
        count_decision(self, began);
    }
    for (int64_t i = 0; i < self->count; i++)
        take_segments(self->arrivals[i], &jobs[i], machine);
    zf_replay_close(&replay);
    free(earlier);
    free(jobs);
}

/* The totals */

static zf_distribution distribution_of(double *values, int64_t count) {
    zf_sort_reals(values, count);
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += values[i];
    return (zf_distribution){sum / (double)count, values[zf_divide_up(count, 2) - 1],
                             values[zf_divide_up(count * 99, 100) - 1], values[count - 1]};
}

static void add_gpu_seconds(const zf_trace_job *job, const zf_segment *segment,
                            zf_simulation *result) {
    for (int64_t i = 0; i < job->options[segment->option].nodes; i++) {
        const zf_allocation *allocation = &segment->allocations[i];
        result->gpu_seconds[result->cluster->pools[allocation->pool].type] +=
            (double)zf_set_count(allocation->gpus) *
            (segment->end_seconds - segment->start_seconds);
    }
}

static void add_up(const course *self, zf_simulation *result) {
    double *completions = ZF_NEW(double, self->count), *waits = ZF_NEW(double, self->count);
    for (int64_t i = 0; i < self->count; i++) {
        const zf_trace_job *job = self->arrivals[i];
        ZF_REQUIRE(job->segment_count > 0);
        completions[i] = end_of(job) - job->queued.arrival_seconds;
        waits[i] = job->segments[0].start_seconds - job->queued.arrival_seconds;
        result->makespan_seconds =
            fmax(result->makespan_seconds, end_of(job) - self->arrivals[0]->queued.arrival_seconds);
        result->shows_segments |= job->is_elastic;
        for (int64_t k = 0; k < job->segment_count; k++)
            add_gpu_seconds(job, &job->segments[k], result);
    }
    result->completion_seconds = distribution_of(completions, self->count);
    result->queue_seconds = distribution_of(waits, self->count);
    result->decision_seconds = distribution_of(self->spent, self->decisions);
    result->decisions = self->decisions;
    free(completions);
    free(waits);
}

zf_simulation zf_simulate(zf_cluster *cluster, zf_trace *trace, zf_simulation_settings settings) {
    course self = {ZF_NEW(zf_trace_job *, trace->count), .count = trace->count};
    ZF_GROW(self.spent, self.capacity, 2 * trace->count);
    for (int64_t i = 0; i < trace->count; i++)
        self.arrivals[i] = &trace->jobs[i];
    qsort(self.arrivals, (size_t)self.count, sizeof(zf_trace_job *), by_arrival);
    bool is_given = !isnan(settings.restart_seconds);
    zf_simulation result = {settings.policy,
                            is_given ? settings.restart_seconds : default_restart_seconds, is_given,
                            cluster, .trace = trace};
    if (cluster->node_count == 1 && strcmp(settings.policy, "zf") == 0)
        replay_on_machine(&self, cluster, result.restart_seconds);
    else
        replay_in_queue(&self, cluster, zf_policy_named(settings.policy));
    add_up(&self, &result);
    free(self.arrivals);
    free(self.spent);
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

static json_t *describe_segment(const zf_cluster *cluster, const zf_trace_job *job,
                                const zf_segment *segment) {
    json_t *described = json_pack("{sf sf so}", "start_seconds", segment->start_seconds,
                                  "end_seconds", segment->end_seconds, "placement",
                                  zf_allocations_describe(cluster, segment->allocations,
                                                          job->options[segment->option].nodes));
    if (job->details)
        json_object_update(described, json_array_get(job->details, (size_t)segment->option));
    return described;
}

/* A job has the placement that it started on. */
static json_t *describe_job(const zf_simulation *simulation, const zf_trace_job *job) {
    json_t *described =
        json_pack("{sO sf}", "id", job->id, "arrival_seconds", job->queued.arrival_seconds);
    json_object_update_new(described, describe_segment(simulation->cluster, job, job->segments));
    zf_set_number(described, "end_seconds", end_of(job));
    if (!simulation->shows_segments)
        return described;
    json_t *segments = json_array();
    for (int64_t i = 0; i < job->segment_count; i++)
        json_array_append_new(segments,
                              describe_segment(simulation->cluster, job, &job->segments[i]));
    json_object_set_new(described, "segments", segments);
    return described;
}

json_t *zf_simulation_describe(const zf_simulation *simulation) {
    json_t *document = zf_document_new("simulation"), *jobs = json_array();
    zf_set_text(document, "policy", simulation->policy);
    if (simulation->shows_segments)
        zf_set_number(document, "restart_seconds", simulation->restart_seconds);
    describe_distribution(document, "jct", &simulation->completion_seconds);
    describe_distribution(document, "queue", &simulation->queue_seconds);
    describe_distribution(document, "decision", &simulation->decision_seconds);
    for (int64_t i = 0; i < simulation->trace->count; i++)
        json_array_append_new(jobs, describe_job(simulation, &simulation->trace->jobs[i]));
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

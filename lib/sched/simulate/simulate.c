#include "sched/simulate/simulate.h"

#include <math.h>
#include <stdlib.h>
#include <time.h>

#include "base/integers.h"
#include "base/memory.h"
#include "base/order.h"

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

static zf_spread spread_of(double *values, int64_t count) {
    zf_sort_reals(values, count);
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += values[i];
    return (zf_spread){sum / (double)count, values[zf_divide_up(count, 2) - 1],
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
    result->decision_seconds = spread_of(spent, result->decisions);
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
    result->completion_seconds = spread_of(completions, trace->count);
    result->queue_seconds = spread_of(waits, trace->count);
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

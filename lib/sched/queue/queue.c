#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "sched/queue/policy.h"

typedef struct {
    double rank;
    int64_t number; /* of arrival, which breaks ties */
    zf_queued_job *job;
} ticket;

/* Jobs whose options differ only in their run times. When one finds no room neither do the rest,
 * so a decision costs the same however long the queue is. */
typedef struct {
    ticket *tickets; /* the first to be served is last */
    int64_t count, capacity;
    int64_t unseen; /* in this decision */
} line;

struct zf_queue {
    zf_cluster *cluster;
    const zf_policy *policy;
    zf_prices *prices;
    line *lines; /* none is empty between decisions */
    zf_queued_job **started;
    int64_t line_count, line_capacity, started_count, started_capacity;
    zf_priced_option *by_cost;
    int64_t by_cost_capacity, arrivals;
    int64_t roomy_pools[ZF_SET_SIZE + 1]
                       [ZF_SET_SIZE]; /* [n][type]: those with n GPUs free, or more */
    zf_set roomy_types[ZF_SET_SIZE + 1];
};

/* Adds a pool's free GPUs to the counts, or with -1 takes them out. */
static void count_pool(zf_queue *queue, int64_t index, int64_t sign) {
    const zf_gpu_pool *pool = &queue->cluster->pools[index];
    for (int64_t n = zf_set_count(pool->gpus & queue->cluster->nodes[pool->node].free_gpus); n > 0;
         n--) {
        queue->roomy_pools[n][pool->type] += sign;
        if (queue->roomy_pools[n][pool->type] > 0)
            queue->roomy_types[n] |= zf_set_of(pool->type);
        else
            queue->roomy_types[n] &= ~zf_set_of(pool->type);
    }
}

static void count_pools_of(zf_queue *queue, const zf_queued_job *job, int64_t sign) {
    for (int64_t i = 0; i < job->options[job->option].nodes; i++)
        count_pool(queue, job->allocations[i].pool, sign);
}

const zf_policy *zf_policy_named(const char *name) {
    const zf_policy *const all[] = {&zf_priced_policy, &zf_frenzy_policy, &zf_opportunistic_policy};
    for (int64_t i = 0; i < ZF_COUNT(all); i++)
        if (strcmp(all[i]->name, name) == 0)
            return all[i];
    return NULL;
}

zf_queue *zf_queue_open(zf_cluster *cluster, const zf_policy *policy) {
    zf_queue *queue = ZF_NEW(zf_queue, 1);
    *queue =
        (zf_queue){cluster, policy, .prices = policy->has_prices ? zf_prices_open(cluster) : NULL};
    zf_cluster_link_pools(cluster);
    for (int64_t i = 0; i < cluster->pool_count; i++)
        count_pool(queue, i, 1);
    return queue;
}

void zf_queue_close(zf_queue *queue) {
    for (int64_t i = 0; i < queue->line_count; i++)
        free(queue->lines[i].tickets);
    zf_prices_close(queue->prices);
    free(queue->lines);
    free(queue->started);
    free(queue->by_cost);
    free(queue);
}

static bool need_the_same(const zf_queued_job *one, const zf_queued_job *other) {
    if (one->option_count != other->option_count)
        return false;
    for (int64_t i = 0; i < one->option_count; i++) {
        const zf_run_option *a = &one->options[i], *b = &other->options[i];
        if (a->types != b->types || a->gpus != b->gpus || a->nodes != b->nodes ||
            a->mixes != b->mixes || a->host_bytes != b->host_bytes || a->cores != b->cores)
            return false;
    }
    return true;
}

static line *line_for(zf_queue *queue, const zf_queued_job *job) {
    for (int64_t i = 0; i < queue->line_count; i++)
        if (need_the_same(queue->lines[i].tickets[0].job, job))
            return &queue->lines[i];
    queue->lines =
        zf_grow(queue->lines, &queue->line_capacity, queue->line_count + 1, sizeof *queue->lines);
    queue->lines[queue->line_count] = (line){0};
    return &queue->lines[queue->line_count++];
}

static bool goes_before(const ticket *a, const ticket *b) {
    return a->rank != b->rank ? a->rank < b->rank : a->number < b->number;
}

static void join(line *self, const ticket *newcomer) {
    int64_t at = 0;
    for (int64_t end = self->count; at < end;) {
        int64_t middle = (at + end) / 2;
        if (goes_before(newcomer, &self->tickets[middle]))
            at = middle + 1;
        else
            end = middle;
    }
    self->tickets = zf_grow(self->tickets, &self->capacity, self->count + 1, sizeof(ticket));
    memmove(&self->tickets[at + 1], &self->tickets[at],
            (size_t)(self->count++ - at) * sizeof(ticket));
    self->tickets[at] = *newcomer;
}

void zf_queue_add(zf_queue *queue, zf_queued_job *job) {
    if (queue->prices)
        zf_prices_observe(queue->prices, job);
    queue->by_cost = zf_grow(queue->by_cost, &queue->by_cost_capacity, job->option_count,
                             sizeof *queue->by_cost);
    double rank = queue->policy->rank ? queue->policy->rank(job) : 0;
    join(line_for(queue, job), &(ticket){rank, queue->arrivals++, job});
}

void zf_queue_finish(zf_queue *queue, const zf_queued_job *job) {
    count_pools_of(queue, job, -1);
    zf_cluster_release(queue->cluster, &job->options[job->option], job->allocations);
    count_pools_of(queue, job, 1);
}

static bool may_start(const zf_queue *queue, const line *self) {
    const zf_queued_job *job = self->tickets[0].job;
    for (int64_t i = 0; self->unseen > 0 && i < job->option_count; i++)
        if (zf_may_fit(queue->roomy_types, &job->options[i]))
            return true;
    return false;
}

/* Once no job could start, bookings would change nothing. Free GPUs only dwindle during a decision,
 * so `*line_index` never goes back. */
static bool any_may_start(const zf_queue *queue, int64_t *line_index) {
    while (*line_index < queue->line_count && !may_start(queue, &queue->lines[*line_index]))
        ++*line_index;
    return *line_index < queue->line_count;
}

static line *next_line(const zf_queue *queue) {
    line *next = NULL;
    for (line *each = queue->lines; each != queue->lines + queue->line_count; each++)
        if (each->unseen > 0 && (!next || goes_before(&each->tickets[each->unseen - 1],
                                                      &next->tickets[next->unseen - 1])))
            next = each;
    return next;
}

static void start(zf_queue *queue, zf_queued_job *job, const zf_turn *turn) {
    const zf_run_option *option = &job->options[turn->option];
    job->option = turn->option;
    job->allocations = ZF_NEW(zf_allocation, option->nodes);
    memcpy(job->allocations, turn->placement.allocations,
           (size_t)option->nodes * sizeof(zf_allocation));
    count_pools_of(queue, job, -1);
    zf_cluster_take(queue->cluster, option, job->allocations, turn->now_seconds + option->seconds);
    count_pools_of(queue, job, 1);
    queue->started = zf_grow(queue->started, &queue->started_capacity, queue->started_count + 1,
                             sizeof(zf_queued_job *));
    queue->started[queue->started_count++] = job;
}

static void serve(zf_queue *queue, line *self, zf_turn *turn) {
    turn->ahead = self->count - self->unseen;
    ticket *next = &self->tickets[--self->unseen];
    turn->job = next->job;
    zf_ruling ruling = queue->policy->judge(turn);
    turn->waiting += ruling == ZF_WAITS;
    if (ruling == ZF_BLOCKED)
        self->unseen = 0;
    if (ruling != ZF_STARTS)
        return;
    start(queue, next->job, turn);
    memmove(next, next + 1, (size_t)turn->ahead * sizeof *next);
    self->count--;
}

static void drop_empty_lines(zf_queue *queue) {
    for (int64_t i = queue->line_count - 1; i >= 0; i--) {
        if (queue->lines[i].count == 0) {
            free(queue->lines[i].tickets);
            queue->lines[i] = queue->lines[--queue->line_count];
        }
    }
}

int64_t zf_queue_decide(zf_queue *queue, double now_seconds, zf_queued_job *const **started) {
    zf_turn turn = {queue->cluster, queue->prices, .now_seconds = now_seconds,
                    .roomy_types = queue->roomy_types, .by_cost = queue->by_cost};
    queue->started_count = 0;
    if (queue->prices)
        zf_prices_update(queue->prices, now_seconds);
    for (int64_t i = 0; i < queue->line_count; i++)
        queue->lines[i].unseen = queue->lines[i].count;
    for (int64_t hopeful = 0; any_may_start(queue, &hopeful);)
        serve(queue, next_line(queue), &turn);
    drop_empty_lines(queue);
    if (turn.waiting > 0)
        zf_cluster_drop_reservations(queue->cluster);
    *started = queue->started;
    return queue->started_count;
}

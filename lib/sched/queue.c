#include "sched/queue.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "sched/shadow_prices.h"

/* What the queue asks of a policy. zf-plan-simulate(1) describes each. */

typedef enum {
    STARTS,
    WAITS,
    BLOCKED, /* so are all later jobs with the same needs, in this decision */
} ruling;

typedef struct {
    int64_t option;
    double cost;
} priced_option;

/* One job's turn in a decision. */
typedef struct {
    zf_cluster *cluster;
    const zf_shadow_prices *prices;
    double now_seconds;
    const zf_queued_job *job;
    int64_t ahead;   /* jobs with the same needs that were left waiting before this one */
    int64_t waiting; /* the same, whatever their needs */
    const zf_set *types_with_free; /* [n]: types with n GPUs free on some node */
    priced_option *by_cost;        /* room to sort the job's options in */

    /* The answer, for a job that starts. */
    int64_t option;
    zf_placement placement;
} job_turn;

/* Rules out, without a search, most options that do not fit now. */
static inline bool may_fit(const zf_set *types_with_free, const zf_run_option *option) {
    return option->types &
           types_with_free[option->nodes == 1 ? option->gpus : option->gpus / option->nodes];
}

struct zf_policy {
    const char *name;
    bool has_prices;
    /* Lower values go first, and are fixed on arrival. NULL stands for the order of arrival. */
    double (*priority)(const zf_queued_job *job);
    /* Decides on one job. It may reserve GPUs, until the end of this decision. */
    ruling (*judge)(job_turn *turn);
};

/* The zf policy. Each job takes the option that costs least, counting its wait, its run and the
 * delay to others. If that option's GPUs are busy it reserves them, and later jobs backfill around
 * the reservation. */

/* A wait counts for more than a run, since it leaves other GPUs idle and lengthens the line. */
static const double wait_weight = 2.5;

/* Jobs further back in a line take what is free: their waits would be guesses. */
enum { LOOKAHEAD = 16 };

/* A reservation searches every node, so a large cluster affords few. It also needs few, since GPUs
 * come free more often there. */
static bool may_reserve(const job_turn *turn) {
    int64_t affordable = zf_max(4, zf_min(2048 / turn->cluster->pool_count, 48));
    return turn->ahead < LOOKAHEAD && turn->waiting < affordable;
}

static zf_arrival arrival_of(const zf_queued_job *job) {
    return (zf_arrival){job->arrival_seconds, job->options, job->option_count};
}

static double priority_by_size(const zf_queued_job *job) {
    const zf_arrival arrival = arrival_of(job);
    return job->arrival_seconds + zf_yield_seconds(&arrival);
}

static void price_options(job_turn *turn) {
    for (int64_t i = 0; i < turn->job->option_count; i++) {
        priced_option next = {i, zf_cost_seconds(turn->prices, &turn->job->options[i])};
        int64_t at = i;
        for (; at > 0 && next.cost < turn->by_cost[at - 1].cost; at--)
            turn->by_cost[at] = turn->by_cost[at - 1];
        turn->by_cost[at] = next;
    }
}

/* Keeps the cheapest option that can start now, and gives its cost, or INFINITY. */
static double choose_for_now(job_turn *turn) {
    for (int64_t i = 0; i < turn->job->option_count; i++) {
        turn->option = turn->by_cost[i].option;
        const zf_run_option *option = &turn->job->options[turn->option];
        if (may_fit(turn->types_with_free, option) &&
            zf_place(turn->cluster, option, turn->now_seconds, &turn->placement))
            return turn->by_cost[i].cost;
    }
    return INFINITY;
}

/* Keeps the cheapest option that costs under `least` even with its wait, and gives its start, or
 * NAN. No such option fits now. */
static double choose_for_later(job_turn *turn, double least) {
    double start_seconds = NAN;
    for (int64_t i = 0; i < turn->job->option_count && turn->by_cost[i].cost < least; i++) {
        const priced_option at = turn->by_cost[i];
        zf_placement placement;
        double latest = turn->now_seconds + (least - at.cost) / wait_weight;
        double start = zf_place_later(turn->cluster, &turn->job->options[at.option],
                                      turn->now_seconds, latest, &placement);
        double cost = at.cost + wait_weight * (start - turn->now_seconds);
        if (cost < least) {
            least = cost;
            start_seconds = start;
            turn->option = at.option;
            turn->placement = placement;
        }
    }
    return start_seconds;
}

static ruling judge_by_cost(job_turn *turn) {
    price_options(turn);
    double cost_now = choose_for_now(turn);
    double later_seconds = may_reserve(turn) ? choose_for_later(turn, cost_now) : NAN;
    if (isnan(later_seconds))
        return isfinite(cost_now) ? STARTS : BLOCKED;
    zf_cluster_reserve(turn->cluster, &turn->job->options[turn->option],
                       turn->placement.allocations, later_seconds);
    return WAITS;
}

/* The two policies that zf's is measured against. Both serve jobs in order of arrival, start a job
 * as soon as it fits, and let others pass one that does not. */

typedef bool preference(const job_turn *best, const zf_run_option *option,
                        const zf_placement *placement);

/* Puts in `turn` the preferred one of the options with so many GPUs that fit now. */
static bool choose(job_turn *turn, int64_t gpus, preference *is_preferred) {
    turn->option = -1;
    for (int64_t i = 0; i < turn->job->option_count; i++) {
        const zf_run_option *option = &turn->job->options[i];
        zf_placement placement;
        if (option->gpus == gpus && may_fit(turn->types_with_free, option) &&
            zf_place(turn->cluster, option, 0, &placement) &&
            (turn->option < 0 || is_preferred(turn, option, &placement))) {
            turn->option = i;
            turn->placement = placement;
        }
    }
    return turn->option >= 0;
}

static bool is_faster(const job_turn *best, const zf_run_option *option,
                      const zf_placement *placement) {
    (void)placement;
    return option->seconds < best->job->options[best->option].seconds;
}

static ruling judge_opportunistically(job_turn *turn) {
    return choose(turn, turn->job->options[0].gpus, is_faster) ? STARTS : BLOCKED;
}

/* One node before several, then the smallest card, then the fullest node. */
static bool fits_better(const job_turn *best, const zf_run_option *option,
                        const zf_placement *placement) {
    const zf_cluster *cluster = best->cluster;
    if (option->nodes != best->placement.count)
        return option->nodes < best->placement.count;
    const zf_gpu_pool *a = &cluster->pools[placement->allocations[0].pool];
    const zf_gpu_pool *b = &cluster->pools[best->placement.allocations[0].pool];
    int64_t larger_by =
        cluster->types[a->type].card.memory_mib - cluster->types[b->type].card.memory_mib;
    if (larger_by != 0)
        return larger_by < 0;
    return zf_set_count(a->gpus & cluster->nodes[a->node].free_gpus) <
           zf_set_count(b->gpus & cluster->nodes[b->node].free_gpus);
}

static bool is_first_of_its_count(const zf_run_option *options, int64_t index) {
    int64_t first = 0;
    while (options[first].gpus != options[index].gpus)
        first++;
    return first == index;
}

/* Frenzy's plans name only a number of GPUs, and take any card that is large enough. */
static ruling judge_as_frenzy(job_turn *turn) {
    const zf_run_option *options = turn->job->options;
    for (int64_t i = 0; i < turn->job->option_count; i++)
        if (is_first_of_its_count(options, i) && choose(turn, options[i].gpus, fits_better))
            return STARTS;
    return BLOCKED;
}

const zf_policy *zf_policy_named(const char *name) {
    static const zf_policy POLICIES[] = {
        {"zf", .has_prices = true, priority_by_size, judge_by_cost},
        {"frenzy", .judge = judge_as_frenzy},
        {"opportunistic", .judge = judge_opportunistically},
    };
    for (int64_t i = 0; i < ZF_COUNT(POLICIES); i++)
        if (strcmp(POLICIES[i].name, name) == 0)
            return &POLICIES[i];
    return NULL;
}

/* The queue */

typedef struct {
    double priority;
    int64_t number; /* of arrival, which breaks ties */
    zf_queued_job *job;
} ticket;

/* A sub-queue of jobs whose options differ only in run time. If one finds no room neither do the
 * rest, so a decision costs the same however long the queue is. */
typedef struct {
    ticket *tickets; /* the first to be served is last */
    int64_t count, capacity;
    int64_t unseen; /* in this decision */
} line;

enum { REMEMBERED_JOBS = 512, ARRIVALS_A_ROUND = 8 };

struct zf_queue {
    zf_cluster *cluster;
    const zf_policy *policy;
    zf_shadow_prices prices;
    zf_arrival recent[REMEMBERED_JOBS]; /* a ring */
    line *lines;                        /* none is empty between decisions */
    zf_queued_job **started;
    int64_t line_count, line_capacity, started_count, started_capacity;
    priced_option *by_cost;
    int64_t by_cost_capacity, arrivals;
    /* [n][type]: how many pools of that type have n GPUs free, or more. */
    int64_t pools_with_free[ZF_SET_SIZE + 1][ZF_SET_SIZE];
    zf_set types_with_free[ZF_SET_SIZE + 1];
};

/* Adds a pool's free GPUs to the counts, or with -1 takes them out. */
static void count_pool(zf_queue *queue, int64_t index, int64_t sign) {
    const zf_gpu_pool *pool = &queue->cluster->pools[index];
    for (int64_t n = zf_set_count(pool->gpus & queue->cluster->nodes[pool->node].free_gpus); n > 0;
         n--) {
        queue->pools_with_free[n][pool->type] += sign;
        if (queue->pools_with_free[n][pool->type] > 0)
            queue->types_with_free[n] |= zf_set_of(pool->type);
        else
            queue->types_with_free[n] &= ~zf_set_of(pool->type);
    }
}

static void count_pools_of(zf_queue *queue, const zf_queued_job *job, int64_t sign) {
    for (int64_t i = 0; i < job->options[job->option].nodes; i++)
        count_pool(queue, job->allocations[i].pool, sign);
}

zf_queue *zf_queue_open(zf_cluster *cluster, const zf_policy *policy) {
    zf_queue *queue = ZF_NEW(zf_queue, 1);
    *queue = (zf_queue){cluster, .policy = policy};
    zf_cluster_link_pools(cluster);
    for (int64_t i = 0; i < cluster->pool_count; i++)
        count_pool(queue, i, 1);
    return queue;
}

void zf_queue_close(zf_queue *queue) {
    for (int64_t i = 0; i < queue->line_count; i++)
        free(queue->lines[i].tickets);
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
    ZF_GROW(queue->lines, queue->line_capacity, queue->line_count + 1);
    queue->lines[queue->line_count] = (line){0};
    return &queue->lines[queue->line_count++];
}

static bool goes_before(const ticket *a, const ticket *b) {
    return a->priority != b->priority ? a->priority < b->priority : a->number < b->number;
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
    ZF_GROW(self->tickets, self->capacity, self->count + 1);
    memmove(&self->tickets[at + 1], &self->tickets[at],
            (size_t)(self->count++ - at) * sizeof(ticket));
    self->tickets[at] = *newcomer;
}

void zf_queue_add(zf_queue *queue, zf_queued_job *job) {
    queue->recent[queue->arrivals % REMEMBERED_JOBS] = arrival_of(job);
    if (queue->policy->has_prices &&
        (queue->arrivals < ZF_SETTLING_ROUNDS || queue->arrivals % ARRIVALS_A_ROUND == 0))
        zf_shadow_prices_adjust(&queue->prices, queue->cluster, queue->recent,
                                zf_min(queue->arrivals + 1, REMEMBERED_JOBS), job->arrival_seconds,
                                1);
    ZF_GROW(queue->by_cost, queue->by_cost_capacity, job->option_count);
    double priority = queue->policy->priority ? queue->policy->priority(job) : 0;
    join(line_for(queue, job), &(ticket){priority, queue->arrivals++, job});
}

void zf_queue_finish(zf_queue *queue, const zf_queued_job *job) {
    count_pools_of(queue, job, -1);
    zf_cluster_release(queue->cluster, &job->options[job->option], job->allocations);
    count_pools_of(queue, job, 1);
}

static bool may_start(const zf_queue *queue, const line *self) {
    const zf_queued_job *job = self->tickets[0].job;
    for (int64_t i = 0; self->unseen > 0 && i < job->option_count; i++)
        if (may_fit(queue->types_with_free, &job->options[i]))
            return true;
    return false;
}

/* Whether any job not yet judged could start; if none could, more reservations would change
 * nothing. Free GPUs only get fewer during a decision, so `*line_index` never goes back. */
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

static void start(zf_queue *queue, zf_queued_job *job, const job_turn *turn) {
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

static void serve(zf_queue *queue, line *self, job_turn *turn) {
    turn->ahead = self->count - self->unseen;
    ticket *next = &self->tickets[--self->unseen];
    turn->job = next->job;
    ruling decided = queue->policy->judge(turn);
    turn->waiting += decided == WAITS;
    if (decided == BLOCKED)
        self->unseen = 0;
    if (decided != STARTS)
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
    job_turn turn = {queue->cluster, &queue->prices, .now_seconds = now_seconds,
                     .types_with_free = queue->types_with_free, .by_cost = queue->by_cost};
    queue->started_count = 0;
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

#include "sched/queue.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "sched/slurm/model.h"

/* One job's turn in a decision. */
typedef struct {
    zf_cluster *cluster;
    const zf_queued_job *job;
    const zf_set *types_with_free; /* [n]: types with n GPUs free on some node */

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
    /* Says whether the job starts now. NULL where that is left to the model of Slurm. */
    bool (*starts)(job_turn *turn);
};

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

static bool starts_opportunistically(job_turn *turn) {
    return choose(turn, turn->job->options[0].gpus, is_faster);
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
static bool starts_as_frenzy(job_turn *turn) {
    const zf_run_option *options = turn->job->options;
    for (int64_t i = 0; i < turn->job->option_count; i++)
        if (is_first_of_its_count(options, i) && choose(turn, options[i].gpus, fits_better))
            return true;
    return false;
}

const zf_policy *zf_policy_named(const char *name) {
    static const zf_policy POLICIES[] = {
        {"zf", NULL},
        {"frenzy", starts_as_frenzy},
        {"opportunistic", starts_opportunistically},
    };
    for (int64_t i = 0; i < ZF_COUNT(POLICIES); i++)
        if (strcmp(POLICIES[i].name, name) == 0)
            return &POLICIES[i];
    return NULL;
}

/* The baselines' queue */

typedef struct {
    int64_t number; /* of arrival */
    zf_queued_job *job;
} ticket;

/* A sub-queue of jobs whose options differ only in run time. If one finds no room neither do the
 * rest, so a decision costs the same however long the queue is. */
typedef struct {
    ticket *tickets; /* in order of arrival; those before `first` have started */
    int64_t first, count, capacity;
    bool is_blocked; /* in this decision */
} line;

struct zf_queue {
    zf_slurm_model *slurm; /* if there is one, nothing below is used */
    zf_cluster *cluster;
    const zf_policy *policy;
    line *lines; /* none is empty between decisions */
    zf_queued_job **started;
    int64_t line_count, line_capacity, started_count, started_capacity, arrivals;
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
    *queue =
        (zf_queue){policy->starts ? NULL : zf_slurm_model_open(cluster), cluster, .policy = policy};
    zf_cluster_link_pools(cluster);
    for (int64_t i = 0; i < cluster->pool_count; i++)
        count_pool(queue, i, 1);
    return queue;
}

void zf_queue_close(zf_queue *queue) {
    if (queue->slurm)
        zf_slurm_model_close(queue->slurm);
    for (int64_t i = 0; i < queue->line_count; i++)
        free(queue->lines[i].tickets);
    free(queue->lines);
    free(queue->started);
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

void zf_queue_add(zf_queue *queue, zf_queued_job *job) {
    if (queue->slurm) {
        zf_slurm_model_add(queue->slurm, job);
        return;
    }
    line *own = line_for(queue, job);
    ZF_APPEND(own->tickets, own->count, own->capacity, (ticket){queue->arrivals++, job});
}

void zf_queue_finish(zf_queue *queue, const zf_queued_job *job) {
    if (queue->slurm) {
        zf_slurm_model_finish(queue->slurm, job);
        return;
    }
    count_pools_of(queue, job, -1);
    zf_cluster_release(queue->cluster, &job->options[job->option], job->allocations);
    count_pools_of(queue, job, 1);
}

static const ticket *head_of(const line *self) {
    return &self->tickets[self->first];
}

static bool may_start(const zf_queue *queue, const zf_queued_job *job) {
    for (int64_t i = 0; i < job->option_count; i++)
        if (may_fit(queue->types_with_free, &job->options[i]))
            return true;
    return false;
}

/* The line with the earliest job that has not been turned down, or NULL. */
static line *next_line(const zf_queue *queue) {
    line *next = NULL;
    for (line *each = queue->lines; each != queue->lines + queue->line_count; each++)
        if (!each->is_blocked && each->first < each->count &&
            (!next || head_of(each)->number < head_of(next)->number))
            next = each;
    return next;
}

static void start(zf_queue *queue, zf_queued_job *job, const job_turn *turn, double now_seconds) {
    const zf_run_option *option = &job->options[turn->option];
    job->option = turn->option;
    job->allocations = ZF_NEW(zf_allocation, option->nodes);
    memcpy(job->allocations, turn->placement.allocations,
           (size_t)option->nodes * sizeof(zf_allocation));
    count_pools_of(queue, job, -1);
    zf_cluster_take(queue->cluster, option, job->allocations, now_seconds + option->seconds);
    count_pools_of(queue, job, 1);
    queue->started = zf_grow(queue->started, &queue->started_capacity, queue->started_count + 1,
                             sizeof(zf_queued_job *));
    queue->started[queue->started_count++] = job;
}

static void drop_empty_lines(zf_queue *queue) {
    for (int64_t i = queue->line_count - 1; i >= 0; i--) {
        if (queue->lines[i].first == queue->lines[i].count) {
            free(queue->lines[i].tickets);
            queue->lines[i] = queue->lines[--queue->line_count];
        }
    }
}

int64_t zf_queue_decide(zf_queue *queue, double now_seconds, zf_queued_job *const **started) {
    if (queue->slurm)
        return zf_slurm_model_decide(queue->slurm, now_seconds, started);
    job_turn turn = {queue->cluster, .types_with_free = queue->types_with_free};
    queue->started_count = 0;
    for (int64_t i = 0; i < queue->line_count; i++)
        queue->lines[i].is_blocked = !may_start(queue, head_of(&queue->lines[i])->job);
    for (line *next; (next = next_line(queue));) {
        turn.job = head_of(next)->job;
        next->is_blocked = !queue->policy->starts(&turn);
        if (!next->is_blocked)
            start(queue, next->tickets[next->first++].job, &turn, now_seconds);
    }
    drop_empty_lines(queue);
    *started = queue->started;
    return queue->started_count;
}

/* The site has one partition, and priorities that grow with age and fall with the nice value. Its
 * backfill scheduler runs at every event, knows jobs only by their time limits, and plans as far
 * ahead as the longest. */
#include "sched/slurm/model.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "sched/slurm/policy.h"

static const double MAX_AGE_SECONDS = 28 * 24 * 3600; /* PriorityMaxAge, as the manual advises */

enum { BACKFILLED_JOBS = 500 }; /* Slurm's default bf_max_job_test */

typedef struct {
    double order_seconds; /* the arrival and the yield; the lowest has the highest priority */
    zf_queued_job *job;
    zf_run_option option; /* the one that it took */
} pending_job;

struct zf_slurm_model {
    zf_cluster *cluster; /* as Slurm sees it: a GPU is busy until its job's limit */
    zf_cluster expected; /* as `submit` does: until its job's modelled end */
    zf_cluster forecast; /* `expected`, with the jobs that are ahead of a newcomer */
    zf_demand demand;
    double pending_jobs[ZF_SET_SIZE],
        pending_gpu_seconds[ZF_SET_SIZE]; /* by the first of each job's types */

    pending_job *pending; /* the first to be served is last */
    zf_queued_job **started;
    int64_t pending_count, pending_capacity, started_count, started_capacity;
};

static void count_work(double *gpu_seconds, const zf_run_option *option, double sign) {
    gpu_seconds[zf_set_first(option->types)] += sign * (double)option->gpus * option->seconds;
}

static void count_pending(zf_slurm_model *self, const zf_run_option *option, double sign) {
    self->pending_jobs[zf_set_first(option->types)] += sign;
    count_work(self->pending_gpu_seconds, option, sign);
}

zf_slurm_model *zf_slurm_model_open(zf_cluster *cluster) {
    zf_slurm_model *self = ZF_NEW(zf_slurm_model, 1);
    zf_cluster_link_pools(cluster);
    self->cluster = cluster;
    self->expected = self->forecast = *cluster;
    self->expected.nodes = zf_copy_nodes(cluster);
    self->forecast.nodes = zf_copy_nodes(cluster);
    return self;
}

void zf_slurm_model_close(zf_slurm_model *model) {
    free(model->expected.nodes);
    free(model->forecast.nodes);
    free(model->pending);
    free(model->started);
    free(model);
}

/* Submitting */

/* Where a job of this order joins `pending`: all from there on are ahead of it. */
static int64_t place_in_queue(const zf_slurm_model *self, double order_seconds) {
    int64_t at = 0;
    for (int64_t end = self->pending_count; at < end;) {
        int64_t middle = (at + end) / 2;
        if (order_seconds < self->pending[middle].order_seconds)
            at = middle + 1;
        else
            end = middle;
    }
    return at;
}

/* The middle of a long queue is not walked: its work is what the two ends leave of the total. */
static const zf_cluster *forecast_behind(zf_slurm_model *self, int64_t place, double now_seconds) {
    if (place == self->pending_count)
        return &self->expected;
    memcpy(self->forecast.nodes, self->expected.nodes,
           (size_t)self->expected.node_count * sizeof(zf_cluster_node));
    zf_slurm_forecast forecast = zf_slurm_forecast_start(&self->forecast, now_seconds);
    double middle[ZF_SET_SIZE];
    memcpy(middle, self->pending_gpu_seconds, sizeof middle);
    int64_t last = zf_max(place, self->pending_count - BACKFILLED_JOBS);
    for (int64_t i = self->pending_count - 1; i >= last; i--) {
        zf_slurm_forecast_add(&forecast, &self->pending[i].option);
        count_work(middle, &self->pending[i].option, -1);
    }
    for (int64_t i = 0; last > place && i < place; i++)
        count_work(middle, &self->pending[i].option, -1);
    for (int64_t type = 0; last > place && type < self->cluster->type_count; type++)
        if (middle[type] >= 1) /* and not what rounding has left */
            zf_slurm_forecast_spread(&forecast, zf_set_of(type), middle[type]);
    zf_slurm_forecast_finish(&forecast);
    return &self->forecast;
}

/* One --gres names one type, so types are mixed only for a job that has no other way. */
static int64_t choose(const zf_slurm_model *self, const zf_cluster *forecast,
                      const zf_queued_job *job) {
    zf_shadow_prices prices = self->demand.prices;
    zf_prices_add_queue(&prices, self->cluster, self->pending_jobs);
    int64_t chosen = 0;
    double least = INFINITY;
    for (int64_t i = 0; i < job->option_count; i++) {
        const zf_run_option *option = &job->options[i];
        if (option->mixes || zf_slurm_cost_seconds(&prices, option, 0) >= least)
            continue;
        zf_placement placement;
        double start = zf_place_earliest(forecast, option, job->arrival_seconds, &placement);
        double cost = zf_slurm_cost_seconds(&prices, option, start - job->arrival_seconds);
        if (cost < least) {
            least = cost;
            chosen = i;
        }
    }
    return chosen;
}

void zf_slurm_model_add(zf_slurm_model *model, zf_queued_job *job) {
    const zf_arrival arrival = {job->arrival_seconds, job->options, job->option_count};
    zf_demand_add(&model->demand, model->cluster, arrival);
    double order = job->arrival_seconds + zf_slurm_yield_seconds(&arrival, MAX_AGE_SECONDS);
    int64_t place = place_in_queue(model, order);
    job->option = choose(model, forecast_behind(model, place, job->arrival_seconds), job);
    ZF_GROW(model->pending, model->pending_capacity, model->pending_count + 1);
    memmove(&model->pending[place + 1], &model->pending[place],
            (size_t)(model->pending_count++ - place) * sizeof(pending_job));
    model->pending[place] = (pending_job){order, job, job->options[job->option]};
    count_pending(model, &job->options[job->option], 1);
}

void zf_slurm_model_finish(zf_slurm_model *model, const zf_queued_job *job) {
    zf_cluster_release(model->cluster, &job->options[job->option], job->allocations);
    zf_cluster_release(&model->expected, &job->options[job->option], job->allocations);
}

/* Backfilling */

static void start(zf_slurm_model *self, zf_queued_job *job, const zf_run_option *request,
                  const zf_placement *placement, double now_seconds) {
    job->allocations = ZF_NEW(zf_allocation, request->nodes);
    memcpy(job->allocations, placement->allocations,
           (size_t)request->nodes * sizeof(zf_allocation));
    zf_cluster_take(self->cluster, request, job->allocations, now_seconds + request->seconds);
    zf_cluster_take(&self->expected, request, job->allocations,
                    now_seconds + job->options[job->option].seconds);
    count_pending(self, &job->options[job->option], -1);
    self->started = zf_grow(self->started, &self->started_capacity, self->started_count + 1,
                            sizeof(zf_queued_job *));
    self->started[self->started_count++] = job;
}

/* Slurm reserves whole nodes for a job that must wait, however little of them it needs. */
static void reserve(zf_cluster *cluster, const zf_run_option *request, double now_seconds) {
    zf_placement placement;
    double start_seconds = zf_place_later(cluster, request, now_seconds, INFINITY, &placement);
    for (zf_allocation *taken = placement.allocations;
         taken < placement.allocations + placement.count; taken++)
        taken->gpus = cluster->nodes[cluster->pools[taken->pool].node].gpus;
    zf_cluster_reserve(cluster, request, placement.allocations, start_seconds);
}

static zf_run_option request_of(const pending_job *pending) {
    zf_run_option request = pending->option;
    request.seconds = zf_slurm_limit_seconds(request.seconds);
    return request;
}

/* Sets the types with so many GPUs free on some node, for each number. */
static void find_free(const zf_cluster *cluster, zf_set *types_with_free) {
    memset(types_with_free, 0, (ZF_SET_SIZE + 1) * sizeof(zf_set));
    for (const zf_gpu_pool *pool = cluster->pools; pool != cluster->pools + cluster->pool_count;
         pool++)
        types_with_free[zf_set_count(pool->gpus & cluster->nodes[pool->node].free_gpus)] |=
            zf_set_of(pool->type);
    for (int64_t count = ZF_SET_SIZE - 1; count > 0; count--)
        types_with_free[count] |= types_with_free[count + 1];
}

/* A reservation matters only to a later job that could start without it, so it is made only when
 * such a job is found. */
int64_t zf_slurm_model_decide(zf_slurm_model *model, double now_seconds,
                              zf_queued_job *const **started) {
    zf_cluster *cluster = model->cluster;
    pending_job *pending = model->pending;
    zf_set types_with_free[ZF_SET_SIZE + 1];
    find_free(cluster, types_with_free);
    model->started_count = 0;
    int64_t passed = 0, reserved = 0;
    for (int64_t i = model->pending_count - 1;
         i >= 0 && types_with_free[1] && passed < BACKFILLED_JOBS; i--, passed++) {
        const zf_run_option *option = &pending[i].option;
        if (!(option->types & types_with_free[option->gpus / option->nodes]))
            continue;
        const zf_run_option request = request_of(&pending[i]);
        zf_placement placement;
        bool fits = zf_place(cluster, &request, now_seconds, &placement);
        for (; fits && reserved < passed; reserved++) {
            const zf_run_option earlier = request_of(&pending[i + passed - reserved]);
            if (earlier.types & types_with_free[1]) {
                reserve(cluster, &earlier, now_seconds);
                fits = !(earlier.types & request.types) ||
                       zf_place(cluster, &request, now_seconds, &placement);
            }
        }
        if (!fits || !zf_place(cluster, &request, now_seconds, &placement))
            continue;
        start(model, pending[i].job, &request, &placement, now_seconds);
        memmove(&pending[i], &pending[i + 1], (size_t)passed-- * sizeof(pending_job));
        model->pending_count--;
        find_free(cluster, types_with_free);
    }
    if (reserved > 0)
        zf_cluster_drop_reservations(cluster);
    *started = model->started;
    return model->started_count;
}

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

typedef struct {
    double order_seconds; /* the arrival and the yield; the lowest has the highest priority */
    zf_queued_job *job;
} pending_job;

struct zf_slurm_model {
    zf_cluster *cluster; /* as Slurm sees it: a GPU is busy until its job's limit */
    zf_cluster expected; /* as `submit` does: until its job's modelled end */
    zf_cluster forecast; /* `expected`, with the jobs that are ahead of a newcomer */
    zf_demand demand;
    int64_t free_gpus[ZF_SET_SIZE]; /* of each type */
    zf_set free_types;

    pending_job *pending; /* the first to be served is last */
    zf_queued_job **started;
    int64_t pending_count, pending_capacity, started_count, started_capacity;
};

static void count_free(zf_slurm_model *self, int64_t type, int64_t change) {
    self->free_gpus[type] += change;
    self->free_types &= ~zf_set_of(type);
    self->free_types |= self->free_gpus[type] > 0 ? zf_set_of(type) : 0;
}

static void count_job(zf_slurm_model *self, const zf_queued_job *job, int64_t sign) {
    for (int64_t i = 0; i < job->options[job->option].nodes; i++)
        count_free(self, self->cluster->pools[job->allocations[i].pool].type,
                   sign * zf_set_count(job->allocations[i].gpus));
}

zf_slurm_model *zf_slurm_model_open(zf_cluster *cluster) {
    zf_slurm_model *self = ZF_NEW(zf_slurm_model, 1);
    zf_cluster_link_pools(cluster);
    self->cluster = cluster;
    self->expected = self->forecast = *cluster;
    self->expected.nodes = zf_copy_nodes(cluster);
    self->forecast.nodes = zf_copy_nodes(cluster);
    for (int64_t type = 0; type < cluster->type_count; type++)
        count_free(self, type, zf_cluster_gpus(cluster, zf_set_of(type)));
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

static const zf_cluster *forecast_behind(zf_slurm_model *self, int64_t place, double now_seconds) {
    if (place == self->pending_count)
        return &self->expected;
    memcpy(self->forecast.nodes, self->expected.nodes,
           (size_t)self->expected.node_count * sizeof(zf_cluster_node));
    int64_t last = zf_max(place, self->pending_count - ZF_MOST_PENDING);
    for (int64_t i = self->pending_count - 1; i >= last; i--) {
        const zf_queued_job *ahead = self->pending[i].job;
        zf_forecast_add(&self->forecast, &ahead->options[ahead->option], now_seconds);
    }
    return &self->forecast;
}

/* One --gres names one type, so types are mixed only for a job that has no other way. */
static int64_t choose(const zf_slurm_model *self, const zf_cluster *forecast,
                      const zf_queued_job *job) {
    const zf_shadow_prices *prices = &self->demand.prices;
    int64_t chosen = 0;
    double least = INFINITY;
    for (int64_t i = 0; i < job->option_count; i++) {
        const zf_run_option *option = &job->options[i];
        if (option->mixes || zf_slurm_cost_seconds(prices, option, 0) >= least)
            continue;
        zf_placement placement;
        double start = zf_place_earliest(forecast, option, job->arrival_seconds, &placement);
        double cost = zf_slurm_cost_seconds(prices, option, start - job->arrival_seconds);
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
    model->pending[place] = (pending_job){order, job};
}

void zf_slurm_model_finish(zf_slurm_model *model, const zf_queued_job *job) {
    zf_cluster_release(model->cluster, &job->options[job->option], job->allocations);
    zf_cluster_release(&model->expected, &job->options[job->option], job->allocations);
    count_job(model, job, 1);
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
    count_job(self, job, -1);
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

/* Says whether the job started. Where no GPU of its type is free, a reservation changes nothing. */
static bool serve(zf_slurm_model *self, zf_queued_job *job, double now_seconds) {
    zf_run_option request = job->options[job->option];
    if (!(request.types & self->free_types))
        return false;
    request.seconds = zf_slurm_limit_seconds(request.seconds);
    zf_placement placement;
    bool fits = zf_place(self->cluster, &request, now_seconds, &placement);
    if (fits)
        start(self, job, &request, &placement, now_seconds);
    else
        reserve(self->cluster, &request, now_seconds);
    return fits;
}

int64_t zf_slurm_model_decide(zf_slurm_model *model, double now_seconds,
                              zf_queued_job *const **started) {
    model->started_count = 0;
    int64_t passed = 0;
    for (int64_t i = model->pending_count - 1;
         i >= 0 && model->free_types && passed < ZF_MOST_PENDING; i--) {
        if (!serve(model, model->pending[i].job, now_seconds)) {
            passed++;
            continue;
        }
        memmove(&model->pending[i], &model->pending[i + 1], (size_t)passed * sizeof(pending_job));
        model->pending_count--;
    }
    if (passed > 0)
        zf_cluster_drop_reservations(model->cluster);
    *started = model->started;
    return model->started_count;
}

#include "sched/slurm/policy.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"

/* Slurm kills a job that goes over its time, and the times are only modelled. */
static const double LIMIT_FACTOR = 2, LIMIT_MARGIN_SECONDS = 15 * 60;

/* A wait counts for more than a run: smaller jobs will pass, and other GPUs stand idle. */
static const double WAIT_WEIGHT = 2.5;

/* While a type has a queue, work on it delays about this share of as many jobs as now wait. Without
 * it, waits would outweigh all prices in a long queue, and jobs would waste the GPUs they got. */
static const double DELAYED_SHARE = 0.5;

/* Further back in a queue, which GPUs a job gets is a guess, and only its work matters. */
enum { PLACED_JOBS = 32 };

/* Prices move slowly, so once they have settled few submissions need to work on them. */
enum { SUBMISSIONS_A_ROUND = 4, MOST_ROUNDS = 16 };

void zf_demand_remember(zf_demand *demand, zf_arrival job) {
    demand->recent[demand->next] = job;
    demand->next = (demand->next + 1) % ZF_REMEMBERED_JOBS;
    demand->count = zf_min(demand->count + 1, ZF_REMEMBERED_JOBS);
}

/* A lull counts as the submissions that it had time for, or the prices of a busy week would
 * outlast a quiet one. */
static int64_t rounds_for_lull(const zf_demand *demand, double now_seconds) {
    if (demand->count == 0)
        return 0;
    const zf_arrival *oldest = &demand->recent[demand->next % demand->count];
    const zf_arrival *latest = &demand->recent[(demand->next + demand->count - 1) % demand->count];
    double share =
        (now_seconds - latest->arrival_seconds) / fmax(now_seconds - oldest->arrival_seconds, 1);
    return (int64_t)fmax(0, fmin(share * (double)demand->count / SUBMISSIONS_A_ROUND, MOST_ROUNDS));
}

void zf_demand_add(zf_demand *demand, const zf_cluster *cluster, zf_arrival job) {
    bool is_due = ++demand->submissions <= ZF_SETTLING_ROUNDS ||
                  demand->submissions % SUBMISSIONS_A_ROUND == 0;
    int64_t rounds = zf_max(is_due, rounds_for_lull(demand, job.arrival_seconds));
    zf_demand_remember(demand, job);
    if (rounds > 0)
        zf_shadow_prices_adjust(&demand->prices, cluster, demand->recent, demand->count,
                                job.arrival_seconds, rounds);
}

void zf_prices_add_queue(zf_shadow_prices *prices, const zf_cluster *cluster,
                         const double *waiting) {
    for (int64_t type = 0; type < cluster->type_count; type++)
        if (waiting[type] > 0)
            prices->of_type[type] +=
                DELAYED_SHARE * waiting[type] / (double)zf_cluster_gpus(cluster, zf_set_of(type));
}

double zf_slurm_limit_seconds(double run_seconds) {
    return 60 * ceil((LIMIT_FACTOR * run_seconds + LIMIT_MARGIN_SECONDS) / 60);
}

/* A job that yielded for longer than it can age would never pass the newcomers. The bound is
 * approached smoothly, so that the largest jobs stay in order of size. */
double zf_slurm_yield_seconds(const zf_arrival *job, double max_age_seconds) {
    return 1 / (1 / zf_yield_seconds(job) + 2 / max_age_seconds);
}

zf_cluster_node *zf_copy_nodes(const zf_cluster *cluster) {
    return memcpy(ZF_NEW(zf_cluster_node, cluster->node_count), cluster->nodes,
                  (size_t)cluster->node_count * sizeof(zf_cluster_node));
}

zf_slurm_forecast zf_slurm_forecast_start(zf_cluster *cluster, double now_seconds) {
    zf_slurm_forecast forecast = {cluster, .now_seconds = now_seconds};
    for (int64_t i = 0; i < cluster->pool_count; i++)
        forecast.gpus[cluster->pools[i].type] += zf_set_count(cluster->pools[i].gpus);
    return forecast;
}

bool zf_slurm_forecast_spread(zf_slurm_forecast *forecast, zf_set types, double gpu_seconds) {
    int64_t gpus = 0;
    for (zf_set rest = types; rest; rest &= rest - 1)
        gpus += forecast->gpus[zf_set_first(rest)];
    for (zf_set rest = gpus > 0 ? types : 0; rest; rest &= rest - 1)
        forecast->delay_seconds[zf_set_first(rest)] += gpu_seconds / (double)gpus;
    return gpus > 0;
}

bool zf_slurm_forecast_add(zf_slurm_forecast *forecast, const zf_run_option *job) {
    zf_set open_types = 0;
    for (zf_set rest = job->types; rest; rest &= rest - 1)
        if (forecast->gpus[zf_set_first(rest)] > 0 &&
            forecast->placed[zf_set_first(rest)] < PLACED_JOBS)
            open_types |= zf_set_of(zf_set_first(rest));
    if (!open_types)
        return zf_slurm_forecast_spread(forecast, job->types, (double)job->gpus * job->seconds);
    zf_cluster *cluster = forecast->cluster;
    zf_placement placement;
    double start_seconds = zf_place_earliest(cluster, job, forecast->now_seconds, &placement);
    for (; open_types; open_types &= open_types - 1)
        forecast->placed[zf_set_first(open_types)]++;
    for (int64_t i = 0; !isnan(start_seconds) && i < placement.count; i++)
        zf_node_mark_busy(&cluster->nodes[cluster->pools[placement.allocations[i].pool].node],
                          placement.allocations[i].gpus, start_seconds + job->seconds);
    return !isnan(start_seconds);
}

void zf_slurm_forecast_finish(const zf_slurm_forecast *forecast) {
    const zf_cluster *cluster = forecast->cluster;
    double now = forecast->now_seconds;
    for (const zf_gpu_pool *pool = cluster->pools; pool != cluster->pools + cluster->pool_count;
         pool++) {
        zf_cluster_node *node = &cluster->nodes[pool->node];
        double delay = forecast->delay_seconds[pool->type];
        for (zf_set gpus = delay > 0 ? pool->gpus : 0; gpus; gpus &= gpus - 1) {
            int64_t gpu = zf_set_first(gpus);
            double free_from =
                node->free_gpus & zf_set_of(gpu) ? now : node->busy_until_seconds[gpu];
            zf_node_mark_busy(node, zf_set_of(gpu), fmax(free_from, now) + delay);
        }
    }
}

double zf_slurm_cost_seconds(const zf_shadow_prices *prices, const zf_run_option *option,
                             double wait_seconds) {
    return prices ? zf_cost_seconds(prices, option) + WAIT_WEIGHT * wait_seconds
                  : option->seconds + wait_seconds;
}

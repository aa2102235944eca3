#include "sched/slurm/policy.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"

/* Slurm kills a job that goes over its time, and the times are only modelled. */
static const double LIMIT_FACTOR = 2, LIMIT_MARGIN_SECONDS = 15 * 60;

/* A wait counts for more than a run: smaller jobs will pass, and other GPUs stand idle. */
static const double WAIT_WEIGHT = 2.5;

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

bool zf_forecast_add(zf_cluster *forecast, const zf_run_option *job, double now_seconds) {
    zf_placement placement;
    double start_seconds = zf_place_earliest(forecast, job, now_seconds, &placement);
    if (isnan(start_seconds))
        return false;
    for (const zf_allocation *taken = placement.allocations;
         taken < placement.allocations + placement.count; taken++)
        zf_node_mark_busy(&forecast->nodes[forecast->pools[taken->pool].node], taken->gpus,
                          start_seconds + job->seconds);
    return true;
}

double zf_slurm_cost_seconds(const zf_shadow_prices *prices, const zf_run_option *option,
                             double wait_seconds) {
    return prices ? zf_cost_seconds(prices, option) + WAIT_WEIGHT * wait_seconds
                  : option->seconds + wait_seconds;
}

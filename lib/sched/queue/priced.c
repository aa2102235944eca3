/* The zf policy. Each job takes the option that costs least, counting its wait, its run and the
 * delay to others. If that option's GPUs are busy it books them, and the jobs behind it plan around
 * the booking. */
#include <math.h>

#include "sched/queue/policy.h"

/* A job yields to smaller ones that come later, but only to those that arrive within this many
 * times its GPU-seconds. After that it is first in line, so none starves. */
static const double yielding = 3;

/* A wait counts for more than a run, since it leaves other GPUs idle and lengthens the line. */
static const double wait_weight = 2.5;

/* Jobs further back in a line take what is free: their waits would be guesses. */
enum { LOOKAHEAD = 16 };

/* A booking searches every node, so a large cluster affords few. It also needs few, since GPUs
 * come back more often there. */
static bool may_book(const zf_turn *turn) {
    int64_t affordable = zf_max(4, zf_min(2048 / turn->cluster->pool_count, 48));
    return turn->ahead < LOOKAHEAD && turn->waiting < affordable;
}

static double rank_by_size(const zf_queued_job *job) {
    double gpu_seconds = INFINITY;
    for (int64_t i = 0; i < job->option_count; i++)
        gpu_seconds = fmin(gpu_seconds, job->options[i].seconds * (double)job->options[i].gpus);
    return job->arrival_seconds + yielding * gpu_seconds;
}

static void price_options(zf_turn *turn) {
    for (int64_t i = 0; i < turn->job->option_count; i++) {
        zf_priced_option next = {i, zf_cost_seconds(turn->prices, &turn->job->options[i])};
        int64_t at = i;
        for (; at > 0 && next.cost < turn->by_cost[at - 1].cost; at--)
            turn->by_cost[at] = turn->by_cost[at - 1];
        turn->by_cost[at] = next;
    }
}

/* Keeps the cheapest option that can start now, and gives its cost, or INFINITY. */
static double choose_for_now(zf_turn *turn) {
    for (int64_t i = 0; i < turn->job->option_count; i++) {
        turn->option = turn->by_cost[i].option;
        const zf_run_option *option = &turn->job->options[turn->option];
        if (zf_may_fit(turn->roomy_types, option) &&
            zf_place_at(turn->cluster, option, turn->now_seconds, &turn->placement))
            return turn->by_cost[i].cost;
    }
    return INFINITY;
}

/* Keeps the cheapest option that costs under `least` even with its wait, and gives its start, or
 * NAN. No such option fits now. */
static double choose_for_later(zf_turn *turn, double least) {
    double start_seconds = NAN;
    for (int64_t i = 0; i < turn->job->option_count && turn->by_cost[i].cost < least; i++) {
        const zf_priced_option at = turn->by_cost[i];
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

static zf_ruling judge_by_cost(zf_turn *turn) {
    price_options(turn);
    double cost_now = choose_for_now(turn);
    double later_seconds = may_book(turn) ? choose_for_later(turn, cost_now) : NAN;
    if (isnan(later_seconds))
        return isfinite(cost_now) ? ZF_STARTS : ZF_BLOCKED;
    zf_cluster_reserve(turn->cluster, &turn->job->options[turn->option],
                       turn->placement.allocations, later_seconds);
    return ZF_WAITS;
}

const zf_policy zf_priced_policy = {"zf", .has_prices = true, rank_by_size, judge_by_cost};

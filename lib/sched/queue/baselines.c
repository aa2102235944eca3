/* The two policies that zf's is measured against. Both serve jobs in order of arrival, start a job
 * as soon as it fits, and let others pass one that does not. */
#include "sched/queue/policy.h"

typedef bool preference(const zf_turn *best, const zf_run_option *option,
                        const zf_placement *placement);

/* Puts in `turn` the preferred one of the options with so many GPUs that fit now. */
static bool choose(zf_turn *turn, int64_t gpus, preference *is_preferred) {
    turn->option = -1;
    for (int64_t i = 0; i < turn->job->option_count; i++) {
        const zf_run_option *option = &turn->job->options[i];
        zf_placement placement;
        if (option->gpus == gpus && zf_may_fit(turn->roomy_types, option) &&
            zf_place(turn->cluster, option, &placement) &&
            (turn->option < 0 || is_preferred(turn, option, &placement))) {
            turn->option = i;
            turn->placement = placement;
        }
    }
    return turn->option >= 0;
}

static bool is_faster(const zf_turn *best, const zf_run_option *option,
                      const zf_placement *placement) {
    (void)placement;
    return option->seconds < best->job->options[best->option].seconds;
}

static zf_ruling judge_opportunistically(zf_turn *turn) {
    return choose(turn, turn->job->options[0].gpus, is_faster) ? ZF_STARTS : ZF_BLOCKED;
}

const zf_policy zf_opportunistic_policy = {"opportunistic", .judge = judge_opportunistically};

/* One node before several, then the smallest card, then the fullest node. */
static bool fits_better(const zf_turn *best, const zf_run_option *option,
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

/* A plan of Frenzy's is a number of GPUs, on any card that is large enough. */
static zf_ruling judge_as_frenzy(zf_turn *turn) {
    const zf_run_option *options = turn->job->options;
    for (int64_t i = 0; i < turn->job->option_count; i++)
        if (is_first_of_its_count(options, i) && choose(turn, options[i].gpus, fits_better))
            return ZF_STARTS;
    return ZF_BLOCKED;
}

const zf_policy zf_frenzy_policy = {"frenzy", .judge = judge_as_frenzy};

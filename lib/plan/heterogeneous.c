#include "plan/heterogeneous.h"

#include <stdlib.h>

#include "base/memory.h"
#include "predict/fit.h"

/* A smaller gain is within the speed model's error. */
static const double least_gain = 1.05;

typedef struct {
    int64_t count;
    zf_node nodes[ZF_MOST_NODES]; /* one for each allocation of the placement */
    zf_gpu cards[ZF_MOST_NODES];
    zf_capacity least; /* all ranks have one layout, which the smallest card and host must hold */
} group;

static void describe_group(const zf_plan *plan, const zf_cluster *cluster,
                           const zf_placement *placement, group *found) {
    int64_t gpus = plan->gpus / plan->nodes;
    found->count = placement->count;
    found->least = (zf_capacity){
        .device_bytes = INT64_MAX, .host_bytes = INT64_MAX, .node = zf_usual_node(plan->gpu)};
    for (int64_t i = 0; i < found->count; i++) {
        const zf_gpu_pool *pool = &cluster->pools[placement->allocations[i].pool];
        int64_t free_bytes = cluster->nodes[pool->node].free_host_bytes / gpus;
        found->nodes[i] = zf_gpu_pool_node(cluster, pool);
        found->cards[i] = *found->nodes[i].gpu;
        if (found->count > plan->nodes) /* NVLink joins only cards of one kind */
            found->cards[i].nvlink_gpus = 0;
        found->nodes[i].gpu = &found->cards[i];
        found->nodes[i].gpus = gpus;
        found->least.device_bytes =
            zf_min(found->least.device_bytes, found->nodes[i].gpu->memory_mib << 20);
        found->least.host_bytes =
            zf_min(found->least.host_bytes, zf_max(free_bytes, plan->candidate.host_bytes));
    }
}

/* The time of the kernels alone, which is what grows with a rank's batch. */
static double working_seconds(const zf_plan *plan, const zf_node *node) {
    zf_speed speed = zf_speed_on(plan->work, &plan->candidate.strategy, node);
    return speed.parts[ZF_TIME_GEMMS] + speed.parts[ZF_TIME_ATTENTION] +
           speed.parts[ZF_TIME_TRAFFIC] + speed.parts[ZF_TIME_LAUNCHES];
}

/* Gives each node one of `chunks` equal parts of the batch, and then each further part to the
 * node that would finish it first. */
static void distribute(const zf_plan *plan, const group *nodes, int64_t chunks, int32_t *counts) {
    double cost[ZF_MOST_NODES];
    for (int64_t i = 0; i < nodes->count; i++) {
        cost[i] = working_seconds(plan, &nodes->nodes[i]);
        counts[i] = 1;
    }
    for (int64_t left = chunks - nodes->count; left > 0; left--) {
        int64_t next = 0;
        for (int64_t i = 1; i < nodes->count; i++)
            if ((counts[i] + 1) * cost[i] < (counts[next] + 1) * cost[next])
                next = i;
        counts[next]++;
    }
}

static zf_speed slowest_speed(const zf_plan *plan, const group *nodes) {
    zf_speed slowest = {0};
    for (int64_t i = 0; i < nodes->count; i++) {
        zf_strategy own = plan->candidate.strategy;
        own.grad_accum = zf_divide_up(plan->batches[i], own.micro_batch);
        own.micro_batch = zf_divide_up(plan->batches[i], own.grad_accum);
        zf_speed speed = zf_speed_on(plan->work, &own, &nodes->nodes[i]);
        if (speed.step_seconds > slowest.step_seconds)
            slowest = speed;
    }
    return slowest;
}

/* The largest batch needs more memory than an equal one did, so its micro-batches are chosen anew.
 */
static bool list_candidates(const zf_plan *unequal, const group *nodes, zf_candidates *fitting) {
    zf_job job = *unequal->job;
    job.gpus = unequal->gpus;
    job.strategy = unequal->candidate.strategy;
    job.open.dp = job.open.offload = job.open.zero_stage = false;
    job.rank_batches = ZF_NEW(int64_t, unequal->gpus);
    for (int64_t rank = 0; rank < unequal->gpus; rank++)
        job.rank_batches[rank] = zf_plan_rank_batch(unequal, rank);
    zf_error ignored;
    bool fits = zf_candidates_of(&job, job.open, false, fitting, &ignored);
    if (fits)
        zf_keep_fitting(unequal->work, job.open, &nodes->least, ZF_KEEP_ALL, fitting);
    free(job.rank_batches);
    return fits;
}

/* Improves `best` if it can, with batches that are multiples of `chunk` records. */
static void try_chunks(const zf_plan *equal, const group *nodes, int64_t chunk, zf_plan *best) {
    zf_plan unequal = *equal;
    unequal.batch_count = nodes->count;
    distribute(equal, nodes, equal->job->global_batch / equal->gpus / chunk * nodes->count,
               unequal.batches);
    for (int64_t i = 0; i < nodes->count; i++)
        unequal.batches[i] *= (int32_t)chunk;
    zf_candidates fitting;
    if (!list_candidates(&unequal, nodes, &fitting))
        return;
    for (int64_t i = 0; i < fitting.count; i++) {
        unequal.candidate = fitting.items[i];
        unequal.speed = slowest_speed(&unequal, nodes);
        if (unequal.speed.step_seconds < best->speed.step_seconds)
            *best = unequal;
    }
}

/* Single sequences balance best, but a batch with few divisors makes small micro-batches. */
void zf_balance_plan(zf_plan *plan, const zf_cluster *cluster, const zf_placement *placement) {
    const zf_job *job = plan->job;
    if (job->engine != ZF_ENGINE_ZF || job->rank_batches || !job->open.grad_accum)
        return;
    group nodes;
    describe_group(plan, cluster, placement, &nodes);
    zf_plan best = *plan;
    try_chunks(plan, &nodes, plan->candidate.strategy.micro_batch, &best);
    if (job->open.micro_batch)
        try_chunks(plan, &nodes, 1, &best);
    if (best.speed.step_seconds * least_gain < plan->speed.step_seconds)
        *plan = best;
}

static const zf_gpu *card_of(const zf_cluster *cluster, zf_allocation allocation) {
    return &cluster->types[cluster->pools[allocation.pool].type].card;
}

/* One allocation for each free GPU of a known speed, the fastest first. */
static void list_free_cards(const zf_planner *planner, const zf_cluster *cluster, int64_t first,
                            zf_set types, zf_placement *cards) {
    int64_t node = cluster->pools[first].node;
    double seconds[ZF_SET_SIZE];
    cards->count = 0;
    for (int64_t i = first; i < cluster->pool_count && cluster->pools[i].node == node; i++) {
        const zf_gpu_pool *pool = &cluster->pools[i];
        const zf_gpu *card = &cluster->types[pool->type].card;
        const zf_node alone = zf_usual_node(card);
        double own =
            zf_speed_on(&planner->own.work, &planner->job->strategy, &alone).parts[ZF_TIME_GEMMS];
        zf_set free_gpus = own > 0 && (types & zf_set_of(pool->type))
                               ? pool->gpus & cluster->nodes[node].free_gpus
                               : 0;
        for (; free_gpus; free_gpus &= free_gpus - 1) {
            int64_t at = cards->count++;
            for (; at > 0 && own < seconds[at - 1]; at--) {
                seconds[at] = seconds[at - 1];
                cards->allocations[at] = cards->allocations[at - 1];
            }
            seconds[at] = own;
            cards->allocations[at] = (zf_allocation){i, zf_set_of(zf_set_first(free_gpus))};
        }
    }
}

static bool suits_all(const zf_plan *plan, const zf_cluster *cluster,
                      const zf_placement *placement) {
    for (int64_t i = 0; i < placement->count; i++)
        if (!zf_plan_fits(plan, card_of(cluster, placement->allocations[i])))
            return false;
    return true;
}

/* As if all were as slow as the last and as small as the smallest, and then with the batches that
 * suit them. */
static bool plan_for(zf_planner *planner, const zf_cluster *cluster, const zf_placement *placement,
                     zf_plan *plan) {
    const zf_gpu_pool *slowest = &cluster->pools[placement->allocations[placement->count - 1].pool];
    zf_hardware hardware = {zf_gpu_pool_node(cluster, slowest),
                            cluster->nodes[slowest->node].free_host_bytes, 1};
    hardware.node.gpus = placement->count;
    zf_gpu unlinked = *hardware.node.gpu; /* NVLink joins only cards of one kind */
    unlinked.nvlink_gpus = 0;
    for (int64_t i = 0; i < placement->count; i++)
        unlinked.memory_mib =
            zf_min(unlinked.memory_mib, card_of(cluster, placement->allocations[i])->memory_mib);
    hardware.node.gpu = &unlinked;
    zf_plans plans = {0};
    zf_error ignored;
    bool found = zf_plans_on(planner, &hardware, false, &plans, &ignored);
    if (found)
        *plan = plans.items[plans.count - 1];
    free(plans.items);
    if (!found || plan->gpus != placement->count || !suits_all(plan, cluster, placement))
        return false;
    plan->gpu = &cluster->types[slowest->type].card;
    plan->mixes = true;
    zf_balance_plan(plan, cluster, placement);
    return true;
}

bool zf_plan_heterogeneous_node(zf_planner *planner, const zf_cluster *cluster, int64_t first,
                                zf_set types, zf_plan *plan, zf_placement *best_placement) {
    zf_placement placement;
    list_free_cards(planner, cluster, first, types, &placement);
    bool found = false;
    for (; placement.count > 1; placement.count--) {
        zf_plan next;
        if (placement.allocations[0].pool == placement.allocations[placement.count - 1].pool ||
            !plan_for(planner, cluster, &placement, &next) ||
            (found && next.speed.step_seconds > plan->speed.step_seconds))
            continue;
        *plan = next;
        *best_placement = placement;
        found = true;
    }
    return found;
}

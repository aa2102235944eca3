#include "plan/balance.h"

#include <stdlib.h>

#include "base/memory.h"
#include "predict/fit.h"

/* A smaller gain is within the speed model's error. */
static const double least_gain = 1.05;

typedef struct {
    int64_t count;
    zf_node nodes[ZF_MOST_NODES]; /* of each share of the placement */
    zf_gpu cards[ZF_MOST_NODES];
    zf_capacity least; /* all ranks have one layout, which the smallest card and host must hold */
} team;

static void gather_team(const zf_choice *choice, const zf_cluster *cluster,
                        const zf_placement *placement, team *found) {
    int64_t gpus = choice->gpus / choice->nodes;
    found->count = placement->share_count;
    found->least = (zf_capacity){.device_bytes = INT64_MAX, .host_bytes = INT64_MAX};
    for (int64_t i = 0; i < found->count; i++) {
        const zf_gpu_pool *pool = &cluster->pools[placement->shares[i].pool];
        int64_t free_bytes = cluster->nodes[pool->node].free_host_bytes / gpus;
        found->nodes[i] = zf_gpu_pool_node(cluster, pool);
        found->cards[i] = *found->nodes[i].gpu;
        if (found->count > choice->nodes) /* NVLink joins only cards of one kind */
            found->cards[i].nvlink_gpus = 0;
        found->nodes[i].gpu = &found->cards[i];
        found->nodes[i].gpus = gpus;
        found->least.device_bytes =
            zf_min(found->least.device_bytes, found->nodes[i].gpu->memory_mib << 20);
        found->least.host_bytes =
            zf_min(found->least.host_bytes, zf_max(free_bytes, choice->footprint.host_bytes));
    }
}

/* The time of the kernels alone, which is what grows with a share. */
static double working_seconds(const zf_choice *choice, const zf_node *node) {
    zf_speed speed = zf_speed_on(choice->work, &choice->footprint.strategy, node);
    return speed.parts[ZF_TIME_PRODUCTS] + speed.parts[ZF_TIME_ATTENTION] +
           speed.parts[ZF_TIME_TRAFFIC] + speed.parts[ZF_TIME_LAUNCHES];
}

/* Deals out `lots`, at least one each, always to the node that would finish it first. */
static void deal(const zf_choice *choice, const team *nodes, int64_t lots, int32_t *dealt) {
    double cost[ZF_MOST_NODES];
    for (int64_t i = 0; i < nodes->count; i++) {
        cost[i] = working_seconds(choice, &nodes->nodes[i]);
        dealt[i] = 1;
    }
    for (int64_t left = lots - nodes->count; left > 0; left--) {
        int64_t next = 0;
        for (int64_t i = 1; i < nodes->count; i++)
            if ((dealt[i] + 1) * cost[i] < (dealt[next] + 1) * cost[next])
                next = i;
        dealt[next]++;
    }
}

static zf_speed slowest_speed(const zf_choice *choice, const team *nodes) {
    zf_speed slowest = {0};
    for (int64_t i = 0; i < nodes->count; i++) {
        zf_strategy own = choice->footprint.strategy;
        own.grad_accum = zf_divide_up(choice->batches[i], own.micro_batch);
        own.micro_batch = zf_divide_up(choice->batches[i], own.grad_accum);
        zf_speed speed = zf_speed_on(choice->work, &own, &nodes->nodes[i]);
        if (speed.step_seconds > slowest.step_seconds)
            slowest = speed;
    }
    return slowest;
}

/* The largest share needs more memory than an equal one did, so its division is made anew. */
static bool list_divisions(const zf_choice *shared, const team *nodes, zf_candidates *fitting) {
    zf_job job = *shared->job;
    job.gpus = shared->gpus;
    job.strategy = shared->footprint.strategy;
    job.strategy.passes = shared->job->strategy.passes;
    job.strategy.recompute = shared->job->strategy.recompute;
    job.open.dp = job.open.offload = job.open.zero_stage = false;
    job.rank_batches = ZF_NEW(int64_t, shared->gpus);
    for (int64_t rank = 0; rank < shared->gpus; rank++)
        job.rank_batches[rank] = zf_choice_batch(shared, rank);
    zf_error ignored;
    bool fits = zf_candidates_of(&job, job.open, false, fitting, &ignored) &&
                zf_keep_fitting(&job, job.open, &nodes->least, fitting, &ignored);
    free(job.rank_batches);
    return fits;
}

/* Improves `best` if it can, with shares that are multiples of `lot`. */
static void try_lots(const zf_choice *equal, const team *nodes, int64_t lot, zf_choice *best) {
    zf_choice shared = *equal;
    shared.batch_count = nodes->count;
    deal(equal, nodes, equal->job->global_batch / equal->gpus / lot * nodes->count, shared.batches);
    for (int64_t i = 0; i < nodes->count; i++)
        shared.batches[i] *= (int32_t)lot;
    zf_candidates fitting;
    if (!list_divisions(&shared, nodes, &fitting))
        return;
    for (int64_t i = 0; i < fitting.count; i++) {
        shared.footprint = fitting.items[i];
        shared.speed = slowest_speed(&shared, nodes);
        if (shared.speed.step_seconds < best->speed.step_seconds)
            *best = shared;
    }
}

/* Single sequences balance best, but a share that few numbers divide makes small micro-batches. */
void zf_balance_choice(zf_choice *choice, const zf_cluster *cluster,
                       const zf_placement *placement) {
    const zf_job *job = choice->job;
    if (job->engine != ZF_ENGINE_ZF || job->rank_batches || !job->open.grad_accum)
        return;
    team nodes;
    gather_team(choice, cluster, placement, &nodes);
    zf_choice best = *choice;
    try_lots(choice, &nodes, choice->footprint.strategy.micro_batch, &best);
    if (job->open.micro_batch)
        try_lots(choice, &nodes, 1, &best);
    if (best.speed.step_seconds * least_gain < choice->speed.step_seconds)
        *choice = best;
}

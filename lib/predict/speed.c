#include "predict/speed.h"

#include <math.h>

#include "base/integers.h"
#include "predict/speed_terms.h"

const char *zf_time_use_name(zf_time_use use) {
    static const char *const names[] = {
        [ZF_TIME_PRODUCTS] = "products",       [ZF_TIME_ATTENTION] = "attention",
        [ZF_TIME_TRAFFIC] = "memory traffic",  [ZF_TIME_LAUNCHES] = "launches",
        [ZF_TIME_COLLECTIVES] = "collectives", [ZF_TIME_BUBBLE] = "pipeline bubble",
        [ZF_TIME_OPTIMIZER] = "optimizer",     [ZF_TIME_PCIE] = "pcie",
        [ZF_TIME_HOST] = "host optimizer",     [ZF_TIME_DRIVE] = "drive"};
    return names[use];
}

double zf_sum_of_parts(const double parts[ZF_TIME_COUNT]) {
    double seconds = 0;
    for (zf_time_use use = 0; use < ZF_TIME_COUNT; use++)
        seconds += parts[use];
    return seconds;
}

/* Fills `parts` with one micro-batch on the last stage, or on one before it. */
static zf_stage_work time_stage(const zf_workload *work, const zf_strategy *strategy,
                                const zf_node *node, bool is_last, double parts[ZF_TIME_COUNT]) {
    static const struct {
        double products, attention, rest;
    } REPEATED[] = {[ZF_RECOMPUTE_FULL] = {1, 1, 1},
                    [ZF_RECOMPUTE_SELECTIVE] = {0, 1, 0},
                    [ZF_RECOMPUTE_SELECTIVE_OP] = {0.5, 0, 1},
                    [ZF_RECOMPUTE_SELECTIVE_LAYER] = {0.5, 0.5, 0.5}};
    const zf_job *job = work->job;
    int64_t all = job->model.shape.layers;
    int64_t layers = is_last ? all / strategy->pp : zf_divide_up(all, strategy->pp);
    double share = (double)layers / (double)all, tp = (double)strategy->tp;
    double ends = work->end_parameters / (strategy->pp > 1 && !job->model.shape.tied ? 2 : 1);
    const zf_stage_work stage = {
        work,
        job,
        strategy,
        node,
        .tokens = (double)strategy->micro_batch * (double)job->seq_len / (double)strategy->cp,
        .layer_share = share,
        .has_head = is_last,
        .dense_parameters = (share * work->dense_parameters + (is_last ? ends : 0)) / tp,
        .expert_parameters =
            share * work->expert_parameters / (double)(zf_expert_tp(job, strategy) * strategy->ep),
        .number_bytes = zf_storage_bytes(job->stack.recipe.compute),
        .repeated_products = REPEATED[strategy->recompute].products,
        .repeated_attention = REPEATED[strategy->recompute].attention,
        .repeated_rest = REPEATED[strategy->recompute].rest,
    };
    zf_time_kernels(&stage, parts);
    zf_time_layer_collectives(&stage, parts);
    return stage;
}

/* The slowest stage sets a pipeline's pace, and the others add the time to fill and drain it. */
static void time_step(const zf_workload *work, const zf_strategy *strategy, const zf_node *node,
                      double parts[ZF_TIME_COUNT]) {
    double last[ZF_TIME_COUNT] = {0}, inner[ZF_TIME_COUNT] = {0};
    const zf_stage_work stage = time_stage(work, strategy, node, true, last);
    if (strategy->pp > 1)
        time_stage(work, strategy, node, false, inner);
    const double *slowest = zf_sum_of_parts(inner) > zf_sum_of_parts(last) ? inner : last;
    for (zf_time_use use = 0; use < ZF_TIME_COUNT; use++)
        parts[use] = (double)strategy->grad_accum * slowest[use];
    parts[ZF_TIME_BUBBLE] =
        zf_sum_of_parts(inner) * (double)(strategy->pp - 1) / (double)strategy->vpp;
    /* On the CPU device the same cores compute and copy, so kernels hide nothing. */
    double hiding_seconds = node->gpu->is_cpu ? 0 : zf_sum_of_parts(slowest);
    zf_time_replica_collectives(&stage, hiding_seconds, parts);
    zf_time_update(&stage, hiding_seconds, parts);
}

zf_speed zf_speed_on(const zf_workload *work, const zf_strategy *strategy, const zf_node *node) {
    const zf_job *job = work->job;
    double tokens = (double)job->global_batch * (double)job->seq_len;
    double steps = job->steps    ? (double)job->steps
                   : job->tokens ? ceil((double)job->tokens / tokens)
                                 : NAN;
    zf_speed speed = {0};
    time_step(work, strategy, node, speed.parts);
    speed.step_seconds = zf_sum_of_parts(speed.parts);
    speed.tokens_per_second = tokens / speed.step_seconds;
    speed.total_seconds = steps * speed.step_seconds;
    return speed;
}

/* The optimizer's step, on the device or the host, and all that crosses PCIe. */
#include <math.h>

#include "base/integers.h"
#include "predict/own_kernels.h"
#include "predict/speed_terms.h"

/* An update made of separate tensor operations sweeps its state this many times more. */
static const double unfused_sweeps = 3.5;

/* Bytes that the host reads and writes for a parameter: zf's state in its one pass of AdamW, the
 * accumulator between windows, and the scaling, update and cast of other stacks. Gradients and new
 * weights add to the first two. */
static const double own_state_bytes = 24, accumulator_bytes = 8, other_update_bytes = 36;

static const double extra_pass_bytes = 8;   /* the fp32 partial gradient, there and back */
static const double automatic_interval = 3; /* the middle of its range */
static const double nvme_bytes_per_second = 6e9, nvme_state_bytes = 24;

/* An update reads the gradient twice, once for its norm, and rewrites the weights and the state. */
static double device_update_bytes(const zf_stack *stack) {
    static const double moments[] = {
        [ZF_ADAM] = 2, [ZF_MOMENTUM] = 1, [ZF_ADAFACTOR] = 2, [ZF_SGD] = 0};
    const zf_recipe *recipe = &stack->recipe;
    double state = zf_storage_bytes(recipe->weights) + zf_storage_bytes(recipe->master) +
                   moments[stack->optimizer.kind] * zf_storage_bytes(recipe->optimizer_states);
    return 2 * zf_storage_bytes(recipe->grads) +
           2 * state * (stack->optimizer.update == ZF_UPDATE_FUSED ? 1 : unfused_sweeps);
}

/* The parameters whose update is this rank's. */
static double owned_parameters(const zf_stage_work *stage) {
    const zf_strategy *strategy = stage->strategy;
    double replicas = (double)(strategy->dp * strategy->cp);
    double expert_ranks = (double)(zf_expert_tp(stage->job, strategy) * strategy->ep);
    double shard =
        (stage->dense_parameters + stage->expert_parameters * expert_ranks / (double)strategy->tp) /
        replicas;
    return stage->work->trained_share *
           (strategy->zero_stage > 0 ? shard : zf_stage_parameters(stage));
}

double zf_device_share(const zf_job *job, const zf_strategy *strategy) {
    if (strategy->offload == ZF_OFFLOAD_ZENFLOW)
        return job->zenflow.topk_ratio;
    if (strategy->offload == ZF_OFFLOAD_OPTIMIZER && strategy->zero_stage == 3)
        return 1 - job->stack.options.deepspeed.offload_ratio;
    return strategy->offload == ZF_OFFLOAD_NONE;
}

double zf_window_steps(const zf_job *job, const zf_strategy *strategy) {
    if (strategy->offload != ZF_OFFLOAD_ZENFLOW)
        return 1;
    return job->zenflow.update_interval ? (double)job->zenflow.update_interval : automatic_interval;
}

/* Gradients go down during backward. The host's update and the upload follow it, unless ZenFlow
 * overlaps them with the next steps. A node's GPUs share its host. */
static void time_host_update(const zf_stage_work *stage, double parameters, double micro_seconds,
                             double parts[ZF_TIME_COUNT]) {
    const zf_job *job = stage->job;
    const zf_strategy *strategy = stage->strategy;
    const zf_node *node = stage->node;
    bool is_own = job->engine == ZF_ENGINE_ZF;
    double steps = zf_window_steps(job, strategy), micro_batches = (double)strategy->grad_accum;
    double on_node = parameters * (double)zf_min(zf_strategy_gpus(strategy), node->gpus);
    double update = is_own ? own_state_bytes + 2 * stage->number_bytes : other_update_bytes;
    double bytes = (update + (steps - 1) * (accumulator_bytes + stage->number_bytes)) / steps;
    double host = on_node * bytes / node->host_bytes_per_second;
    double drive =
        strategy->offload_to_nvme ? on_node * nvme_state_bytes / nvme_bytes_per_second : 0;
    if (is_own) /* it reads and writes beside the update, and only as a window ends */
        drive = fmax(0, drive / steps - host);
    double copy = parameters * stage->number_bytes / node->pcie_bytes_per_second;
    double upload = strategy->offload_parameters ? 0 : copy / steps;
    if (is_own && !node->gpu->is_cpu) /* one unit's weights go up while the next is updated */
        upload = fmax(0, upload - host - drive);
    double download = is_own ? zf_exposed_seconds(copy, micro_batches * micro_seconds)
                             : micro_batches * zf_exposed_seconds(copy, micro_seconds);
    parts[ZF_TIME_PCIE] += download;
    bool overlaps =
        strategy->offload == ZF_OFFLOAD_ZENFLOW && job->zenflow.overlap && !node->gpu->is_cpu;
    double shown = overlaps ? fmax(0, 1 - zf_sum_of_parts(parts) / (host + drive + upload)) : 1;
    parts[ZF_TIME_PCIE] += shown * upload;
    parts[ZF_TIME_HOST] += shown * host;
    parts[ZF_TIME_DRIVE] += shown * drive;
}

/* The zf engine takes a unit over all micro-batches of a pass, so its weights come twice a pass.
 * Of the activations, only each block's input goes out and back. */
static double own_streamed_bytes(const zf_stage_work *stage) {
    const zf_strategy *strategy = stage->strategy;
    const zf_shape *shape = &stage->job->model.shape;
    bool uploads = strategy->offload_parameters && strategy->offload != ZF_OFFLOAD_NONE;
    double weights =
        owned_parameters(stage) * (double)strategy->passes / (double)strategy->grad_accum;
    double inputs = stage->tokens * (double)(shape->layers * shape->hidden);
    return 2 * stage->number_bytes *
           ((uploads ? weights : 0) + (strategy->offload_activations ? inputs : 0));
}

/* What each micro-batch moves: weights for both passes, and saved activations out and back. */
static double streamed_bytes(const zf_stage_work *stage) {
    if (stage->job->engine == ZF_ENGINE_ZF)
        return own_streamed_bytes(stage);
    const zf_strategy *strategy = stage->strategy;
    const zf_workload *work = stage->work;
    const zf_shape *shape = &stage->job->model.shape;
    double inputs = (double)(shape->layers * shape->hidden);
    double others =
        3 * inputs + work->query_channels + work->key_value_channels + 3 * work->mlp_channels;
    double saved = stage->tokens * stage->layer_share *
                   (inputs + (1 - stage->repeated_products) * others) / (double)strategy->tp;
    double shard = zf_stage_parameters(stage) / (double)(strategy->dp * strategy->cp);
    return 2 * stage->number_bytes *
           ((strategy->offload_parameters ? shard : 0) +
            (strategy->offload_activations ? saved : 0));
}

static double device_update_seconds(const zf_stage_work *stage, double owned, double on_device) {
    zf_kernel_rates rates = zf_kernel_rates_of(stage->job, stage->node->gpu);
    if (!zf_runs_own_kernels(stage))
        return on_device * owned * device_update_bytes(&stage->job->stack) /
               rates.memory_bytes_per_second;
    zf_cost own = zf_own_update(stage->work, owned, on_device,
                                zf_window_steps(stage->job, stage->strategy), &rates);
    return own.seconds + own.launches * rates.launch_seconds;
}

void zf_time_update(const zf_stage_work *stage, double micro_seconds, double parts[ZF_TIME_COUNT]) {
    const zf_strategy *strategy = stage->strategy;
    double pcie = stage->node->pcie_bytes_per_second;
    double owned = owned_parameters(stage), on_device = zf_device_share(stage->job, strategy);
    parts[ZF_TIME_OPTIMIZER] += device_update_seconds(stage, owned, on_device);
    parts[ZF_TIME_PCIE] += (double)strategy->grad_accum *
                               zf_exposed_seconds(streamed_bytes(stage) / pcie, micro_seconds) +
                           (double)(strategy->passes - 1) * owned * extra_pass_bytes / pcie;
    if (on_device < 1)
        time_host_update(stage, (1 - on_device) * owned, micro_seconds, parts);
}

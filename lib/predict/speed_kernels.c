/* The kernels of one micro-batch. They run one after another, unless the host issues them slower.
 */
#include <math.h>

#include "predict/own_kernels.h"
#include "predict/speed_terms.h"

/* Large products on cards without a measurement, as a share of the peak; and in fp32. */
static const double unmeasured_share = 0.8, fp32_share = 0.85;

/* A model's products, with their odd shapes, against a benchmark's large ones. From Hopper on, a
 * card that works without pause is also held back by its power limit. */
static const double training_share = 0.85, training_share_on_hopper = 0.75;

static const double fp8_gain = 1.5; /* after scaling and casting */
static const double bandwidth_share = 0.8;

/* Flash attention against large products. From Hopper on, only Transformer Engine's kernels use
 * the new matrix instructions by default. */
static const double flash_share = 0.7, flash_share_on_hopper = 0.42, tuned_share_on_hopper = 0.5;

/* A kernel's start and its last, partly filled wave; and the host's time to issue one. */
static const double kernel_seconds = 6e-6, issue_seconds = 15e-6;

/* ZeRO-3 fetches and releases weights from Python, around every module in every pass. */
static const double hook_seconds = 700e-6;

/* A layer's forward, apart from its products: its kernels, and how many times they read or write a
 * tensor as wide as the hidden state, or as the MLP. Backward takes twice as much. */
typedef struct {
    double kernels, hidden_sweeps, mlp_sweeps;
} layer_cost;

static const layer_cost FUSED = {15, 16, 3}, PLAIN = {25, 24, 3}, PLAIN_RMS_NORM = {45, 50, 5};
/* What is added by each matrix with an adapter, and by the casts of torch.autocast. */
static const layer_cost ADAPTER = {6, 16, 0}, AUTOCAST = {20, 24, 0};

static const double score_sweeps = 8, routing_sweeps = 6, kernels_an_expert = 8;

/* Bytes read and written for a logit, forward and backward. */
static const double plain_logit_bytes = 48, fused_logit_bytes = 12;

/* What kernels get of the device's memory bandwidth, in bytes a second. */
static double traffic_rate(const zf_gpu *gpu) {
    return zf_measured_or(gpu->measured.memory_bytes_per_second,
                          bandwidth_share * gpu->memory_gb_per_second * 1e9);
}

static double product_rate(const zf_recipe *recipe, const zf_gpu *gpu) {
    double tflops = gpu->matmul_tflops ? gpu->matmul_tflops : unmeasured_share * gpu->tensor_tflops;
    double narrow = zf_measured_or(gpu->measured.gemm_flops_per_second, tflops * 1e12);
    if (recipe->compute != ZF_AS_FP32)
        return narrow;
    if (recipe->tf32 && gpu->capability >= ZF_AMPERE)
        return narrow / 2;
    return zf_measured_or(gpu->measured.fp32_gemm_flops_per_second,
                          fp32_share * gpu->fp32_tflops * 1e12);
}

static double attention_share(const zf_job *job, const zf_gpu *gpu) {
    if (job->stack.attention == ZF_ATTENTION_EAGER || gpu->capability < ZF_HOPPER)
        return flash_share;
    return job->engine == ZF_ENGINE_MEGATRON ? tuned_share_on_hopper : flash_share_on_hopper;
}

/* The CPU device cuts every product into the same tiles, so a model's are as fast as any. */
static double product_share(const zf_gpu *gpu) {
    if (gpu->is_cpu)
        return 1;
    return gpu->capability < ZF_HOPPER ? training_share : training_share_on_hopper;
}

zf_kernel_rates zf_kernel_rates_of(const zf_job *job, const zf_gpu *gpu) {
    double large = product_rate(&job->stack.recipe, gpu);
    return (zf_kernel_rates){product_share(gpu) * large, attention_share(job, gpu) * large,
                             traffic_rate(gpu), kernel_seconds, gpu->capability};
}

static const layer_cost *bare_cost(const zf_job *job) {
    const zf_stack *stack = &job->stack;
    if (stack->compile || stack->options.liger || job->engine == ZF_ENGINE_ZF ||
        (job->engine == ZF_ENGINE_MEGATRON && !stack->options.megatron.local_transformer))
        return &FUSED;
    return job->model.shape.norm == ZF_RMS_NORM ? &PLAIN_RMS_NORM : &PLAIN;
}

static layer_cost cost_of_layer(const zf_job *job) {
    const zf_stack *stack = &job->stack;
    double adapters = __builtin_popcount((unsigned)stack->lora.targets);
    double casts = stack->recipe.autocast && !stack->compile;
    layer_cost cost = *bare_cost(job);
    cost.kernels += adapters * ADAPTER.kernels + casts * AUTOCAST.kernels;
    cost.hidden_sweeps += adapters * ADAPTER.hidden_sweeps + casts * AUTOCAST.hidden_sweeps;
    return cost;
}

/* Backward makes a product for the input's gradient, and one for the weight's if that is trained.
 */
static double product_seconds(const zf_stage_work *stage) {
    const zf_stack *stack = &stage->job->stack;
    double passes = stack->lora.rank ? 2 : 3;
    double blocks = stage->layer_share * stage->work->block_weights *
                    (passes + stage->repeated_products) / (stack->recipe.fp8_linear ? fp8_gain : 1);
    double head = stage->has_head ? stage->work->head_weights * passes : 0;
    return 2 * stage->tokens * (blocks + head) / (double)stage->strategy->tp /
           zf_kernel_rates_of(stage->job, stage->node->gpu).gemm_flops_per_second;
}

/* A flash kernel's backward works the scores out again. */
static double attention_seconds(const zf_stage_work *stage) {
    const zf_job *job = stage->job;
    double passes = job->stack.attention == ZF_ATTENTION_FLASH ? 3.5 : 3;
    double flops = stage->tokens * stage->layer_share * stage->work->attention_flops *
                   (passes + stage->repeated_attention) / (double)stage->strategy->tp;
    return flops / zf_kernel_rates_of(job, stage->node->gpu).attention_flops_per_second;
}

static double activation_bytes(const zf_stage_work *stage) {
    const zf_job *job = stage->job;
    const zf_workload *work = stage->work;
    layer_cost cost = cost_of_layer(job);
    double tp = (double)stage->strategy->tp;
    double whole =
        cost.hidden_sweeps * (double)(job->model.shape.layers * job->model.shape.hidden) +
        routing_sweeps * work->routed_channels;
    double rest = whole / (stage->strategy->sequence_parallel ? tp : 1) +
                  cost.mlp_sweeps * work->mlp_channels / tp;
    double scores =
        job->stack.attention == ZF_ATTENTION_EAGER ? score_sweeps * work->scores / tp : 0;
    return stage->tokens * stage->layer_share * stage->number_bytes *
           (rest * (3 + stage->repeated_rest) + scores * (3 + stage->repeated_attention));
}

static double loss_bytes(const zf_stage_work *stage) {
    zf_loss_kind loss = stage->job->stack.loss;
    if (!stage->has_head || loss == ZF_LOSS_CLASSIFIER)
        return 0;
    bool is_plain = loss == ZF_LOSS_PLAIN || loss == ZF_LOSS_VOCAB_PARALLEL;
    return stage->tokens * (double)stage->job->model.shape.vocab / (double)stage->strategy->tp *
           (is_plain ? plain_logit_bytes : fused_logit_bytes);
}

/* Each pass reads the weights, and backward adds to their gradients: this is what makes a small
 * micro-batch slow. */
static double weight_bytes(const zf_stage_work *stage) {
    const zf_recipe *recipe = &stage->job->stack.recipe;
    double casts = recipe->autocast ? zf_storage_bytes(recipe->weights) + stage->number_bytes : 0;
    return zf_stage_parameters(stage) *
           ((2 + stage->repeated_products) * stage->number_bytes + casts +
            2 * stage->work->trained_share * zf_storage_bytes(recipe->grads));
}

static double kernel_count(const zf_stage_work *stage) {
    const zf_job *job = stage->job;
    double looped = job->stack.options.megatron.moe_grouped_gemm
                        ? 1
                        : (double)job->model.shape.experts.count / (double)stage->strategy->ep;
    double forward = zf_stage_layers(stage) * cost_of_layer(job).kernels +
                     stage->layer_share * stage->work->sparse_layers * looped * kernels_an_expert;
    return forward * (3 + stage->repeated_rest);
}

static double host_seconds(const zf_stage_work *stage, double kernels) {
    if (stage->job->engine == ZF_ENGINE_ZF)
        return 0; /* it issues from C */
    bool has_hooks = stage->job->engine == ZF_ENGINE_DEEPSPEED && stage->strategy->zero_stage == 3;
    return kernels * issue_seconds +
           (has_hooks ? stage->work->modules * (2 + stage->repeated_rest) * hook_seconds : 0);
}

static void time_own_kernels(const zf_stage_work *stage, double parts[ZF_TIME_COUNT]) {
    zf_kernel_rates rates = zf_kernel_rates_of(stage->job, stage->node->gpu);
    zf_own_kernels own = zf_own_micro_batch(stage->work, stage->strategy, &rates);
    parts[ZF_TIME_PRODUCTS] += own.products.seconds;
    parts[ZF_TIME_ATTENTION] += own.attention.seconds;
    parts[ZF_TIME_TRAFFIC] += own.sweeps.seconds;
    parts[ZF_TIME_LAUNCHES] +=
        rates.launch_seconds *
        (own.products.launches + own.attention.launches + own.sweeps.launches);
}

void zf_time_kernels(const zf_stage_work *stage, double parts[ZF_TIME_COUNT]) {
    if (zf_runs_own_kernels(stage)) {
        time_own_kernels(stage, parts);
        return;
    }
    double kernels = kernel_count(stage);
    double products = product_seconds(stage), attention = attention_seconds(stage);
    double traffic = (activation_bytes(stage) + loss_bytes(stage) + weight_bytes(stage)) /
                     traffic_rate(stage->node->gpu);
    parts[ZF_TIME_PRODUCTS] += products;
    parts[ZF_TIME_ATTENTION] += attention;
    parts[ZF_TIME_TRAFFIC] += traffic;
    parts[ZF_TIME_LAUNCHES] += fmax(kernels * kernel_seconds,
                                    host_seconds(stage, kernels) - products - attention - traffic);
}

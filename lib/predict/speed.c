#include "predict/speed.h"

#include <math.h>

/* The workload */

/* The keys that a query meets on average. Only a flash kernel skips those that are masked. */
static double context_tokens(const zf_job *job, const zf_layer_shape *layer) {
    double length = zf_job_mean_seq_len(job);
    if (job->stack.attention == ZF_ATTENTION_EAGER || !layer->causal)
        return length;
    double window = layer->window ? fmin((double)layer->window, length) : length;
    return window * (1 - window / (2 * length));
}

/* A token meets the state three times, and its chunk twice for keys and twice for values. */
static void add_delta_net(zf_workload *work, zf_delta_heads heads) {
    double keys = (double)heads.key_size, values = (double)heads.value_size;
    double count = (double)heads.value_heads;
    work->attention_flops += 2 * count * (3 * keys * values + 2 * ZF_DELTA_CHUNK * (keys + values));
    work->query_channels += count * (keys + values);
    work->key_value_channels += count * (keys + values);
}

static void add_attention(zf_workload *work, const zf_layer_shape *layer) {
    double width = (double)(layer->head_size + layer->value_size), heads = (double)layer->heads;
    double context = context_tokens(work->job, layer) +
                     (layer->cross_attention ? zf_job_mean_seq_len(work->job) : 0);
    work->scores += heads * context;
    work->attention_flops += 2 * heads * width * context;
    work->query_channels += heads * width;
    work->key_value_channels += (double)layer->kv_heads * width;
}

static void add_layer(zf_workload *work, const zf_layer_shape *layer) {
    const zf_shape *shape = &work->job->model.shape;
    if (layer->recurs)
        add_delta_net(work, shape->delta_net.heads);
    else
        add_attention(work, layer);
    work->mlp_channels += (double)layer->ffn;
    if (!layer->sparse)
        return;
    const zf_experts *experts = &shape->experts;
    work->mlp_channels += (double)(experts->top_k * experts->ffn + experts->shared_ffn);
    work->routed_channels += (double)(experts->top_k * shape->hidden);
    work->sparse_layers++;
}

/* Adapters are so small a fraction that taking every matrix as square is near enough. */
static double trained_fraction(const zf_job *job, const zf_layout *layout) {
    const zf_lora *lora = &job->stack.lora;
    const zf_shape *shape = &job->model.shape;
    if (layout->graph.has_frozen)
        return (double)layout->partition.total.parameters / (double)zf_shape_parameters(shape);
    double each = 2 * (double)lora->rank * (double)shape->hidden;
    double adapters = (double)shape->layers * __builtin_popcount((unsigned)lora->targets) * each;
    return lora->rank ? fmin(1, adapters / (double)zf_shape_parameters(shape)) : 1;
}

zf_workload zf_workload_of(const zf_job *job) {
    const zf_shape *shape = &job->model.shape;
    zf_parameter_count blocks = zf_shape_count(shape, 0, shape->layers - 1);
    zf_parameter_count head = zf_shape_count(shape, shape->layers, shape->layers);
    zf_workload work = {
        .job = job,
        .block_weights = (double)blocks.multiplied,
        .head_weights = job->stack.loss == ZF_LOSS_CLASSIFIER ? 0 : (double)head.multiplied,
        .dense_parameters = (double)(blocks.total - blocks.parts[ZF_IN_EXPERTS]),
        .expert_parameters = (double)blocks.parts[ZF_IN_EXPERTS],
        .end_parameters = (double)(zf_shape_parameters(shape) - blocks.total),
        .modules = (double)(shape->layers * zf_shape_modules(shape, shape->layers - 1).count),
    };
    for (int64_t i = 0; i < shape->layers; i++) {
        zf_layer_shape layer = zf_shape_layer(shape, i);
        add_layer(&work, &layer);
    }
    if (job->engine == ZF_ENGINE_ZF)
        work.layout = zf_layout_begin(job, &job->strategy);
    work.trained_fraction = trained_fraction(job, &work.layout);
    return work;
}

void zf_workload_free(zf_workload *work) {
    zf_layout_free(&work->layout);
}

/* The terms of a step's time. Each adds its own to an array of parts. */

/* One GPU of a pipeline stage, at work on one micro-batch. */
typedef struct {
    const zf_workload *work;
    const zf_job *job;
    const zf_strategy *strategy;
    const zf_node *node;
    zf_kernel_rates rates;
    double tokens;                /* this context rank's */
    double micro_batches, passes; /* in a mean step */
    double layer_fraction;        /* of the model's layers */
    bool has_head;
    double dense_parameters, expert_parameters; /* that it computes with, ZeRO's shards gathered */
    double element_bytes;                       /* of an activation */
    double frozen_fetched_bytes;                /* as in zf_step_costs */
    double repeated_gemms, repeated_attention, repeated_rest; /* fractions of forward, run again */
} stage_work;

static double stage_parameters(const stage_work *stage) {
    return stage->dense_parameters + stage->expert_parameters;
}

static double stage_layers(const stage_work *stage) {
    return stage->layer_fraction * (double)stage->job->model.shape.layers;
}

const char *zf_time_use_name(zf_time_use use) {
    static const char *const names[] = {
        [ZF_TIME_GEMMS] = "products",          [ZF_TIME_ATTENTION] = "attention",
        [ZF_TIME_TRAFFIC] = "memory traffic",  [ZF_TIME_LAUNCHES] = "launches",
        [ZF_TIME_COLLECTIVES] = "collectives", [ZF_TIME_BUBBLE] = "pipeline bubble",
        [ZF_TIME_OPTIMIZER] = "optimizer",     [ZF_TIME_PCIE] = "pcie",
        [ZF_TIME_HOST] = "host optimizer",     [ZF_TIME_DRIVE] = "drive"};
    return names[use];
}

static double sum_of_parts(const double parts[ZF_TIME_COUNT]) {
    double seconds = 0;
    for (zf_time_use use = 0; use < ZF_TIME_COUNT; use++)
        seconds += parts[use];
    return seconds;
}

/* The kernels of one micro-batch under another stack, by formula. They run one after another,
 * unless Python issues them slower. */

static const double fp8_gain = 1.5; /* after scaling and casting */

/* Python's time to issue a kernel. */
static const double issue_seconds = 15e-6;

/* ZeRO-3 fetches and releases weights from Python, around every module in every pass. */
static const double hook_seconds = 700e-6;

/* A layer's forward, apart from its GEMMs: its kernels, and how many times they read or write a
 * tensor as wide as the hidden state, or as the MLP. Backward takes twice as much. */
typedef struct {
    double kernels, hidden_accesses, mlp_accesses;
} layer_cost;

static const layer_cost FUSED = {15, 16, 3}, PLAIN = {25, 24, 3}, PLAIN_RMS_NORM = {45, 50, 5};
/* What is added by each matrix with an adapter, and by the casts of torch.autocast. */
static const layer_cost ADAPTER = {6, 16, 0}, AUTOCAST = {20, 24, 0};

static const double score_accesses = 8, routing_accesses = 6, kernels_an_expert = 8;

/* Bytes read and written for a logit, forward and backward. */
static const double plain_logit_bytes = 48, fused_logit_bytes = 12;

static const layer_cost *bare_cost(const zf_job *job) {
    const zf_stack *stack = &job->stack;
    if (stack->compile || stack->options.liger ||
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
    cost.hidden_accesses += adapters * ADAPTER.hidden_accesses + casts * AUTOCAST.hidden_accesses;
    return cost;
}

/* Backward makes a GEMM for the input's gradient, and one for the weight's if that is trained.
 */
static double gemm_seconds(const stage_work *stage) {
    const zf_stack *stack = &stage->job->stack;
    double passes = stack->lora.rank ? 2 : 3;
    double blocks = stage->layer_fraction * stage->work->block_weights *
                    (passes + stage->repeated_gemms) / (stack->recipe.fp8_linear ? fp8_gain : 1);
    double head = stage->has_head ? stage->work->head_weights * passes : 0;
    return 2 * stage->tokens * (blocks + head) / (double)stage->strategy->tp /
           stage->rates.gemm_flops_per_second;
}

/* A flash kernel's backward works the scores out again. */
static double attention_seconds(const stage_work *stage) {
    const zf_job *job = stage->job;
    double passes = job->stack.attention == ZF_ATTENTION_FLASH ? 3.5 : 3;
    double flops = stage->tokens * stage->layer_fraction * stage->work->attention_flops *
                   (passes + stage->repeated_attention) / (double)stage->strategy->tp;
    return flops / stage->rates.attention_flops_per_second;
}

static double activation_bytes(const stage_work *stage) {
    const zf_job *job = stage->job;
    const zf_workload *work = stage->work;
    layer_cost cost = cost_of_layer(job);
    double tp = (double)stage->strategy->tp;
    double whole =
        cost.hidden_accesses * (double)(job->model.shape.layers * job->model.shape.hidden) +
        routing_accesses * work->routed_channels;
    double rest = whole / (stage->strategy->sequence_parallel ? tp : 1) +
                  cost.mlp_accesses * work->mlp_channels / tp;
    double scores =
        job->stack.attention == ZF_ATTENTION_EAGER ? score_accesses * work->scores / tp : 0;
    return stage->tokens * stage->layer_fraction * stage->element_bytes *
           (rest * (3 + stage->repeated_rest) + scores * (3 + stage->repeated_attention));
}

static double loss_bytes(const stage_work *stage) {
    zf_loss_kind loss = stage->job->stack.loss;
    if (!stage->has_head || loss == ZF_LOSS_CLASSIFIER)
        return 0;
    bool is_plain = loss == ZF_LOSS_PLAIN || loss == ZF_LOSS_VOCAB_PARALLEL;
    return stage->tokens * (double)stage->job->model.shape.vocab / (double)stage->strategy->tp *
           (is_plain ? plain_logit_bytes : fused_logit_bytes);
}

/* Each pass reads the weights, and backward adds to their gradients: this is what makes a small
 * micro-batch slow. */
static double weight_bytes(const stage_work *stage) {
    const zf_recipe *recipe = &stage->job->stack.recipe;
    double casts = recipe->autocast ? zf_storage_bytes(recipe->weights) + stage->element_bytes : 0;
    return stage_parameters(stage) *
           ((2 + stage->repeated_gemms) * stage->element_bytes + casts +
            2 * stage->work->trained_fraction * zf_storage_bytes(recipe->grads));
}

static double kernel_count(const stage_work *stage) {
    const zf_job *job = stage->job;
    double looped = job->stack.options.megatron.moe_grouped_gemm
                        ? 1
                        : (double)job->model.shape.experts.count / (double)stage->strategy->ep;
    double forward =
        stage_layers(stage) * cost_of_layer(job).kernels +
        stage->layer_fraction * stage->work->sparse_layers * looped * kernels_an_expert;
    return forward * (3 + stage->repeated_rest);
}

static double host_seconds(const stage_work *stage, double kernels) {
    bool has_hooks = stage->job->engine == ZF_ENGINE_DEEPSPEED && stage->strategy->zero_stage == 3;
    return kernels * issue_seconds +
           (has_hooks ? stage->work->modules * (2 + stage->repeated_rest) * hook_seconds : 0);
}

static void time_kernels(const stage_work *stage, double parts[ZF_TIME_COUNT]) {
    double kernels = kernel_count(stage);
    double gemms = gemm_seconds(stage), attention = attention_seconds(stage);
    double traffic = (activation_bytes(stage) + loss_bytes(stage) + weight_bytes(stage)) /
                     stage->rates.memory_bytes_per_second;
    parts[ZF_TIME_GEMMS] += gemms;
    parts[ZF_TIME_ATTENTION] += attention;
    parts[ZF_TIME_TRAFFIC] += traffic;
    parts[ZF_TIME_LAUNCHES] += fmax(kernels * stage->rates.launch_seconds,
                                    host_seconds(stage, kernels) - gemms - attention - traffic);
}

/* The same under the zf engine, from the operations of a whole step. */
static void time_own_kernels(const stage_work *stage, const zf_step_costs *costs,
                             double parts[ZF_TIME_COUNT]) {
    zf_kernel_costs sum = zf_model_costs(stage->job, stage->strategy, costs);
    const zf_cost by_use[] = {[ZF_TIME_GEMMS] = sum.gemms,
                              [ZF_TIME_ATTENTION] = sum.attention,
                              [ZF_TIME_TRAFFIC] = sum.others};
    for (zf_time_use use = 0; use <= ZF_TIME_TRAFFIC; use++) {
        double launching = by_use[use].launches * stage->rates.launch_seconds;
        parts[use] += (by_use[use].seconds - launching) / stage->micro_batches;
        parts[ZF_TIME_LAUNCHES] += launching / stage->micro_batches;
    }
}

/* Collectives. Ranks are numbered by tp first, then cp, dp and pp. */

/* A transfer beside kernels takes multiprocessors and bandwidth from them, so this much shows. */
static const double interference = 0.3;

/* Backward's fraction of a micro-batch, which gradients can travel beside. */
static const double backward_fraction = 2.0 / 3;

/* What shows of `seconds` of transfers that run beside `window_seconds` of kernels. */
static double exposed_seconds(double seconds, double window_seconds) {
    return seconds - (1 - interference) * fmin(seconds, window_seconds);
}

static double passes_of(double repeated) {
    return 2 + repeated;
}

/* Attention and the MLP each end in an all-reduce, or in its two halves. */
static double tensor_seconds(const stage_work *stage, double gemm_seconds) {
    const zf_job *job = stage->job;
    double calls = 2 * 2 * stage_layers(stage) * passes_of(stage->repeated_gemms);
    double bytes = stage->tokens * (double)job->model.shape.hidden * stage->element_bytes;
    double seconds =
        zf_ring_seconds(stage->node, (zf_gpu_group){stage->strategy->tp, 1}, calls * bytes, calls);
    return exposed_seconds(seconds, job->stack.options.async_tp ? gemm_seconds : 0);
}

/* Either the ranks swap tokens for heads, or keys and values go round beside attention, and
 * their gradients too. */
static double context_seconds(const stage_work *stage, double attention_seconds) {
    const zf_strategy *strategy = stage->strategy;
    const zf_gpu_group group = {strategy->cp, strategy->tp};
    double channel_bytes =
        stage->tokens * stage->layer_fraction * stage->element_bytes / (double)strategy->tp;
    double keys = channel_bytes * stage->work->key_value_channels;
    double passes = passes_of(stage->repeated_attention), layers = stage_layers(stage);
    if (stage->job->stack.options.megatron.cp_all_to_all)
        return passes * zf_all_to_all_seconds(stage->node, group,
                                              keys + channel_bytes * stage->work->query_channels,
                                              4 * layers);
    double sends = (passes + 1) * (double)(strategy->cp - 1);
    return exposed_seconds(sends * zf_send_seconds(stage->node, group, keys, layers),
                           attention_seconds);
}

/* Tokens go out to their experts and come back. */
static double expert_seconds(const stage_work *stage) {
    const zf_strategy *strategy = stage->strategy;
    const zf_gpu_group group = {strategy->ep, zf_expert_tp(stage->job, strategy)};
    double bytes = stage->tokens * stage->layer_fraction * stage->work->routed_channels *
                   stage->element_bytes / (double)strategy->tp;
    return 2 * passes_of(stage->repeated_gemms) *
           zf_all_to_all_seconds(stage->node, group, bytes,
                                 stage->layer_fraction * stage->work->sparse_layers);
}

static double pipeline_seconds(const stage_work *stage) {
    const zf_strategy *strategy = stage->strategy;
    const zf_gpu_group group = {strategy->pp, strategy->tp * strategy->cp * strategy->dp};
    double bytes = stage->tokens * (double)stage->job->model.shape.hidden * stage->element_bytes /
                   (double)strategy->tp;
    return 2 * (double)strategy->vpp * zf_send_seconds(stage->node, group, bytes, 1);
}

static void time_layer_collectives(const stage_work *stage, double parts[ZF_TIME_COUNT]) {
    parts[ZF_TIME_COLLECTIVES] += tensor_seconds(stage, parts[ZF_TIME_GEMMS]) +
                                  context_seconds(stage, parts[ZF_TIME_ATTENTION]) +
                                  expert_seconds(stage) + pipeline_seconds(stage);
}

/* One ring over each parameter's replicas, with so many bytes for it. */
static double replica_seconds(const stage_work *stage, double bytes_each) {
    const zf_strategy *strategy = stage->strategy;
    int64_t replicas = strategy->dp * strategy->cp;
    const zf_gpu_group dense = {replicas, strategy->tp};
    int64_t expert_ranks = zf_expert_tp(stage->job, strategy) * strategy->ep;
    const zf_gpu_group experts = {replicas * strategy->tp / expert_ranks, expert_ranks};
    return zf_ring_seconds(stage->node, dense, stage->dense_parameters * bytes_each,
                           stage_layers(stage)) +
           zf_ring_seconds(stage->node, experts, stage->expert_parameters * bytes_each, 0);
}

static bool overlaps_gradients(const zf_job *job, const zf_strategy *strategy) {
    const zf_stack_options *options = &job->stack.options;
    if (job->engine == ZF_ENGINE_DEEPSPEED)
        return zf_deepspeed_overlaps(&options->deepspeed, strategy->zero_stage);
    return job->engine != ZF_ENGINE_MEGATRON || options->megatron.overlap_grad_reduce;
}

/* The zf engine reduces fp32 gradients beside backward. Stage 3 gathers the weights twice a pass;
 * stages 1 and 2 gather what has changed, with nothing to run beside. */
static double own_replica_seconds(const stage_work *stage, double step_seconds) {
    const zf_strategy *strategy = stage->strategy;
    double passes = stage->passes, window = backward_fraction * step_seconds;
    double trained = stage->work->trained_fraction;
    double gradients = replica_seconds(stage, trained * zf_storage_bytes(ZF_AS_FP32));
    double weights = replica_seconds(stage, trained * stage->element_bytes);
    double frozen = replica_seconds(stage, stage->frozen_fetched_bytes / stage_parameters(stage));
    double hot = strategy->offload == ZF_OFFLOAD_ZENFLOW ? zf_topk_ratio(stage->job, strategy) : 0;
    if (strategy->zero_stage == 0)
        return exposed_seconds(2 * gradients, window);
    if (strategy->zero_stage == 3)
        return exposed_seconds(passes * (gradients + 2 * weights + frozen), step_seconds) +
               2 * hot * weights;
    return exposed_seconds((strategy->zero_stage == 2 ? passes : 1) * gradients, window) +
           weights * (1 / zf_window_steps(stage->job, strategy) + 2 * hot);
}

/* From stage 2 on, every micro-batch's gradients are scattered. Stage 3 gathers the weights for
 * each pass as well; below it they are gathered once, or the gradients are, at stage 0. */
static void time_replica_collectives(const stage_work *stage, double micro_seconds,
                                     double parts[ZF_TIME_COUNT]) {
    const zf_stack *stack = &stage->job->stack;
    const zf_strategy *strategy = stage->strategy;
    double trained = stage->work->trained_fraction, micro_batches = stage->micro_batches;
    double gradients = replica_seconds(stage, trained * zf_storage_bytes(stack->recipe.grads));
    double weights = replica_seconds(stage, zf_storage_bytes(stack->recipe.gathered_weights));
    double window =
        overlaps_gradients(stage->job, strategy) ? backward_fraction * micro_seconds : 0;
    double *seconds = &parts[ZF_TIME_COLLECTIVES];
    if (stage->job->engine == ZF_ENGINE_ZF)
        *seconds += own_replica_seconds(stage, micro_batches * micro_seconds);
    else if (strategy->zero_stage == 0)
        *seconds += exposed_seconds(2 * gradients, window);
    else if (strategy->zero_stage == 3)
        *seconds += micro_batches * (exposed_seconds(weights, window / 2) +
                                     exposed_seconds(weights + gradients, window));
    else
        *seconds +=
            (strategy->zero_stage == 2 ? micro_batches : 1) * exposed_seconds(gradients, window) +
            exposed_seconds(trained * weights,
                            stack->options.megatron.overlap_param_gather ? window / 2 : 0);
}

/* The optimizer's step, on the device or the host, and all that crosses PCIe */

/* An update made of separate tensor operations reads and writes its state this much more. */
static const double unfused_accesses = 3.5;

/* Bytes that the host reads and writes for a parameter in the scaling, update and cast of other
 * stacks. */
static const double other_update_bytes = 36;

/* The host pass on compact state does more arithmetic for each byte than that on fp32, and gets
 * this much of its rate: between what `zf-bench host` finds with AVX2 and with AVX-512. */
static const double compact_efficiency = 0.8;

static const double nvme_bytes_per_second = 6e9;

/* Of master weights and moments. */
static const double fp32_state_bytes = 12, compact_state_bytes = 5;

/* An update reads the gradient twice, once for its norm, and rewrites the weights and the state. */
static double device_update_bytes(const zf_stack *stack) {
    static const double moments[] = {
        [ZF_ADAM] = 2, [ZF_MOMENTUM] = 1, [ZF_ADAFACTOR] = 2, [ZF_SGD] = 0};
    const zf_recipe *recipe = &stack->recipe;
    double state = zf_storage_bytes(recipe->weights) + zf_storage_bytes(recipe->master) +
                   moments[stack->optimizer.kind] * zf_storage_bytes(recipe->optimizer_states);
    return 2 * zf_storage_bytes(recipe->grads) +
           2 * state * (stack->optimizer.update == ZF_UPDATE_FUSED ? 1 : unfused_accesses);
}

/* The parameters whose update is this rank's. */
static double owned_parameters(const stage_work *stage) {
    const zf_strategy *strategy = stage->strategy;
    double replicas = (double)(strategy->dp * strategy->cp);
    double expert_ranks = (double)(zf_expert_tp(stage->job, strategy) * strategy->ep);
    double shard =
        (stage->dense_parameters + stage->expert_parameters * expert_ranks / (double)strategy->tp) /
        replicas;
    return stage->work->trained_fraction *
           (strategy->zero_stage > 0 ? shard : stage_parameters(stage));
}

/* The fraction of the parameters that the device updates itself. */
static double device_fraction(const zf_job *job, const zf_strategy *strategy) {
    if (strategy->offload == ZF_OFFLOAD_ZENFLOW)
        return zf_topk_ratio(job, strategy);
    if (strategy->offload == ZF_OFFLOAD_OPTIMIZER && strategy->zero_stage == 3)
        return 1 - job->stack.options.deepspeed.offload_ratio;
    return strategy->offload == ZF_OFFLOAD_NONE;
}

/* What a parameter that the host updates costs, in bytes. */
typedef struct {
    double gradient;    /* on the link, in each step */
    double host, drive; /* read and written, in each window */
} offload_bytes;

/* A step within a window reads the gradient, and reads and writes the accumulator. The last updates
 * the state instead. A window's first compact gradient just becomes the accumulator, and the
 * state's 16 bits are the new weights; if those wait on the host, they stay off the drive. */
static offload_bytes offload_bytes_of(const stage_work *stage, double steps) {
    double number = stage->element_bytes;
    if (zf_is_compact(stage->strategy)) {
        double accumulating = steps > 1 ? 3 * (steps - 2) + 1 : 0;
        double off_drive = stage->strategy->offload_parameters ? number : 0;
        return (offload_bytes){1, (accumulating + 1 + 2 * compact_state_bytes) / compact_efficiency,
                               2 * (compact_state_bytes - off_drive)};
    }
    double update =
        stage->job->engine == ZF_ENGINE_ZF ? 2 * (fp32_state_bytes + number) : other_update_bytes;
    return (offload_bytes){number, update + (steps - 1) * (number + 2 * sizeof(float)),
                           2 * fp32_state_bytes};
}

/* With compact state, only the rows of the step's tokens cross the link of an embedding that is not
 * tied (see layout/embedding.c). This is the fraction of all parameters that is left to cross. */
static double crossing_fraction(const stage_work *stage) {
    const zf_graph *graph = &stage->work->layout.graph;
    if (!zf_is_compact(stage->strategy) || graph->params.items->is_tied || graph->has_frozen)
        return 1;
    const zf_param *table = graph->params.items;
    double tokens = stage->tokens * stage->micro_batches * (double)stage->strategy->dp;
    return 1 - fmax((double)table->columns - tokens, 0) * (double)table->length /
                   stage_parameters(stage);
}

/* Gradients go down during backward. The host's update and the upload follow it, unless ZenFlow
 * overlaps them with the next steps. A node's GPUs share its host. */
static void time_host_update(const stage_work *stage, double parameters, double micro_seconds,
                             double parts[ZF_TIME_COUNT]) {
    const zf_job *job = stage->job;
    const zf_strategy *strategy = stage->strategy;
    const zf_node *node = stage->node;
    bool is_own = job->engine == ZF_ENGINE_ZF;
    double steps = zf_window_steps(job, strategy), micro_batches = stage->micro_batches;
    double on_node = parameters * (double)zf_min(zf_strategy_gpus(strategy), node->gpus);
    offload_bytes bytes = offload_bytes_of(stage, steps);
    double host = on_node * bytes.host / steps / node->host_bytes_per_second;
    double drive = strategy->offload_to_nvme ? on_node * bytes.drive / nvme_bytes_per_second : 0;
    if (is_own) /* it reads and writes beside the update, and only as a window ends */
        drive = fmax(0, drive / steps - host);
    double link = parameters / node->pcie_bytes_per_second;
    double copy = link * crossing_fraction(stage) * bytes.gradient;
    double upload = strategy->offload_parameters ? 0 : link * stage->element_bytes / steps;
    if (is_own && !node->gpu->is_cpu) /* one unit's weights go up while the next is updated */
        upload = fmax(0, upload - host - drive);
    double download = is_own ? exposed_seconds(copy, micro_batches * micro_seconds)
                             : micro_batches * exposed_seconds(copy, micro_seconds);
    parts[ZF_TIME_PCIE] += download;
    bool overlaps =
        strategy->offload == ZF_OFFLOAD_ZENFLOW && job->zenflow.overlap && !node->gpu->is_cpu;
    double hiding = sum_of_parts(parts) / (zf_stashes_bytes(strategy) ? stage->passes : 1);
    double shown = overlaps ? fmax(0, 1 - hiding / (host + drive + upload)) : 1;
    parts[ZF_TIME_PCIE] += shown * upload;
    parts[ZF_TIME_HOST] += shown * host;
    parts[ZF_TIME_DRIVE] += shown * drive;
}

/* The zf engine takes a unit over all micro-batches of a pass, so its weights come twice a pass.
 * Of the activations, only each block's input goes out and back. */
static double own_streamed_bytes(const stage_work *stage) {
    const zf_strategy *strategy = stage->strategy;
    const zf_shape *shape = &stage->job->model.shape;
    bool uploads = strategy->offload_parameters && strategy->offload != ZF_OFFLOAD_NONE;
    double weights = owned_parameters(stage) * (strategy->dp == 1 ? crossing_fraction(stage) : 1) *
                     stage->passes / stage->micro_batches;
    double inputs = stage->tokens * (double)(shape->layers * shape->hidden);
    double shards = strategy->zero_stage > 0 ? (double)strategy->dp : 1;
    double frozen = stage->frozen_fetched_bytes / shards * stage->passes / stage->micro_batches;
    return (strategy->offload_parameters ? frozen : 0) +
           2 * stage->element_bytes *
               ((uploads ? weights : 0) + (strategy->offload_activations ? inputs : 0));
}

/* What each micro-batch moves: weights for both passes, and saved activations out and back. */
static double streamed_bytes(const stage_work *stage) {
    if (stage->job->engine == ZF_ENGINE_ZF)
        return own_streamed_bytes(stage);
    const zf_strategy *strategy = stage->strategy;
    const zf_workload *work = stage->work;
    const zf_shape *shape = &stage->job->model.shape;
    double inputs = (double)(shape->layers * shape->hidden);
    double others =
        3 * inputs + work->query_channels + work->key_value_channels + 3 * work->mlp_channels;
    double saved = stage->tokens * stage->layer_fraction *
                   (inputs + (1 - stage->repeated_gemms) * others) / (double)strategy->tp;
    double shard = stage_parameters(stage) / (double)(strategy->dp * strategy->cp);
    return 2 * stage->element_bytes *
           ((strategy->offload_parameters ? shard : 0) +
            (strategy->offload_activations ? saved : 0));
}

/* A partial gradient on the host leaves and comes back between two passes, while the kernels
 * wait. That takes fp32 or a byte. On the device it stays. */
static double partial_gradient_bytes(const stage_work *stage) {
    const zf_strategy *strategy = stage->strategy;
    double parameters = strategy->zero_stage >= 2
                            ? owned_parameters(stage)
                            : stage->work->trained_fraction * stage_parameters(stage);
    double trips = strategy->partial_gradient == ZF_PARTIAL_ON_HOST ? stage->passes - 1 : 0;
    return trips * 2 * parameters * (zf_stashes_bytes(strategy) ? 1 : zf_storage_bytes(ZF_AS_FP32));
}

static void time_update(const stage_work *stage, double micro_seconds,
                        double parts[ZF_TIME_COUNT]) {
    const zf_job *job = stage->job;
    const zf_strategy *strategy = stage->strategy;
    double pcie = stage->node->pcie_bytes_per_second;
    double owned = owned_parameters(stage), on_device = device_fraction(job, strategy);
    parts[ZF_TIME_OPTIMIZER] +=
        job->engine == ZF_ENGINE_ZF
            ? zf_update_cost(job, &stage->work->layout, strategy, &stage->rates).seconds
            : on_device * owned * device_update_bytes(&job->stack) /
                  stage->rates.memory_bytes_per_second;
    parts[ZF_TIME_PCIE] +=
        stage->micro_batches * exposed_seconds(streamed_bytes(stage) / pcie, micro_seconds) +
        partial_gradient_bytes(stage) / pcie;
    if (on_device < 1)
        time_host_update(stage, (1 - on_device) * owned, micro_seconds, parts);
}

/* The step */

/* Fills `parts` with one micro-batch on the last stage, or on one before it. */
static stage_work time_stage(const zf_workload *work, const zf_strategy *strategy,
                             const zf_node *node, const zf_step_costs *costs, bool is_last,
                             double parts[ZF_TIME_COUNT]) {
    static const struct {
        double gemms, attention, rest;
    } REPEATED[] = {[ZF_RECOMPUTE_FULL] = {1, 1, 1},
                    [ZF_RECOMPUTE_SELECTIVE] = {0, 1, 0},
                    [ZF_RECOMPUTE_SELECTIVE_OP] = {0.5, 0, 1},
                    [ZF_RECOMPUTE_SELECTIVE_LAYER] = {0.5, 0.5, 0.5}};
    const zf_job *job = work->job;
    int64_t all = job->model.shape.layers;
    int64_t layers = is_last ? all / strategy->pp : zf_divide_up(all, strategy->pp);
    double fraction = (double)layers / (double)all, tp = (double)strategy->tp;
    double ends = work->end_parameters / (strategy->pp > 1 && !job->model.shape.tied ? 2 : 1);
    const stage_work stage = {
        work,
        job,
        strategy,
        node,
        zf_kernel_rates_of(job, node->gpu),
        .tokens = costs->tokens / costs->micro_batches / (double)strategy->cp,
        .micro_batches = costs->micro_batches,
        .passes = zf_mean_passes(job, strategy),
        .layer_fraction = fraction,
        .has_head = is_last,
        .dense_parameters = (fraction * work->dense_parameters + (is_last ? ends : 0)) / tp,
        .expert_parameters = fraction * work->expert_parameters /
                             (double)(zf_expert_tp(job, strategy) * strategy->ep),
        .element_bytes = zf_storage_bytes(job->stack.recipe.compute),
        .frozen_fetched_bytes = costs->frozen_fetched_bytes,
        .repeated_gemms = REPEATED[strategy->recompute].gemms,
        .repeated_attention = REPEATED[strategy->recompute].attention,
        .repeated_rest = REPEATED[strategy->recompute].rest,
    };
    if (job->engine == ZF_ENGINE_ZF)
        time_own_kernels(&stage, costs, parts);
    else
        time_kernels(&stage, parts);
    time_layer_collectives(&stage, parts);
    return stage;
}

/* The slowest stage sets a pipeline's pace, and the others add the time to fill and drain it. */
static void time_step(const zf_workload *work, const zf_strategy *strategy, const zf_node *node,
                      const zf_step_costs *costs, double parts[ZF_TIME_COUNT]) {
    double last[ZF_TIME_COUNT] = {0}, inner[ZF_TIME_COUNT] = {0};
    const stage_work stage = time_stage(work, strategy, node, costs, true, last);
    if (strategy->pp > 1)
        time_stage(work, strategy, node, costs, false, inner);
    const double *slowest = sum_of_parts(inner) > sum_of_parts(last) ? inner : last;
    for (zf_time_use use = 0; use < ZF_TIME_COUNT; use++)
        parts[use] = stage.micro_batches * slowest[use];
    parts[ZF_TIME_BUBBLE] =
        sum_of_parts(inner) * (double)(strategy->pp - 1) / (double)strategy->vpp;
    /* On the CPU device the same cores compute and copy, so kernels hide nothing. */
    double hiding_seconds = node->gpu->is_cpu ? 0 : sum_of_parts(slowest);
    time_replica_collectives(&stage, hiding_seconds, parts);
    time_update(&stage, hiding_seconds, parts);
}

zf_speed zf_speed_given(const zf_workload *work, const zf_strategy *strategy, const zf_node *node,
                        const zf_step_costs *costs) {
    const zf_job *job = work->job;
    double tokens = (double)job->global_batch * zf_job_mean_seq_len(job);
    double steps = job->steps    ? (double)job->steps
                   : job->tokens ? ceil((double)job->tokens / tokens)
                                 : NAN;
    zf_speed speed = {0};
    time_step(work, strategy, node, costs, speed.parts);
    speed.step_seconds = sum_of_parts(speed.parts);
    speed.tokens_per_second = tokens / speed.step_seconds;
    speed.total_seconds = steps * speed.step_seconds;
    return zf_has_rates(job, node->gpu) ? speed : ZF_UNKNOWN_SPEED;
}

/* Other stacks do not pack records, so they take all their micro-batches. */
zf_speed zf_speed_on(const zf_workload *work, const zf_strategy *strategy, const zf_node *node) {
    const zf_job *job = work->job;
    zf_kernel_rates rates = zf_kernel_rates_of(job, node->gpu);
    zf_step_costs costs = {.micro_batches = (double)strategy->grad_accum};
    costs.tokens = costs.micro_batches * (double)strategy->micro_batch * zf_job_mean_seq_len(job);
    if (job->engine == ZF_ENGINE_ZF)
        costs = zf_step_costs_of(job, &work->layout, strategy, &rates);
    return zf_speed_given(work, strategy, node, &costs);
}

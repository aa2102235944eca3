/* DeepSpeed's ZeRO. Stage 1 shards the optimizer's state, stage 2 the gradients too, and stage 3
 * the weights. */
#include <math.h>

#include "model/shape.h"
#include "predict/engines/timeline.h"

static const zf_deepspeed_options *options_of(const zf_run *run) {
    return &run->stack->options.deepspeed;
}

static double shard_count(const zf_run *run) {
    return run->strategy->zero_stage > 0 ? run->replicas : 1;
}

/* Of the optimizer's state. Only stage 3 can offload a part. */
static double fraction_on_device(const zf_run *run) {
    if (run->strategy->offload == ZF_OFFLOAD_NONE)
        return 1;
    return run->strategy->zero_stage == 3 ? 1 - options_of(run)->offload_ratio : 0;
}

/* The update takes `count` gradients as one flat tensor, and then in the master weights' type. */
static void hold_update(const zf_run *run, double count, zf_engine_memory *memory) {
    const zf_recipe *recipe = &run->stack->recipe;
    double flat = zf_storage_bytes(recipe->grads), master = zf_storage_bytes(recipe->master);
    double widened = master > flat ? count * master : 0;
    double flattening = (run->strategy->zero_stage > 0 ? count * flat : 0) + widened;
    double updating = fmax(widened, count * flat) + zf_update_scratch_bytes(run, count, count);
    memory->step.bytes[ZF_USE_TEMPORARIES] = fmax(flattening, updating);
}

/* ZenFlow updates the hot columns in the weights' type: a gradient, and two moments unless they
 * wait on the host. Below stage 3 it transposes the matrices, so the flat view that DeepSpeed keeps
 * of each one in a rank's partition becomes a copy. */
static void hold_hot_columns(const zf_run *run, const zf_stage *stage, zf_engine_memory *memory) {
    const zf_zenflow *zenflow = &run->job->zenflow;
    double partition = stage->all.trained / shard_count(run) * run->stream_bytes;
    double bytes = zenflow->topk_ratio * partition;
    memory->resident.bytes[ZF_USE_WEIGHTS] += run->strategy->zero_stage < 3 ? partition : 0;
    memory->resident.bytes[ZF_USE_GRADIENTS] += bytes;
    memory->resident.bytes[ZF_USE_OPTIMIZER] += zenflow->offload_moments ? 0 : 2 * bytes;
}

static double bucket_bytes(const zf_run *run) {
    return (double)options_of(run)->reduce_bucket_size * run->stream_bytes;
}

/* Stages 0 to 2. The buckets exist during backward, in full whatever the size of the model. */
static void hold_whole_weights(const zf_run *run, const zf_stage *stage, zf_engine_memory *memory) {
    const zf_deepspeed_options *options = options_of(run);
    zf_states states = zf_states_of(run, &stage->all);
    int64_t zero_stage = run->strategy->zero_stage;
    memory->resident.bytes[ZF_USE_WEIGHTS] = states.weights;
    memory->loading = memory->resident;
    memory->loading.bytes[ZF_USE_OPTIMIZER] = 0;

    double buckets = zero_stage > 0 && options->contiguous_gradients
                         ? bucket_bytes(run) * (1 + zf_deepspeed_overlaps(options, zero_stage))
                         : 0;
    memory->loss.bytes[ZF_USE_COMMUNICATION] = buckets;
    memory->backward.bytes[ZF_USE_COMMUNICATION] = buckets;
    memory->finish.bytes[ZF_USE_COMMUNICATION] = buckets;

    memory->gradient_bytes = zero_stage == 2
                                 ? states.gradients / shard_count(run) * fraction_on_device(run)
                                 : states.gradients;
    memory->gradients_have_own_stream =
        zero_stage == 2 && zf_deepspeed_overlaps(options, zero_stage);
    hold_update(run, stage->all.trained / shard_count(run) * fraction_on_device(run), memory);
}

static bool gathers(const zf_run *run) {
    return run->replicas > 1 || run->strategy->offload_parameters;
}

/* Stage 3 never frees a tensor of at most param_persistence_threshold elements. */
static double persistent_weights(const zf_run *run, const zf_stage *stage) {
    double most = (double)options_of(run)->param_persistence_threshold, count = 0;
    for (int64_t layer = -1; layer <= run->shape->layers; layer++) {
        zf_modules modules = zf_shape_modules(run->shape, layer);
        for (const zf_module *at = modules.items; at < modules.items + modules.count; at++) {
            double rows = (double)at->copies * (double)at->outputs;
            double weight = rows * (double)at->inputs, bias = at->has_bias ? rows : 0;
            count += (weight <= most ? weight : 0) + (bias <= most ? bias : 0);
        }
    }
    return count + (run->frozen && stage->all.largest_trained <= most ? stage->all.trained : 0);
}

/* A weight stays gathered if it is used again within max_reuse_distance parameters, and no more
 * are fetched ahead once max_live_parameters are. */
static double gathered_bytes(const zf_run *run, const zf_stage *stage, double persistent) {
    const zf_deepspeed_options *options = options_of(run);
    if (!gathers(run))
        return stage->all.largest * run->stream_bytes;
    double reused = fmin((double)options->max_reuse_distance, (double)options->max_live_parameters);
    double running = fmax(stage->all.largest, stage->largest_layer.weights);
    double count = fmax(reused, running) + (double)options->prefetch_bucket_size;
    return fmin(count, fmax(0, stage->all.weights - persistent)) * run->stream_bytes;
}

static void hold_sharded_weights(const zf_run *run, const zf_stage *stage,
                                 zf_engine_memory *memory) {
    const zf_deepspeed_options *options = options_of(run);
    zf_states states = zf_states_of(run, &stage->all);
    double *resident = memory->resident.bytes, shards = shard_count(run);
    resident[ZF_USE_WEIGHTS] = run->strategy->offload_parameters ? 0 : states.weights / shards;
    resident[ZF_USE_GRADIENTS] =
        run->strategy->offload == ZF_OFFLOAD_NONE ? states.gradients / shards : 0;
    double persistent = gathers(run) ? persistent_weights(run, stage) : 0;
    resident[ZF_USE_COMMUNICATION] =
        persistent * run->stream_bytes + (options->contiguous_gradients ? bucket_bytes(run) : 0);

    /* Without zero.Init the whole model is moved to the card, and then split tensor by tensor. */
    double largest = stage->all.largest * run->stream_bytes;
    memory->loading.bytes[ZF_USE_WEIGHTS] =
        options->zero_init ? resident[ZF_USE_WEIGHTS] : states.weights;
    memory->loading.bytes[ZF_USE_TEMPORARIES] = largest;

    /* reduce_scatter interleaves a copy of the bucket, or of a tensor too large for one. */
    double gathered = gathered_bytes(run, stage, persistent);
    double reduced = fmax(fmin(bucket_bytes(run), states.gradients),
                          stage->all.largest_trained * run->stream_bytes);
    memory->forward.bytes[ZF_USE_COMMUNICATION] = gathered;
    memory->loss.bytes[ZF_USE_COMMUNICATION] = gathered;
    memory->backward.bytes[ZF_USE_COMMUNICATION] = gathered + reduced;
    memory->finish.bytes[ZF_USE_COMMUNICATION] = largest + reduced;

    double updated = stage->all.trained / shards * fraction_on_device(run);
    hold_update(run, fmin(updated, (double)options->sub_group_size), memory);
}

static zf_engine_memory device_memory(const zf_run *run, const zf_stage *stage) {
    zf_states states = zf_states_of(run, &stage->all);
    double fraction = fraction_on_device(run) / shard_count(run);
    zf_engine_memory memory = {.resident = {{[ZF_USE_MASTER] = states.master * fraction,
                                             [ZF_USE_OPTIMIZER] = states.optimizer * fraction}}};
    if (run->strategy->zero_stage == 3)
        hold_sharded_weights(run, stage, &memory);
    else
        hold_whole_weights(run, stage, &memory);
    if (run->strategy->offload == ZF_OFFLOAD_ZENFLOW)
        hold_hot_columns(run, stage, &memory);
    return memory;
}

/* Host memory, modelled on the buffers that version 0.19 allocates. scripts/accept/host-memory
 * compares it with DeepSpeed on a CPU, which pins nothing: the rounding of pinned blocks is read
 * from the source alone, and CUDA's own host memory is left out. */

enum { FP32_BYTES = 4 };

/* ZenFlow's optimizer process shares the libraries' pages, so it adds only its heap. */
static const double second_python_bytes = 0.5e9;

/* DeepSpeed's defaults for offload to a drive. */
static const double swapped_sub_groups = 4, swap_buffer_parameters = 5e8, parameters_kept = 1e9;

typedef enum {
    PYTHON,
    LOADED_MODEL,
    WEIGHTS,
    MASTER,
    STATE,
    GRADIENTS,
    ACCUMULATORS,
    STAGING,
    PINNED_WASTE,
    PART_COUNT
} part;

static const char *const part_names[PART_COUNT] = {
    [PYTHON] = "python",
    [LOADED_MODEL] = "model while loading",
    [WEIGHTS] = "weights",
    [MASTER] = "master weights",
    [STATE] = "optimizer state",
    [GRADIENTS] = "gradients",
    [ACCUMULATORS] = "gradient accumulators",
    [STAGING] = "staging buffers",
    [PINNED_WASTE] = "unused pinned memory",
};

typedef struct {
    double bytes[PART_COUNT], pinned_bytes;
} host_parts;

typedef struct {
    const zf_job *job;
    const zf_strategy *strategy;
    double ranks, weight_bytes;
    double parameters;     /* of the whole model */
    double shard;          /* the trained parameters that this rank owns */
    double largest_tensor; /* among the trained ones; LoRA's are too small to count */
    bool pins;
} rank;

static double pinned_blocks(double bytes, double block_bytes) {
    return floor(bytes / block_bytes) * zf_pinned_block(block_bytes) +
           zf_pinned_block(fmod(bytes, block_bytes));
}

/* One block for each tensor of the model, with `bytes` for each of its elements. */
static double pinned_tensors(const zf_shape *shape, double bytes) {
    double total = 0;
    for (int64_t layer = -1; layer <= shape->layers; layer++) {
        zf_modules modules = zf_shape_modules(shape, layer);
        for (const zf_module *module = modules.items; module < modules.items + modules.count;
             module++)
            total += zf_pinned_block(bytes *
                                     (double)(module->inputs * module->outputs * module->copies));
    }
    return total;
}

/* `blocks` is what the pinned allocator holds for these bytes, or 0 if they are not pinned. */
static void hold(host_parts *to, part what, double bytes, double blocks) {
    to->bytes[what] += bytes;
    to->bytes[PINNED_WASTE] += fmax(blocks - bytes, 0);
    to->pinned_bytes += blocks > 0 ? fmax(blocks, bytes) : 0;
}

static void hold_buffer(host_parts *to, part what, double bytes, bool pinned) {
    hold(to, what, bytes, pinned ? zf_pinned_block(bytes) : 0);
}

static double state_bytes(const zf_job *job) {
    int kind = job->stack.optimizer.kind;
    return FP32_BYTES * (kind == ZF_ADAM ? 2 : kind == ZF_MOMENTUM);
}

/* The optimizer's process keeps two sets of moments and a stale copy of the weights, and is fed
 * from two gradient buffers. All that it reads moves to shared memory, and the pinned blocks that
 * it moves from stay in torch's cache. */
static void overlap_optimizer(host_parts *to, double moved_bytes) {
    to->bytes[PYTHON] += second_python_bytes;
    to->bytes[MASTER] *= 2;
    to->bytes[STATE] *= 2;
    to->bytes[GRADIENTS] *= 2;
    to->bytes[PINNED_WASTE] += moved_bytes;
}

static bool overlaps(const rank *self) {
    return self->strategy->offload == ZF_OFFLOAD_ZENFLOW && self->job->zenflow.overlap;
}

/* ZenFlow's window takes the place of gradient accumulation. */
static bool accumulates(const rank *self) {
    return self->strategy->offload == ZF_OFFLOAD_ZENFLOW ? self->job->zenflow.update_interval != 1
                                                         : self->strategy->grad_accum > 1;
}

/* An accumulator is a whole tensor, even where the rank owns only a slice of it. */
static void hold_accumulators(host_parts *to, const rank *self) {
    double bytes = self->weight_bytes * fmax(self->shard, self->largest_tensor);
    double all_blocks =
        self->pins ? pinned_tensors(&self->job->model.shape, self->weight_bytes) : 0;
    hold(to, ACCUMULATORS, bytes, all_blocks * self->shard / self->parameters);
}

static void offload_flat_optimizer(host_parts *to, const rank *self) {
    double fp32 = FP32_BYTES * self->shard;
    hold_buffer(to, MASTER, fp32, self->pins);
    hold_buffer(to, GRADIENTS, fp32, self->pins);
    hold_buffer(to, STATE, state_bytes(self->job) * self->shard, false);
    hold_buffer(to, STAGING, self->weight_bytes * self->shard, self->pins);
    hold_buffer(to, STAGING, self->weight_bytes * self->largest_tensor, self->pins);
    if (accumulates(self))
        hold_accumulators(to, self);
    if (overlaps(self))
        overlap_optimizer(to, self->pins ? 2 * fp32 : 0);
}

/* Stage 3 steps through sub-groups. With a drive, only a few of their tensors are in memory. */
static void offload_grouped_optimizer(host_parts *to, const rank *self) {
    const zf_deepspeed_options *options = &self->job->stack.options.deepspeed;
    double group = FP32_BYTES * fmax(1, fmin((double)options->sub_group_size, self->shard));
    double offloaded = self->shard * options->offload_ratio, fp32 = FP32_BYTES * offloaded;
    hold_buffer(to, ACCUMULATORS, zf_storage_bytes(self->job->stack.recipe.grads) * self->shard,
                self->pins);
    if (self->strategy->offload_to_nvme) {
        hold(to, STAGING, swapped_sub_groups * group, swapped_sub_groups * group);
        return;
    }
    hold_buffer(to, MASTER, fp32, false);
    hold(to, GRADIENTS, fp32, self->pins ? pinned_blocks(fp32, group) : 0);
    hold_buffer(to, STATE, state_bytes(self->job) * offloaded, false);
    if (overlaps(self))
        overlap_optimizer(to, self->pins ? fp32 : 0);
}

/* Each tensor's shard is pinned alone at first, and stays in torch's cache once it has been copied
 * to the flat buffer, which is always pinned. */
static void offload_weights(host_parts *to, const rank *self) {
    double shard = self->parameters / self->ranks;
    if (self->strategy->offload_to_nvme) {
        hold_buffer(to, WEIGHTS, self->weight_bytes * fmin(shard, parameters_kept), true);
        hold_buffer(to, STAGING, self->weight_bytes * swap_buffer_parameters, true);
        return;
    }
    hold_buffer(to, WEIGHTS, self->weight_bytes * shard, true);
    if (self->pins)
        hold(to, WEIGHTS, 0,
             pinned_tensors(&self->job->model.shape, self->weight_bytes / self->ranks));
}

static host_parts training(const rank *self) {
    const zf_strategy *strategy = self->strategy;
    const zf_zenflow *zenflow = &self->job->zenflow;
    host_parts held = {.bytes[PYTHON] = ZF_PYTHON_BYTES};
    if (strategy->offload != ZF_OFFLOAD_NONE && strategy->zero_stage == 3)
        offload_grouped_optimizer(&held, self);
    else if (strategy->offload != ZF_OFFLOAD_NONE)
        offload_flat_optimizer(&held, self);
    if (strategy->offload == ZF_OFFLOAD_ZENFLOW && zenflow->offload_moments)
        hold_buffer(&held, STATE, 2 * self->weight_bytes * zenflow->topk_ratio * self->shard,
                    self->pins);
    if (strategy->offload_parameters)
        offload_weights(&held, self);
    return held;
}

/* Every rank reads the whole model, unless zero.Init shards it tensor by tensor. It has left the
 * host before the optimizer's buffers are made. */
static host_parts loading(const rank *self, int64_t largest_tensor) {
    bool sharded = self->strategy->zero_stage == 3 && self->job->stack.options.deepspeed.zero_init;
    host_parts held = {.bytes[PYTHON] = ZF_PYTHON_BYTES};
    held.bytes[LOADED_MODEL] =
        self->weight_bytes * (sharded ? (double)largest_tensor : self->parameters);
    return held;
}

static zf_host_estimate summarise(host_parts held) {
    zf_host_estimate estimate = {.pinned_bytes = (int64_t)held.pinned_bytes};
    for (part what = 0; what < PART_COUNT; what++)
        zf_host_add(&estimate, part_names[what], floor(held.bytes[what]));
    return estimate;
}

/* The larger of loading and training. */
static void host_memory(const zf_run *run, const zf_stage *stage, zf_host_estimate *host) {
    const zf_job *job = run->job;
    const zf_strategy *strategy = run->strategy;
    const zf_shape *shape = &job->model.shape;
    zf_parameter_count count = zf_shape_count(shape, -1, shape->layers);
    rank self = {
        .job = job,
        .strategy = strategy,
        .ranks = (double)zf_strategy_gpus(strategy),
        .weight_bytes = zf_storage_bytes(job->stack.recipe.weights),
        .parameters = (double)count.total,
        .largest_tensor = job->stack.lora.rank > 0 ? 0 : (double)count.largest_tensor,
        .pins = job->stack.options.deepspeed.pin_memory,
    };
    self.shard = (double)zf_whole_bytes(stage->all.trained) / self.ranks;
    zf_host_estimate early = summarise(loading(&self, count.largest_tensor));
    zf_host_estimate late = summarise(training(&self));
    *host = early.total_bytes > late.total_bytes ? early : late;
}

static bool accepts(const zf_run *run, zf_error *error) {
    const zf_strategy *strategy = run->strategy;
    if (strategy->offload != ZF_OFFLOAD_NONE && strategy->zero_stage == 0)
        return zf_refuse(
            error, "offload: DeepSpeed offloads nothing at zero_stage 0; use stage 1, 2 or 3");
    if ((strategy->offload_parameters || strategy->offload_to_nvme) && strategy->zero_stage != 3)
        return zf_refuse(
            error, "offload: only zero_stage 3 offloads weights or uses a drive; use that stage");
    if (strategy->offload == ZF_OFFLOAD_ZENFLOW && run->stack->optimizer.kind != ZF_ADAM)
        return zf_refuse(error, "optimizer: ZenFlow runs only Adam; use adamw");
    return true;
}

static bool is_measured(const zf_run *run) {
    const zf_strategy *strategy = run->strategy;
    return strategy->zero_stage >= 2 && strategy->offload != ZF_OFFLOAD_ZENFLOW &&
           !strategy->offload_parameters && !strategy->offload_to_nvme;
}

const zf_engine_model zf_deepspeed_engine = {
    .code = ZF_TRANSFORMERS_CODE,
    .features = ZF_HAS_TORCH_LOSSES | ZF_HAS_OPERATOR_POLICY | ZF_HAS_OPTIMIZER_OFFLOAD |
                ZF_HAS_PARAMETER_OFFLOAD | ZF_HAS_ZENFLOW | ZF_HAS_NVME,
    .zero_stages = "0, 1, 2 and 3",
    .accepts = accepts,
    .device_memory = device_memory,
    .host_memory = host_memory,
    .is_measured = is_measured,
};

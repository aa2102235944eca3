/* A pass goes unit by unit over all of its micro-batches, so a unit's gradient is finished once,
 * and the device never holds more than a few units' gradients. */
#include "train/step.h"

#include "train/block.h"
#include "train/ends.h"
#include "train/supply.h"

typedef struct {
    zf_engine *engine;
    zf_batch batch;
    int64_t begun; /* of its step's passes, itself included */
    bool is_first, is_last;
} pass;

/* A rank with few records has empty passes, since its peers wait for it in theirs. */
static bool next_pass(const zf_step *step, pass *current) {
    zf_batch_next(&step->own, zf_records_per_pass(current->engine), &current->batch);
    current->is_first = current->begun++ == 0;
    current->is_last = current->begun == step->passes;
    return current->begun <= step->passes;
}

static bool next_micro_batch(const pass *current, zf_batch *micro) {
    return zf_batch_next(&current->batch, current->engine->job->strategy.micro_batch, micro);
}

/* Whether the gradient that a micro-batch adds to holds anything from this step. */
static bool accumulates(const pass *current, const zf_batch *micro) {
    return !current->is_first || micro->first_token > 0;
}

static bool is_tied(const zf_engine *engine, const zf_unit *unit) {
    return zf_shape_shares_head(engine->shape) && zf_unit_role(unit) == ZF_TOKEN_EMBEDDING;
}

static void clear_gradient(const zf_engine *engine, const zf_unit *unit) {
    ZF_LAUNCH(engine->device, zero, .to = zf_unit_gradient(engine, unit),
              .bytes = unit->size.parameters * (int64_t)sizeof(float));
}

/* Brings back what earlier passes gathered. In the first, the first micro-batch overwrites it. */
static void open_gradient(const pass *current, const zf_unit *unit) {
    zf_engine *engine = current->engine;
    if (current->is_first && current->batch.record_count == 0)
        clear_gradient(engine, unit);
    if (!current->is_first && !is_tied(engine, unit))
        zf_offload_resume_unit(engine->offload, unit - engine->layout.partition.units);
}

/* Hands the gradient to the optimizer, or leaves it on the host for the next pass. */
static void close_gradient(const pass *current, const zf_unit *unit) {
    zf_engine *engine = current->engine;
    if (current->is_last)
        zf_offload_finish_unit(engine->offload, unit - engine->layout.partition.units);
    else if (!is_tied(engine, unit))
        zf_offload_suspend_unit(engine->offload, unit - engine->layout.partition.units);
    zf_offload_poll(engine->offload);
}

static void enter_phase(zf_engine *engine, const char *name) {
    zf_timeline_enter_phase(&engine->transfers.stalls.timeline, name);
    engine->device->enter_phase(engine->device, name);
}

static void forward(const pass *current, bool has_backward) {
    zf_engine *engine = current->engine;
    zf_batch_upload(engine, &current->batch);
    zf_supply_begin(engine->supply, &current->batch, has_backward);
    for (zf_batch micro = {0}; next_micro_batch(current, &micro);)
        zf_embed(engine, &micro);
    for (int64_t layer = 0; layer < engine->shape->layers; layer++) {
        zf_supply_forward(engine->supply, layer);
        for (zf_batch micro = {0}; next_micro_batch(current, &micro);)
            zf_block_forward(engine, layer, &micro);
        zf_offload_poll(engine->offload);
    }
    zf_supply_forward(engine->supply, engine->shape->layers);
}

static void block_backward(const pass *current, const zf_unit *unit) {
    int64_t layer = unit->pieces[0].tensor->layer;
    zf_supply_backward(current->engine->supply, layer);
    for (zf_batch micro = {0}; next_micro_batch(current, &micro);)
        zf_block_backward(current->engine, layer, &micro, accumulates(current, &micro));
}

static void embedding_backward(const pass *current, const zf_unit *slice) {
    const zf_engine *engine = current->engine;
    if (current->batch.record_count == 0)
        return;
    if (current->is_first && !is_tied(engine, slice))
        clear_gradient(engine, slice);
    zf_embed_backward(engine, slice, &current->batch);
}

/* Takes the units from the last to the first. The head's slices and the final norm go together. */
static void backward(const pass *current, float loss_scale) {
    const zf_partition *partition = &current->engine->layout.partition;
    const zf_unit *units = partition->units;
    int64_t below_head = partition->unit_count;
    while (zf_unit_role(&units[below_head - 1]) >= ZF_HEAD)
        open_gradient(current, &units[--below_head]);
    for (zf_batch micro = {0}; next_micro_batch(current, &micro);)
        zf_head_forward_backward(current->engine, &micro, loss_scale, accumulates(current, &micro));
    for (int64_t i = partition->unit_count - 1; i >= below_head; i--)
        close_gradient(current, &units[i]);

    for (int64_t i = below_head - 1; i >= 0; i--) {
        open_gradient(current, &units[i]);
        if (units[i].pieces[0].tensor->layer >= 0)
            block_backward(current, &units[i]);
        else
            embedding_backward(current, &units[i]);
        close_gradient(current, &units[i]);
    }
}

static void download_results(const pass *current) {
    zf_engine *engine = current->engine;
    float *results = engine->memory.at[ZF_HOST_TOKEN_RESULTS];
    zf_download(&engine->transfers, results + 2 * current->batch.first_token,
                engine->memory.at[ZF_TOKEN_RESULTS],
                2 * current->batch.tokens * (int64_t)sizeof(float));
}

static void add_results(const zf_engine *engine, const zf_batch *own, zf_score *score) {
    const float *results = engine->memory.at[ZF_HOST_TOKEN_RESULTS];
    double sums[2] = {0};
    for (int64_t i = 0; i < 2 * own->tokens; i++)
        sums[i % 2] += results[i];
    zf_group_sum(engine->group, sums, 2);
    score->loss += sums[0];
    score->correct += sums[1];
}

static void mark(const zf_engine *engine, zf_mark which) {
    if (engine->marks[which])
        engine->device->record(engine->device, ZF_COMPUTE_STREAM, engine->marks[which]);
}

static void read_marks(const zf_engine *engine, zf_step_result *result) {
    zf_device *device = engine->device;
    zf_event *const *marks = engine->marks;
    if (!marks[ZF_AFTER_BACKWARD])
        return;
    device->await(device, marks[ZF_AFTER_BACKWARD]);
    result->forward_seconds +=
        device->seconds_between(device, marks[ZF_BEFORE_FORWARD], marks[ZF_AFTER_FORWARD]);
    result->backward_seconds +=
        device->seconds_between(device, marks[ZF_AFTER_FORWARD], marks[ZF_AFTER_BACKWARD]);
}

zf_step_result zf_train_step(zf_engine *engine, const zf_record *records, int64_t count,
                             double learning_rate) {
    zf_offload_release(engine->offload);
    double scale = engine->scaler.scale;
    zf_stalls_start(&engine->transfers.stalls);
    zf_step step = zf_step_pack(engine, records, count);
    zf_step_result result = {.score.targets = step.targets,
                             .records = count,
                             .tokens = step.tokens,
                             .loss_scale = engine->type == ZF_FP16 ? scale : 0};
    zf_stalls_blame(&engine->transfers.stalls, ZF_STALL_DATA);
    engine->transfers.traffic = (zf_traffic){0};
    for (pass current = {.engine = engine}; next_pass(&step, &current);) {
        enter_phase(engine, "forward");
        mark(engine, ZF_BEFORE_FORWARD);
        forward(&current, true);
        mark(engine, ZF_AFTER_FORWARD);
        enter_phase(engine, "backward");
        backward(&current, (float)scale / (float)result.score.targets);
        mark(engine, ZF_AFTER_BACKWARD);
        download_results(&current);
        read_marks(engine, &result);
    }
    enter_phase(engine, "update");
    result.update = zf_offload_apply(engine->offload, learning_rate, scale);
    zf_scaler_update(&engine->scaler, &engine->job->loss_scaling, !result.update.applied);
    enter_phase(engine, NULL);
    result.traffic = engine->transfers.traffic;
    add_results(engine, &step.own, &result.score);
    return result;
}

static float *logits_of(const zf_engine *engine, int64_t record) {
    float *logits = engine->memory.at[ZF_HOST_CLASS_LOGITS];
    return logits ? logits + record * engine->layout.logit_stride : NULL;
}

static void count_classes(const zf_engine *engine, const zf_batch *own, zf_class_count *classes) {
    for (int64_t r = 0; r < own->record_count && logits_of(engine, r); r++)
        zf_metrics_count(classes, engine->shape->labels, own->records[r].class_index,
                         logits_of(engine, r));
}

void zf_evaluate_batch(zf_engine *engine, const zf_record *records, int64_t count, zf_score *score,
                       zf_class_count *classes) {
    zf_step step = zf_step_pack(engine, records, count);
    score->targets += step.targets;
    enter_phase(engine, "evaluation");
    for (pass current = {.engine = engine}; next_pass(&step, &current);) {
        forward(&current, false);
        for (zf_batch micro = {0}; next_micro_batch(&current, &micro);)
            zf_head_forward(engine, &micro, logits_of(engine, micro.records - step.own.records));
        download_results(&current);
    }
    engine->device->drain(engine->device, ZF_COMPUTE_STREAM);
    zf_stalls_collect(&engine->transfers.stalls,
                      (double[ZF_STALL_CAUSES]){0}); /* they are no step's */
    enter_phase(engine, NULL);
    add_results(engine, &step.own, score);
    if (classes)
        count_classes(engine, &step.own, classes);
}

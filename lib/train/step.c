#include "train/step.h"

static bool is_tied(const zf_engine *engine, int64_t unit) {
    return engine->layout.partition.units[unit].pieces[0].tensor->is_tied;
}

static void backward(zf_engine *engine, bool is_first_pass, bool is_last_pass) {
    for (zf_range units; (units = zf_next_backward(engine->executor)).count > 0;) {
        int64_t last = units.first + units.count - 1;
        for (int64_t unit = last; unit >= units.first; unit--)
            if (!is_first_pass && !is_tied(engine, unit))
                zf_offload_resume_unit(engine->offload, unit);
        zf_backward_units(engine->executor, units);
        for (int64_t unit = last; unit >= units.first; unit--) {
            if (is_last_pass)
                zf_offload_finish_unit(engine->offload, unit);
            else if (!is_tied(engine, unit))
                zf_offload_suspend_unit(engine->offload, unit);
            zf_offload_poll(engine->offload);
        }
    }
}

static void enter_phase(zf_engine *engine, const char *name) {
    zf_timeline_enter_phase(&engine->transfers.stalls.timeline, name);
    engine->device->enter_phase(engine->device, name);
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
    const zf_batch *batch = zf_executor_load(engine->executor, records, count);
    zf_step_result result = {.records = count,
                             .tokens = batch->all_tokens,
                             .loss_scale = engine->type == ZF_FP16 ? scale : 0};
    zf_stalls_blame(&engine->transfers.stalls, ZF_STALL_DATA);
    engine->transfers.traffic = (zf_traffic){0};
    for (int64_t pass = 0; pass < batch->pass_count; pass++) {
        enter_phase(engine, "forward");
        mark(engine, ZF_BEFORE_FORWARD);
        zf_begin_pass(engine->executor, pass, scale);
        while (zf_forward_layer(engine->executor))
            zf_offload_poll(engine->offload);
        mark(engine, ZF_AFTER_FORWARD);
        enter_phase(engine, "backward");
        backward(engine, pass == 0, pass == batch->pass_count - 1);
        mark(engine, ZF_AFTER_BACKWARD);
        read_marks(engine, &result);
    }
    enter_phase(engine, "update");
    result.update = zf_offload_apply(engine->offload, learning_rate, scale);
    zf_scaler_update(&engine->scaler, &engine->job->loss_scaling, !result.update.applied);
    enter_phase(engine, NULL);
    result.traffic = engine->transfers.traffic;
    zf_add_score(engine->executor, &result.score);
    return result;
}

void zf_evaluate_batch(zf_engine *engine, const zf_record *records, int64_t count, zf_score *score,
                       zf_class_count *classes) {
    const zf_batch *batch = zf_executor_load(engine->executor, records, count);
    enter_phase(engine, "evaluation");
    zf_executor_evaluate(engine->executor);
    zf_stalls_collect(&engine->transfers.stalls, (double[ZF_STALL_CAUSES]){0}); /* no step's */
    enter_phase(engine, NULL);
    zf_add_score(engine->executor, score);
    if (!classes || !zf_objective_of(engine->shape)->has_classes)
        return;
    for (int64_t r = 0; r < batch->whole.records.count; r++)
        zf_metrics_count(classes, engine->shape->labels, batch->records[r].class_index,
                         zf_class_logits(engine->executor, r));
}

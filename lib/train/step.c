#include "train/step.h"

zf_step_result zf_train_step(zf_engine *engine, const zf_record *records, int64_t count,
                             double learning_rate) {
    zf_step_result result =
        zf_zenflow_step(engine->optimizer, records, count, learning_rate, engine->scaler.scale);
    zf_scaler_update(&engine->scaler, &engine->job->loss_scaling, !result.update.applied);
    return result;
}

static const zf_batch *run_forward(zf_engine *engine, const zf_record *records, int64_t count) {
    zf_timeline *timeline = &engine->transfers.stalls.timeline;
    zf_timeline_enter_phase(timeline, "evaluation");
    if (engine->optimizer)
        zf_zenflow_refresh_weights(engine->optimizer);
    const zf_batch *batch = zf_executor_load(engine->executor, records, count);
    zf_executor_evaluate(engine->executor);
    zf_stalls_collect(&engine->transfers.stalls, (double[ZF_STALL_CAUSES]){0}); /* no step's */
    zf_timeline_enter_phase(timeline, NULL);
    return batch;
}

void zf_classify_batch(zf_engine *engine, const zf_record *records, int64_t count,
                       const float **logits) {
    const zf_batch *batch = run_forward(engine, records, count);
    for (int64_t r = 0; r < count; r++)
        logits[batch->places[r]] = zf_class_logits(engine->executor, r);
}

void zf_evaluate_batch(zf_engine *engine, const zf_record *records, int64_t count, zf_score *score,
                       zf_class_count *classes) {
    const zf_batch *batch = run_forward(engine, records, count);
    zf_add_score(engine->executor, score);
    if (!classes || !zf_objective_of(engine->shape)->has_classes)
        return;
    for (int64_t r = 0; r < batch->whole.records.count; r++)
        zf_metrics_count(classes, engine->shape->labels, batch->records[r].class_index,
                         zf_class_logits(engine->executor, r));
}

void zf_regress_batch(zf_engine *engine, const zf_record *records, int64_t count, zf_score *score,
                      double *values) {
    const zf_batch *batch = run_forward(engine, records, count);
    zf_add_score(engine->executor, score);
    for (int64_t r = 0; r < batch->whole.records.count; r++)
        values[batch->first_record + batch->places[r]] = *zf_class_logits(engine->executor, r);
    zf_group_sum(engine->group, values, count);
}

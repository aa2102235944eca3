#include "train/evaluation.h"

#include <stdlib.h>

#include "base/memory.h"
#include "data/sampler.h"
#include "dist/signals.h"

static void sum_over_ranks(const zf_engine *engine, zf_class_count *counts) {
    for (zf_class_count *count = counts; count < counts + engine->shape->labels; count++) {
        double sums[] = {(double)count->actual, (double)count->predicted, (double)count->correct};
        zf_group_sum(engine->group, sums, ZF_COUNT(sums));
        *count = (zf_class_count){(int64_t)sums[0], (int64_t)sums[1], (int64_t)sums[2]};
    }
}

bool zf_score_records(zf_engine *engine, const zf_dataset *data, zf_console *console,
                      zf_class_count *counts, zf_evaluation *result, zf_error *error) {
    zf_score score = {0};
    bool regresses = zf_objective_of(engine->shape)->regresses;
    int64_t values = regresses ? zf_dataset_records(data) : 0;
    double *actual = ZF_NEW(double, values), *predicted = ZF_NEW(double, values);
    zf_record *records = ZF_NEW(zf_record, engine->job->global_batch);
    zf_sampler *sampler = zf_sampler_new(data, engine->job->global_batch, false, 0);
    int64_t batches = zf_sampler_steps_per_epoch(sampler), done = 0;
    while (done < batches && !zf_stop_signal(engine->group) && zf_engine_check(engine, error)) {
        zf_console_progress(console, (double)done / (double)batches, "evaluating");
        int64_t count = zf_sampler_batch(sampler, ++done, records);
        for (int64_t r = 0; regresses && r < count; r++) /* each record is one target */
            actual[score.targets + r] = records[r].value;
        if (regresses)
            zf_regress_batch(engine, records, count, &score, predicted + score.targets);
        else
            zf_evaluate_batch(engine, records, count, &score, counts);
    }
    sum_over_ranks(engine, counts);
    *result = (zf_evaluation){score, .is_cut_short = done < batches};
    result->metrics = regresses ? zf_metrics_of_values(actual, predicted, score.targets)
                                : zf_metrics_of(counts, engine->shape->labels);
    free(actual);
    free(predicted);
    zf_sampler_free(sampler);
    free(records);
    return zf_engine_check(engine, error);
}

bool zf_evaluate(zf_engine *engine, const zf_dataset *held_out, zf_events *events,
                 zf_evaluation *result, zf_error *error) {
    const zf_shape *shape = engine->shape;
    zf_class_count *counts = ZF_NEW(zf_class_count, shape->labels); /* stay 0 without classes */
    bool is_sound = zf_score_records(engine, held_out, events->console, counts, result, error);
    if (is_sound && !result->is_cut_short)
        zf_report_evaluation(events, result->score,
                             zf_objective_of(shape)->has_classes ? &result->metrics : NULL);
    free(counts);
    return is_sound;
}

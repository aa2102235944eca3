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

bool zf_evaluate(zf_engine *engine, const zf_dataset *held_out, zf_events *events,
                 zf_evaluation *result, zf_error *error) {
    const zf_shape *shape = engine->shape;
    zf_score score = {0};
    zf_class_count *counts = ZF_NEW(zf_class_count, shape->labels); /* stay 0 without classes */
    zf_record *records = ZF_NEW(zf_record, engine->job->global_batch);
    zf_sampler *sampler = zf_sampler_new(held_out, engine->job->global_batch, false, 0);
    int64_t batches = zf_sampler_steps_per_epoch(sampler), done = 0;
    while (done < batches && !zf_stop_signal(engine->group) && zf_engine_check(engine, error)) {
        zf_console_progress(events->console, (double)done / (double)batches, "evaluating");
        int64_t count = zf_sampler_batch(sampler, ++done, records);
        zf_evaluate_batch(engine, records, count, &score, counts);
    }
    sum_over_ranks(engine, counts);
    bool is_sound = zf_engine_check(engine, error);
    *result = (zf_evaluation){score, .is_cut_short = done < batches};
    zf_metrics metrics = zf_metrics_of(counts, shape->labels);
    if (is_sound && done == batches)
        zf_report_evaluation(events, score, zf_objective_of(shape)->has_classes ? &metrics : NULL);
    zf_sampler_free(sampler);
    free(records);
    free(counts);
    return is_sound;
}

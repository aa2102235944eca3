#include "train/divergence.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/memory.h"

enum { MOST_DROPPED_IN_A_ROW = 10 };

static const char *likely_cure(const zf_engine *engine, zf_progress progress) {
    if (engine->job->precision != ZF_FP16)
        return zf_applied_steps(progress.tally) > 0 ? "try a lower learning rate"
                                                    : "check the model's weights";
    return engine->scaler.is_dynamic
               ? "the model overflows fp16: try bf16, or a lower learning rate"
               : "lower fp16.loss_scale, or set it to 0 for a dynamic scale";
}

static bool give_up(const zf_engine *engine, zf_progress progress, const char *what,
                    zf_error *error) {
    return zf_fail(error, ZF_FAILED,
                   "no finite %s after step %" PRId64 ", so no model is saved; %s", what,
                   progress.last_applied_step, likely_cure(engine, progress));
}

/* A dynamic loss scale finds its level by overflowing, for as many steps as that takes. */
bool zf_survive_dropped_step(const zf_engine *engine, zf_progress progress, double loss_scale,
                             zf_console *console, zf_error *error) {
    int64_t step = progress.tally.steps;
    const zf_scaler *scaler = &engine->scaler;
    if (loss_scale > 0)
        zf_console_note(console,
                        "step %" PRId64 " is dropped: its gradient overflows at a loss scale of %g",
                        step, loss_scale);
    else
        zf_console_note(console, "step %" PRId64 " is dropped: its gradient is not finite", step);
    bool has_hope = scaler->is_dynamic ? !scaler->is_exhausted
                                       : step - progress.last_applied_step < MOST_DROPPED_IN_A_ROW;
    return has_hope || give_up(engine, progress, "gradient", error);
}

/* The summed loss of a step's first records, with the weights as they are. */
static bool score_step(zf_engine *engine, zf_sampler *sampler, int64_t step, int64_t most_records,
                       double *loss, zf_error *error) {
    if (!zf_engine_check(engine, error)) /* before the other ranks can go on to save */
        return false;
    zf_score score = {0};
    zf_record *batch = ZF_NEW(zf_record, engine->job->global_batch);
    int64_t count = zf_sampler_batch(sampler, step, batch);
    zf_evaluate_batch(engine, batch, zf_min(count, most_records), &score, NULL);
    free(batch);
    *loss = score.loss;
    return zf_engine_check(engine, error);
}

/* Steps may be dropped because of their batches or because of the weights. A record from the last
 * step that was applied tells which. */
bool zf_check_final_weights(zf_engine *engine, zf_sampler *sampler, zf_progress progress,
                            zf_error *error) {
    if (zf_applied_steps(progress.tally) == 0 && !engine->scaler.is_dynamic)
        return give_up(engine, progress, "gradient", error);
    double loss;
    return score_step(engine, sampler, zf_max(progress.last_applied_step, 1), 1, &loss, error) &&
           (isfinite(loss) || give_up(engine, progress, "loss", error));
}

bool zf_check_dropped_steps(const zf_engine *engine, zf_progress progress, zf_error *error) {
    zf_tally tally = progress.tally;
    return tally.dropped_steps <= zf_applied_steps(tally) ||
           zf_fail(error, ZF_FAILED,
                   "%" PRId64 " of %" PRId64 " steps were dropped, so no model is saved; %s",
                   tally.dropped_steps, tally.steps,
                   engine->scaler.is_dynamic
                       ? "lower fp16.initial_scale_power, try bf16, or --resume with more steps"
                       : likely_cure(engine, progress));
}

/* A last step that was dropped is scored again: fp16 may overflow in the gradient alone. */
bool zf_check_last_losses(zf_engine *engine, zf_sampler *sampler, zf_progress progress,
                          double held_out_loss, bool saves, zf_error *error) {
    int64_t last = progress.tally.steps;
    double batch_loss = 0;
    if (isfinite(held_out_loss) && progress.last_applied_step != last &&
        !score_step(engine, sampler, last, INT64_MAX, &batch_loss, error))
        return false;
    if (isfinite(held_out_loss) && isfinite(batch_loss))
        return true;
    const char *model = progress.has_model ? "the earlier model stays, as "
                        : saves            ? "the model is saved, but "
                                           : "";
    return zf_fail(error, ZF_FAILED, "%sthe loss on %s is not finite; %s", model,
                   isfinite(held_out_loss) ? "the last batch" : "the held-out records",
                   likely_cure(engine, progress));
}

#include "optim/window.h"

#include <math.h>

#include "base/dither.h"

enum { SHORTEST_AUTOMATIC = 2, LONGEST_AUTOMATIC = 4 };

bool zf_window_ends(zf_window window, int64_t step, int64_t unit_index, int64_t interval) {
    /* The second test bounds the delay when an automatic interval keeps changing. */
    return (step + unit_index) % interval == 0 || window.steps >= interval;
}

zf_adam_constants zf_window_constants(const zf_adamw *adamw, zf_window window, int64_t step) {
    double steps = (double)window.steps;
    double beta1 = pow(adamw->beta1, steps), beta2 = pow(adamw->beta2, steps);
    return (zf_adam_constants){
        .beta1 = (float)beta1,
        .gain1 = (float)((1 - beta1) / steps),
        .beta2 = (float)beta2,
        .gain2 = (float)((1 - beta2) / steps),
        .keep = (float)(1 - window.rate_sum * adamw->weight_decay),
        .step = (float)(window.rate_sum / (1 - pow(adamw->beta1, (double)step))),
        .correction2 = (float)(1 / (1 - pow(adamw->beta2, (double)step))),
        .epsilon = (float)adamw->epsilon,
    };
}

/* How many steps to look ahead: as many as a cold column's weights are old on the device, on
 * average over the next window. An automatic interval is taken to stay as it was.
 *
 * The momentum supplies beta1^S of that window's update. Where that is under a half, after a long
 * window or with little momentum, it says less of what is to come, and looking so far does harm. */
static double steps_ahead(const zf_job *job, zf_window window, double beta1) {
    double interval = (double)ZF_OR(job->zenflow.update_interval, window.steps);
    double mean_age = (job->zenflow.overlap ? interval + 1 : interval - 1) / 2;
    return mean_age * fmin(1, 2 * pow(beta1, interval));
}

zf_host_task zf_window_task(const zf_job *job, const zf_unit_progress *progress, int64_t step,
                            bool looks_ahead) {
    zf_window window = progress->window;
    zf_host_task task = {.has_staged = progress->has_gradient,
                         .has_accumulated = window.steps > progress->has_gradient,
                         .clip = progress->clip,
                         .ends_window = progress->ends_window,
                         .steps = window.steps,
                         .dither_key = zf_dither_key((uint64_t)job->seed, step, 0)};
    if (!task.ends_window)
        return task;
    zf_adamw adamw = zf_job_adamw(job, step);
    task.adam = zf_window_constants(&adamw, window, step);
    if (looks_ahead)
        task.look_ahead =
            (float)(task.adam.step * steps_ahead(job, window, adamw.beta1) / (double)window.steps);
    return task;
}

zf_host_task zf_last_task(const zf_job *job, int64_t step) {
    /* A window may have closed in this step too, and had the numbers of pass 0. */
    return (zf_host_task){.ends_window = true,
                          .only_rounds = true,
                          .drops_look_ahead = true,
                          .adam.epsilon = (float)zf_job_adamw(job, step).epsilon,
                          .dither_key = zf_dither_key((uint64_t)job->seed, step, 1)};
}

int64_t zf_automatic_interval(zf_column_norms hot, zf_column_norms cold) {
    if (cold.sum == 0)
        return LONGEST_AUTOMATIC;
    if (hot.columns == 0)
        return SHORTEST_AUTOMATIC;
    double ratio = hot.sum / (double)hot.columns / (cold.sum / (double)cold.columns);
    return llround(fmin(fmax(ratio, SHORTEST_AUTOMATIC), LONGEST_AUTOMATIC));
}

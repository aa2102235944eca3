#include "optim/window.h"

#include <math.h>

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

int64_t zf_automatic_interval(zf_column_norms hot, zf_column_norms cold) {
    if (cold.sum == 0)
        return LONGEST_AUTOMATIC;
    if (hot.columns == 0)
        return SHORTEST_AUTOMATIC;
    double ratio = hot.sum / (double)hot.columns / (cold.sum / (double)cold.columns);
    return llround(fmin(fmax(ratio, SHORTEST_AUTOMATIC), LONGEST_AUTOMATIC));
}

/* A window: the steps whose gradients one host update stands for. */
#ifndef ZF_OPTIM_WINDOW_H
#define ZF_OPTIM_WINDOW_H

#include "graph/ops.h"
#include "job/job.h"

typedef struct {
    int64_t steps;
    double rate_sum; /* of their learning rates */
} zf_window;

/* Units end their windows in turn, which spreads host work and uploads evenly over the steps.
 * `window` includes step `step`. */
bool zf_window_ends(zf_window window, int64_t step, int64_t unit_index, int64_t interval);

/* The update for a window that ends at `step`, from its summed gradient and summed squares. For a
 * window of one step it is AdamW's. */
zf_adam_constants zf_window_constants(const zf_adamw *adamw, zf_window window, int64_t step);

typedef struct {
    double energy; /* the sum of their squared gradient norms */
    int64_t columns;
} zf_side;

/* The steps that a cold column needs, on average, to gather a hot one's energy: from 2 to 4. */
int64_t zf_automatic_interval(zf_side hot, zf_side cold);

#endif

/* A window: the steps whose gradients one host update stands for. */
#ifndef ZF_OPTIM_WINDOW_H
#define ZF_OPTIM_WINDOW_H

#include "graph/ops.h"
#include "job/job.h"

typedef struct {
    int64_t steps;
    double rate_sum; /* of their learning rates */
} zf_window;

/* Where a unit stands between two steps. A checkpoint stores it. */
typedef struct {
    zf_window window;
    bool has_gradient; /* the latest step's is staged, and the host has yet to take it */
    float clip;        /* that gradient's factor */
    bool ends_window;  /* the host has yet to make the window's update */
    bool has_scores;
    int64_t selected_step;
} zf_unit_progress;

/* Units end their windows in turn, which spreads host work and uploads evenly over the steps.
 * `window` includes step `step`. */
bool zf_window_ends(zf_window window, int64_t step, int64_t unit_index, int64_t interval);

/* The update for a window that ends at `step`, from its summed gradient and summed squares. For a
 * window of one step it is AdamW's. */
zf_adam_constants zf_window_constants(const zf_adamw *adamw, zf_window window, int64_t step);

typedef struct {
    double sum; /* of their squared gradient norms */
    int64_t columns;
} zf_column_norms;

/* The steps that a cold column needs, on average, to gather a hot one's squared norm: 2 to 4. */
int64_t zf_automatic_interval(zf_column_norms hot, zf_column_norms cold);

#endif

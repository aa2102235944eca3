/* A window: the steps whose gradients one host update stands for. */
#ifndef ZF_OPTIM_WINDOW_H
#define ZF_OPTIM_WINDOW_H

#include "graph/ops.h"
#include "job/job.h"
#include "optim/host_adam.h"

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

/* By how many steps a cold column's momentum outlasts the job's own, of 1 / (1 - beta1) steps. */
double zf_extra_momentum_steps(const zf_job *job, int64_t total_steps);

/* What the host has to do for a unit, after `step` steps. An update `looks_ahead` unless it is an
 * exact step's, or closes a window at the run's end. */
zf_host_task zf_window_task(const zf_job *job, const zf_unit_progress *progress, int64_t step,
                            double extra_momentum_steps, bool looks_ahead);

/* For the run's end: it takes the look-ahead out of the master weights, and writes the weights. */
zf_host_task zf_last_task(const zf_job *job, int64_t step);

typedef struct {
    double sum; /* of their squared gradient norms */
    int64_t columns;
} zf_column_norms;

/* The steps that a cold column needs, on average, to gather a hot one's squared norm: 2 to 4. */
int64_t zf_automatic_interval(zf_column_norms hot, zf_column_norms cold);

#endif

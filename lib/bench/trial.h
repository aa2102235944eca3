/* Times an engine's steps in their steady state, on made-up records. */
#ifndef ZF_BENCH_TRIAL_H
#define ZF_BENCH_TRIAL_H

#include "train/engine.h"

/* Means over the timed steps. */
typedef struct {
    int64_t steps;
    double step_seconds, stall_seconds;
    double cause_seconds[ZF_STALL_CAUSES];
    int64_t link_bytes; /* in both directions */
} zf_trial;

/* Times at least `steps` steps, and whole windows, after a few that it does not time. The engine
 * has its weights, and its job has no warm-up rounds. The learning rate is 0, which changes none of
 * the work and keeps the weights sound however long it goes on. */
bool zf_trial_run(zf_engine *engine, int64_t steps, zf_console *console, zf_trial *trial,
                  zf_error *error);

#endif

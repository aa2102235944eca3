/* How every measurement is timed. */
#ifndef ZF_BENCH_MEASURE_TIMING_H
#define ZF_BENCH_MEASURE_TIMING_H

#include "dist/group.h"

typedef struct {
    void (*run)(const void *context, int64_t times); /* does the work so often, and waits for it */
    void (*restore)(const void *context); /* for work that uses up its input; untimed, or NULL */
    const void *context;
    double seconds; /* the result: of doing it once */
} zf_timed_trial;

/* Runs each trial once untimed, then all in turn for about `seconds_each`, and gives each the
 * median of its three or more turns. Taking turns lets a change in the machine's load hit all
 * alike. Short work is done many times a turn, which hides the time to start and to wait. */
void zf_time_trials(zf_timed_trial *trials, int64_t count, double seconds_each);

/* The same for one trial. */
double zf_time_trial(zf_timed_trial trial, double seconds);

/* The same on all ranks of a group, which take as many turns and get the slowest rank's time. The
 * trial has nothing to restore. */
double zf_time_together(zf_group *group, zf_timed_trial trial, double seconds);

#endif

#include "bench/measure/timing.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/order.h"

enum { FEWEST_TURNS = 3, USUAL_TURNS = 10, MOST_TURNS = 101, MOST_TIMES = 1000 };

typedef struct {
    int64_t times;
    double seconds[MOST_TURNS];
} record;

static double median(double *values, int64_t count) {
    zf_sort_reals(values, count);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

/* Gives the whole turn's seconds, the same on every rank. */
static double take_turn(zf_group *group, const zf_timed_trial *trial, int64_t times) {
    zf_group_barrier(group);
    double start = zf_clock_seconds();
    trial->run(trial->context, times);
    return 1e-9 * (double)zf_group_max(group, 1 + llround((zf_clock_seconds() - start) * 1e9));
}

/* Gives the seconds that it took. */
static double restore(const zf_timed_trial *trial) {
    if (!trial->restore)
        return 0;
    double start = zf_clock_seconds();
    trial->restore(trial->context);
    return zf_clock_seconds() - start;
}

static void time_in_turn(zf_group *group, zf_timed_trial *trials, int64_t count,
                         double seconds_each) {
    record *records = ZF_NEW(record, count);
    for (int64_t i = 0; i < count; i++) {
        restore(&trials[i]);
        take_turn(group, &trials[i], 1);
        records[i].times = 1;
    }
    double left_seconds = seconds_each * (double)count;
    int64_t turn = 0;
    for (; turn < FEWEST_TURNS || (turn < MOST_TURNS && left_seconds > 0); turn++) {
        for (int64_t i = 0; i < count; i++) {
            left_seconds -= restore(&trials[i]);
            double seconds = take_turn(group, &trials[i], records[i].times);
            double once = records[i].seconds[turn] = seconds / (double)records[i].times;
            double most_times = trials[i].restore ? 1 : MOST_TIMES;
            records[i].times =
                (int64_t)fmax(fmin(seconds_each / USUAL_TURNS / once, most_times), 1);
            left_seconds -= seconds;
        }
    }
    for (int64_t i = 0; i < count; i++)
        trials[i].seconds = median(records[i].seconds, turn);
    free(records);
}

void zf_time_trials(zf_timed_trial *trials, int64_t count, double seconds_each) {
    time_in_turn(NULL, trials, count, seconds_each);
}

double zf_time_trial(zf_timed_trial trial, double seconds) {
    return zf_time_together(NULL, trial, seconds);
}

double zf_time_together(zf_group *group, zf_timed_trial trial, double seconds) {
    time_in_turn(group, &trial, 1, seconds);
    return trial.seconds;
}

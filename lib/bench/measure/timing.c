#include "bench/measure/timing.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/memory.h"

enum { FEWEST_TURNS = 3, USUAL_TURNS = 10, MOST_TURNS = 101, MOST_TIMES = 1000 };

typedef struct {
    int64_t times;
    double seconds[MOST_TURNS];
} record;

static int by_value(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

double zf_median(double *values, int64_t count) {
    qsort(values, (size_t)count, sizeof *values, by_value);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

static double take_turn(const zf_trial *trial, int64_t times) {
    double start = zf_clock_seconds();
    trial->run(trial->context, times);
    return (zf_clock_seconds() - start) / (double)times;
}

void zf_time_trials(zf_trial *trials, int64_t count, double seconds_each) {
    record *records = ZF_NEW(record, count);
    for (int64_t i = 0; i < count; i++) {
        take_turn(&trials[i], 1);
        records[i].times = 1;
    }
    double deadline = zf_clock_seconds() + seconds_each * (double)count;
    int64_t turn = 0;
    for (; turn < FEWEST_TURNS || (turn < MOST_TURNS && zf_clock_seconds() < deadline); turn++) {
        for (int64_t i = 0; i < count; i++) {
            double seconds = records[i].seconds[turn] = take_turn(&trials[i], records[i].times);
            records[i].times =
                (int64_t)fmax(fmin(seconds_each / USUAL_TURNS / seconds, MOST_TIMES), 1);
        }
    }
    for (int64_t i = 0; i < count; i++)
        trials[i].seconds = zf_median(records[i].seconds, turn);
    free(records);
}

double zf_time_trial(zf_trial trial, double seconds) {
    zf_time_trials(&trial, 1, seconds);
    return trial.seconds;
}

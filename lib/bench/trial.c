#include "bench/trial.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/random.h"
#include "train/step.h"

enum {
    /* ZenFlow's first step selects, and its second runs host tasks that all open a window. */
    SETTLING_STEPS = 2,
    MOST_DROPPED_STEPS = 40, /* enough for a dynamic loss scale to come down from 2^32 */
};

typedef struct {
    zf_engine *engine;
    zf_console *console;
    zf_record *records;
    int32_t *ids;
    zf_random random;
    int64_t taken, expected; /* steps */
} runner;

/* Full-length records, with ids as unevenly common as words are. */
static void draw_records(runner *self) {
    const zf_job *job = self->engine->job;
    double log_vocab = log((double)job->model.shape.vocab);
    for (int64_t i = 0; i < job->global_batch * job->seq_len; i++) {
        double fraction = (double)zf_random_below(&self->random, 1 << 30) / (1 << 30);
        self->ids[i] = (int32_t)exp(fraction * log_vocab) - 1;
    }
    for (int64_t i = 0; i < job->global_batch; i++) {
        const int32_t *ids = self->ids + i * job->seq_len;
        self->records[i] = (zf_record){.ids = ids, .labels = ids, .length = job->seq_len};
    }
}

static bool take_step(runner *self, zf_step_result *result, zf_error *error) {
    zf_engine *engine = self->engine;
    zf_console_progress(self->console, fmin(1, (double)self->taken++ / (double)self->expected),
                        "timing offload %s", zf_offload_mode_name(engine->job->strategy.offload));
    draw_records(self);
    *result = zf_train_step(engine, self->records, engine->job->global_batch, 0);
    return zf_engine_check(engine, error);
}

/* Gives the length of a window. */
static bool settle(runner *self, int64_t *window, zf_error *error) {
    for (int applied = 0, dropped = 0; applied < SETTLING_STEPS;) {
        zf_step_result result;
        if (!take_step(self, &result, error))
            return false;
        applied += result.update.applied;
        dropped += !result.update.applied;
        if (dropped == MOST_DROPPED_STEPS)
            return zf_fail(error, ZF_FAILED,
                           "the gradient is not finite; lower fp16.loss_scale, or train in bf16");
        *window = zf_max(result.update.update_interval, 1);
    }
    return true;
}

static void add_step(zf_trial *trial, const zf_step_result *result) {
    trial->link_bytes += result->traffic.d2h_bytes + result->traffic.h2d_bytes;
    for (zf_stall_cause cause = 0; cause < ZF_STALL_CAUSES; cause++) {
        double seconds = result->update.stall_seconds[cause] / (double)trial->steps;
        trial->cause_seconds[cause] += seconds;
        trial->stall_seconds += seconds;
    }
}

static zf_event *mark_time(zf_device *device) {
    zf_event *event = device->new_timed_event(device);
    device->record(device, ZF_COMPUTE_STREAM, event);
    return event;
}

/* A step returns with its update still queued, so the time is taken on the device. */
static bool time_steps(runner *self, zf_trial *trial, zf_error *error) {
    zf_device *device = self->engine->device;
    const zf_event *start = mark_time(device);
    for (int64_t step = 0; step < trial->steps; step++) {
        zf_step_result result;
        if (!take_step(self, &result, error))
            return false;
        add_step(trial, &result);
    }
    const zf_event *end = mark_time(device);
    device->await(device, end);
    trial->step_seconds = device->seconds_between(device, start, end) / (double)trial->steps;
    trial->link_bytes /= trial->steps;
    return zf_engine_check(self->engine, error);
}

bool zf_trial_run(zf_engine *engine, int64_t steps, zf_console *console, zf_trial *trial,
                  zf_error *error) {
    const zf_job *job = engine->job;
    runner self = {.engine = engine,
                   .console = console,
                   .records = ZF_NEW(zf_record, job->global_batch),
                   .ids = ZF_NEW(int32_t, job->global_batch * job->seq_len),
                   .random = zf_random_start(job->seed, 0),
                   .expected = SETTLING_STEPS + steps};
    int64_t window = 1;
    bool timed = settle(&self, &window, error);
    *trial = (zf_trial){.steps = zf_round_up(steps, window)};
    timed = timed && time_steps(&self, trial, error);
    zf_console_clear(console);
    free(self.records);
    free(self.ids);
    return timed;
}

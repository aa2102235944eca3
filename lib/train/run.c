#include "train/run.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/integers.h"
#include "base/memory.h"
#include "train/alike.h"
#include "train/carry.h"
#include "train/evaluation.h"
#include "train/output.h"
#include "train/preflight.h"
#include "train/rewind.h"
#include "train/stop.h"

enum { MOST_DROPPED_IN_A_ROW = 10 };

typedef struct {
    zf_job *job;
    const zf_run_settings *settings;
    zf_console *console;
    zf_team *team;
    bool writes; /* only the first rank does */
    zf_target target;
    zf_inputs inputs;
    zf_engine *engine;
    zf_events events;
    zf_record *batch;
    FILE *lock;                  /* on the output folder */
    zf_checkpoints *checkpoints; /* NULL if there is no such folder */
    zf_progress progress;
} run;

static bool check_request(const run *self, zf_error *error) {
    const zf_job *job = self->job;
    if (self->settings->eval_every > 0 && !job->eval_data && job->eval_fraction == 0)
        return zf_fail(error, ZF_BAD_INPUT, "--eval-every needs --eval-data or --eval-fraction");
    return zf_check_engine(job, error);
}

static bool open_checkpoints(run *self, zf_error *error) {
    self->checkpoints = zf_checkpoints_open(self->job, &self->inputs, self->settings->checkpoints,
                                            self->team, self->console, &self->progress, error);
    self->events.run = self->progress.tally;
    return self->checkpoints != NULL;
}

static bool check_places(run *self, zf_error *error) {
    bool saves = !self->settings->discards_model, resumes = self->settings->checkpoints.resumes;
    return !self->writes || ((!saves || zf_check_output(self->job, resumes, &self->lock, error)) &&
                             zf_monitors_check(&self->job->logging, error));
}

/* The machine is fitted before anything large is fetched, and again beside the data. */
static bool prepare(run *self, zf_error *error) {
    return zf_check_same_request(self->job, self->settings, error) &&
           zf_team_agree(self->team, check_request(self, error), error) &&
           zf_target_open(&self->target, self->settings->target, self->job, self->console, error) &&
           zf_team_agree(self->team, check_places(self, error), error) &&
           zf_inputs_open_in_turn(self->job, self->team, self->console, &self->inputs, error) &&
           zf_team_agree(
               self->team,
               zf_target_fit(&self->target, self->job, error) &&
                   zf_check_drive(self->job, zf_team_local_ranks(self->team), self->console, error),
               error) &&
           (self->settings->discards_model || open_checkpoints(self, error));
}

/* All but the weights is written now, while a fault costs nothing and the originals are there. */
static bool start_output(run *self, int64_t *lost_events, zf_error *error) {
    const zf_job *job = self->job;
    /* Loading may have taken minutes. */
    if (!self->lock && !zf_check_output(job, self->progress.tally.steps > 0, &self->lock, error))
        return false;
    self->events.copy = zf_output_claim(job->output, &self->lock, error);
    return self->events.copy && zf_checkpoints_begin(self->checkpoints, error) &&
           zf_rewind_events(self->lock, self->events.run.steps, lost_events, error) &&
           zf_model_save_description(&job->model, job->precision, job->output, error) &&
           zf_dataset_save_tokenizer(self->inputs.data, job->output, error);
}

/* The monitors come after the output folder, which they may be in, was found empty. */
static bool start_logs(run *self, zf_error *error) {
    int64_t lost_events = 0;
    if (self->checkpoints && !start_output(self, &lost_events, error))
        return false;
    zf_events *events = &self->events;
    events->monitors = zf_monitors_open(&self->job->logging, error);
    return events->monitors &&
           (events->run.steps == 0 ||
            zf_monitors_rewind(events->monitors, events->run.records, lost_events, error));
}

static bool start_engine(run *self, zf_error *error) {
    zf_engine_settings settings = {.gpu = self->target.gpu,
                                   .threads = self->target.threads,
                                   .team = self->team,
                                   .jitter_seed = self->settings->jitter_seed,
                                   .steps_per_epoch =
                                       zf_sampler_steps_per_epoch(self->inputs.sampler)};
    self->engine = zf_engine_open(self->job, self->target.host, settings, error);
    self->batch = ZF_NEW(zf_record, self->job->global_batch);
    zf_digest weights;
    return self->engine &&
           zf_load_model(self->engine, self->inputs.weights, &weights, self->console, error) &&
           zf_check_same_contents(self->team, "the model", weights, error) &&
           (!self->checkpoints ||
            zf_checkpoints_restore(self->checkpoints, self->engine, weights, error));
}

static bool start(run *self, zf_error *error) {
    if (!start_engine(self, error) || (self->writes && !start_logs(self, error)))
        return false;
    if (self->checkpoints && self->settings->checkpoints.keep > 0)
        zf_stop_listen();
    return zf_team_agree(self->team, true, error); /* by the start event, all listen */
}

static void report_start(run *self) {
    const zf_device *gpu = self->target.gpu;
    if (gpu && self->settings->target.device == ZF_ANY_DEVICE)
        zf_console_note(self->console, "using the %s", gpu->card);
    self->events.steps = self->inputs.steps;
    zf_report_start(&self->events, self->job,
                    (zf_start_facts){.device = gpu ? gpu->name : "cpu",
                                     .card = gpu ? gpu->card : NULL,
                                     .isa = zf_isa_name(zf_best_isa()),
                                     .threads = self->target.threads,
                                     .cores = self->target.cores,
                                     .records = zf_dataset_records(self->inputs.data)});
}

static bool evaluate(run *self, bool *is_cut_short, zf_error *error) {
    return !self->inputs.held_out ||
           zf_evaluate(self->engine, self->inputs.held_out, &self->events, is_cut_short, error);
}

static int64_t applied_steps(const run *self) {
    return self->events.run.steps - self->events.run.dropped_steps;
}

static const char *likely_cure(const run *self) {
    if (self->job->precision != ZF_FP16)
        return applied_steps(self) > 0 ? "try a lower learning rate" : "check the model's weights";
    return self->engine->scaler.is_dynamic
               ? "the model overflows fp16: try bf16, or a lower learning rate"
               : "lower fp16.loss_scale, or set it to 0 for a dynamic scale";
}

static bool give_up(const run *self, const char *what, zf_error *error) {
    return zf_fail(error, ZF_FAILED,
                   "no finite %s after step %" PRId64 ", so no model is saved; %s", what,
                   self->progress.last_applied_step, likely_cure(self));
}

/* A dropped step may be a bad batch's fault. A record that was fine before tells if it was not. */
static bool check_final_weights(run *self, zf_error *error) {
    if (applied_steps(self) == 0 && !self->engine->scaler.is_dynamic)
        return give_up(self, "gradient", error);
    if (applied_steps(self) == 0)
        zf_console_note(self->console, "every step overflowed, so the model has learnt nothing; "
                                       "train for longer, or lower fp16.initial_scale_power");
    if (!zf_engine_check(self->engine, error)) /* before the other ranks can go on to save */
        return false;
    zf_score score = {0};
    zf_sampler_batch(self->inputs.sampler, zf_max(self->progress.last_applied_step, 1),
                     self->batch);
    zf_evaluate_batch(self->engine, self->batch, 1, &score, NULL);
    return zf_engine_check(self->engine, error) &&
           (isfinite(score.loss) || give_up(self, "loss", error));
}

/* A dynamic loss scale finds its level by overflowing, for as many steps as that takes. */
static bool survive_drop(const run *self, int64_t step, double loss_scale, zf_error *error) {
    const zf_scaler *scaler = &self->engine->scaler;
    if (loss_scale > 0)
        zf_console_note(self->console,
                        "step %" PRId64 " is dropped: its gradient overflows at a loss scale of %g",
                        step, loss_scale);
    else
        zf_console_note(self->console, "step %" PRId64 " is dropped: its gradient is not finite",
                        step);
    bool has_hope = scaler->is_dynamic
                        ? !scaler->is_spent
                        : step - self->progress.last_applied_step < MOST_DROPPED_IN_A_ROW;
    return has_hope || give_up(self, "gradient", error);
}

static bool take_step(run *self, int64_t step, zf_error *error) {
    double started = zf_clock_seconds();
    double rate =
        zf_schedule_rate(&self->job->schedule, applied_steps(self) + 1, self->inputs.steps);
    zf_stalls *stalls = &self->engine->link.stalls;
    if (self->writes)
        zf_profile_begin_step(&self->events.profile, stalls, step, self->inputs.steps);
    zf_stalls_start(stalls);
    int64_t count = zf_sampler_batch(self->inputs.sampler, step, self->batch);
    zf_stalls_blame(stalls, ZF_STALL_DATA);
    zf_step_result result = zf_train_step(self->engine, self->batch, count, rate);
    if (!zf_engine_check(self->engine, error))
        return false;
    zf_report_step(&self->events, &result, rate, zf_clock_seconds() - started);
    if (result.update.applied) {
        self->progress.last_applied_step = step;
        return true;
    }
    return survive_drop(self, step, result.loss_scale, error);
}

static bool save_checkpoint(run *self, const char **path, zf_error *error) {
    double started = zf_clock_seconds();
    self->progress.tally = self->events.run;
    *path = zf_checkpoint_save(self->checkpoints, self->engine, self->progress, error);
    if (*path)
        zf_report_checkpoint(&self->events, *path, zf_clock_seconds() - started);
    return *path != NULL;
}

static bool save_or_stop(run *self, int64_t step, zf_error *error) {
    const char *path;
    if (!self->checkpoints ||
        (!zf_stop_signal(self->team) && !zf_checkpoint_is_due(self->checkpoints, step)))
        return true;
    if (!save_checkpoint(self, &path, error))
        return false;
    const char *signal_name = zf_stop_signal(self->team);
    if (!signal_name)
        return true;
    zf_report_stop(&self->events, signal_name, path);
    return zf_fail(error, ZF_STOPPED,
                   "stopped by %s after step %" PRId64 ", which is saved; go on with --resume",
                   signal_name, step);
}

/* A stop is heeded only after a step, so a job that is always stopped early still gets on. */
static bool take_steps(run *self, zf_error *error) {
    int64_t every = self->settings->eval_every, done = self->events.run.steps;
    bool *owes_evaluation = &self->progress.owes_evaluation;
    if ((done == 0 || *owes_evaluation) && !evaluate(self, NULL, error))
        return false;
    for (int64_t step = done + 1; step <= self->inputs.steps; step++) {
        *owes_evaluation = every > 0 && step % every == 0 && step < self->inputs.steps;
        if (!take_step(self, step, error) ||
            (*owes_evaluation && !evaluate(self, owes_evaluation, error)) ||
            !save_or_stop(self, step, error))
            return false;
    }
    zf_offload_close_windows(self->engine->offload);
    return check_final_weights(self, error);
}

static bool save(run *self, zf_error *error) {
    return self->settings->discards_model ||
           (zf_checkpoints_make_way(self->checkpoints, error) &&
            zf_save_model(self->engine, self->writes ? self->job->output : NULL, self->console,
                          error));
}

static bool train_and_save(run *self, zf_error *error) {
    return take_steps(self, error) && save(self, error) && evaluate(self, NULL, error) &&
           zf_team_agree(self->team, true, error);
}

static bool carry_out(run *self, zf_error *error) {
    if (!prepare(self, error) || (!self->settings->check_only && !start(self, error)))
        return false;
    report_start(self);
    if (self->settings->check_only) {
        zf_report_origins(&self->events, self->job);
        return true;
    }
    if (!train_and_save(self, error)) {
        if (error->status != ZF_STOPPED)
            zf_report_error(&self->events, error);
        return false;
    }
    zf_report_end(&self->events, self->engine,
                  self->settings->discards_model ? NULL : self->job->output);
    return true;
}

bool zf_train(zf_job *job, const zf_run_settings *settings, zf_console *console, zf_error *error) {
    zf_team *team = settings->target.team;
    run self = {
        .job = job,
        .settings = settings,
        .console = console,
        .team = team,
        .writes = zf_team_rank(team) == 0,
        .events = {.stream = zf_team_rank(team) == 0 ? settings->stream : NULL,
                   .as_table = settings->as_table,
                   .console = console,
                   .logging = &job->logging},
    };
    bool done = carry_out(&self, error);
    if (!done && error->status != ZF_STOPPED)
        zf_team_fail(team, error);
    zf_error lesser;
    done = zf_events_close(&self.events, done ? error : &lesser) && done;
    zf_engine_close(self.engine);
    zf_inputs_close(&self.inputs);
    zf_target_close(&self.target);
    zf_checkpoints_close(self.checkpoints);
    if (self.lock)
        fclose(self.lock);
    free(self.batch);
    return done;
}

#include "train/run.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "dist/signals.h"
#include "model/folder.h"
#include "model/save.h"
#include "model/save_adapter.h"
#include "train/best.h"
#include "train/checkpoint/identity.h"
#include "train/checkpoint/run_file.h"
#include "train/cross_check.h"
#include "train/divergence.h"
#include "train/evaluation.h"
#include "train/load_save.h"
#include "train/log/rewind.h"
#include "train/preflight.h"

typedef struct {
    zf_job *job;
    const zf_run_settings *settings;
    zf_console *console;
    zf_group *group;
    bool writes;     /* only the first rank does */
    json_t *earlier; /* the run that is resumed, or NULL */
    zf_resources resources;
    zf_inputs inputs;
    zf_engine *engine;
    zf_events events;
    zf_record *batch;
    zf_output output;
    zf_checkpoints *checkpoints; /* NULL if there is no such folder */
    zf_progress progress;      /* its tally is that of the start; the events count on from there */
    double step_ended_seconds; /* by the clock; 0 after an evaluation or a checkpoint */
    zf_best_model best;
    double last_loss; /* of the latest evaluation */
} run;

static bool keeps_best(const run *self) {
    return self->job->keep == ZF_BEST_MODEL && self->checkpoints;
}

/* Whether the evaluations decide anything. */
static bool watches_loss(const zf_job *job) {
    return job->keep == ZF_BEST_MODEL || job->patience > 0;
}

static bool is_out_of_patience(const run *self) {
    return self->job->patience > 0 && self->progress.standing.since_best >= self->job->patience;
}

static bool check_request(const run *self, zf_error *error) {
    const zf_job *job = self->job;
    if (job->inference)
        return zf_refuse(error, "inference: the key only tells zf-predict what to size; remove it, "
                                "or use zf-train eval, predict or sample");
    if ((job->eval_every > 0 || watches_loss(job)) && !job->eval_sources && job->eval_fraction == 0)
        return zf_refuse(error, "%s needs --eval-data or --eval-fraction",
                         job->eval_every > 0 ? "--eval-every"
                         : job->patience > 0 ? "--patience"
                                             : "--keep best");
    if (job->model.tuning.lora.rank > 0 && !job->model.pretrained &&
        !self->settings->discards_model)
        return zf_refuse(error, "lora: this model's weights are random, so its adapter would have "
                                "no base; name a pretrained model, or give --no-save");
    return zf_check_engine(job, error);
}

static bool open_checkpoints(run *self, zf_error *error) {
    self->checkpoints =
        zf_checkpoints_open(self->job, &self->output, &self->inputs, self->settings->checkpoints,
                            self->group, self->console, &self->progress, error);
    self->events.run = self->progress.tally;
    return self->checkpoints != NULL;
}

/* Like zf_group_agree, with the output folder called by its name. */
static bool agree(const run *self, bool is_well, zf_error *error) {
    if (!is_well)
        zf_held_folder_explain(self->output.held, error);
    return zf_group_agree(self->group, is_well, error);
}

static bool check_places(run *self, zf_error *error) {
    bool saves = !self->settings->discards_model, resumes = self->settings->checkpoints.resumes;
    return !self->writes ||
           ((!saves || zf_check_output(self->job, resumes, &self->output, error)) &&
            zf_monitors_check(&self->job->logging, error));
}

/* A resumed run keeps the defaults and the strategy that it began with: no others may fit. */
static bool open_resources(run *self, zf_error *error) {
    bool looks = self->writes && self->settings->checkpoints.resumes;
    self->earlier =
        zf_group_broadcast_json(self->group, looks ? zf_earlier_run(self->job->output) : NULL);
    zf_keep_earlier_defaults(self->earlier, self->job);
    zf_resources_request request = self->settings->resources;
    request.earlier = self->earlier;
    return zf_resources_open(&self->resources, request, self->job, self->console, error);
}

/* It keeps its classes too. */
static bool open_inputs(run *self, zf_error *error) {
    bool opened = zf_inputs_open_in_turn(self->job, zf_identity_classes(self->earlier), self->group,
                                         self->console, &self->inputs, error);
    if (opened && self->job->mean_seq_len == 0) {
        self->job->mean_seq_len = (double)zf_inputs_length(self->job, &self->inputs).mean_seq_len;
        zf_set_text(self->job->origins, "mean_seq_len", "the data");
    }
    if (opened && !self->job->model.pretrained)
        zf_console_note(self->console,
                        "this run trains from scratch, starting from random weights");
    return opened;
}

/* A warm-up that is too long is refused only before step 1, so that a saved run can always go on.
 */
static bool check_warmup(const run *self, zf_error *error) {
    return self->progress.tally.steps > 0 ||
           zf_job_check_warmup(self->job, self->inputs.steps, error);
}

/* With only the first evaluation and the last there would be next to nothing to choose among. */
static void settle_evaluations(run *self) {
    enum { FEWEST_EVALUATIONS = 10 };
    zf_job *job = self->job;
    if (!watches_loss(job) || job->eval_every > 0)
        return;
    job->eval_every = zf_min(zf_sampler_steps_per_epoch(self->inputs.sampler),
                             zf_divide_up(self->inputs.steps, FEWEST_EVALUATIONS));
    zf_set_text(job->origins, "eval_every", "the run's length");
    zf_console_note(self->console, "evaluating every %" PRId64 " step%s; --eval-every changes that",
                    job->eval_every, zf_plural(job->eval_every));
}

/* A resumed run goes on from the losses that it had, if they were on the same records. */
static bool open_standing(run *self, zf_error *error) {
    zf_standing *standing = &self->progress.standing;
    zf_digest held_out =
        self->inputs.held_out ? zf_digest_of_data(self->inputs.held_out) : (zf_digest){""};
    if (strcmp(standing->held_out.text, held_out.text) != 0)
        *standing = (zf_standing){.held_out = held_out};
    settle_evaluations(self);
    self->best = (zf_best_model){
        .output = &self->output, .group = self->group, .source = self->inputs.weights};
    return !keeps_best(self) || !self->settings->checkpoints.resumes ||
           zf_best_find(&self->best, held_out, error);
}

/* The machine is fitted before anything large is fetched, and again beside the data. */
static bool prepare(run *self, zf_error *error) {
    return zf_check_same_request(self->job, self->settings, error) &&
           zf_group_agree(self->group, check_request(self, error), error) &&
           open_resources(self, error) && agree(self, check_places(self, error), error) &&
           open_inputs(self, error) &&
           zf_group_agree(self->group,
                          zf_resources_fit(&self->resources, self->job, error) &&
                              zf_check_drive(self->job, zf_group_local_ranks(self->group),
                                             self->console, error),
                          error) &&
           (self->settings->discards_model || open_checkpoints(self, error)) &&
           zf_group_agree(self->group, check_warmup(self, error), error) &&
           open_standing(self, error);
}

/* Whether a finished run that is resumed has nothing to do. With a checkpoint, it takes any steps
 * after that again, and evaluates if it has held-out records. With none, that would mean training
 * from the start, so it does neither. */
static bool is_idle(const run *self) {
    if (!self->progress.is_finished)
        return false;
    int64_t saved = zf_checkpoint_step(self->checkpoints);
    return saved == 0 || (saved == self->inputs.steps && !self->inputs.held_out);
}

static bool describe_model(const run *self, const char *folder, zf_error *error) {
    const zf_model *model = &self->job->model;
    return zf_model_save_metadata(model, self->job->precision, folder, error) &&
           zf_dataset_save_tokenizer(self->inputs.data, folder, error) &&
           (model->tuning.lora.rank == 0 ||
            zf_describe_adapter(model, zf_weights_fingerprint(self->inputs.weights),
                                self->job->precision, folder, error));
}

/* All but the weights is written now, while a fault costs nothing and the originals are there. The
 * files of a model that the folder has already are left alone until it is replaced. */
static bool start_output(run *self, int64_t *lost_events, zf_error *error) {
    zf_output *output = &self->output;
    self->events.copy = zf_output_lock(output, error);
    const char *folder = zf_output_folder(output);
    return self->events.copy && zf_checkpoints_begin(self->checkpoints, error) &&
           zf_rewind_events(output->lock, self->events.run.steps, lost_events, error) &&
           zf_best_recover(&self->best, error) && zf_output_make_temporary(output, error) &&
           describe_model(self, output->temporary, error) &&
           (zf_folder_has_output(folder) || describe_model(self, folder, error));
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
    zf_engine_settings settings = {.gpu = self->resources.gpu,
                                   .threads = self->resources.threads,
                                   .group = self->group,
                                   .jitter_seed = self->settings->jitter_seed,
                                   .total_steps = self->inputs.steps,
                                   .steps_per_epoch =
                                       zf_sampler_steps_per_epoch(self->inputs.sampler)};
    self->engine = zf_engine_open(self->job, self->resources.host, settings, error);
    self->batch = ZF_NEW(zf_record, self->job->global_batch);
    zf_digest weights;
    return self->engine &&
           zf_load_model(self->engine, self->inputs.weights, &weights, self->console, error) &&
           zf_check_same_contents(self->group, "the model", weights, error) &&
           (!self->checkpoints ||
            zf_checkpoints_restore(self->checkpoints, self->engine, weights, error));
}

static bool start(run *self, zf_error *error) {
    if (!start_engine(self, error) || (self->writes && !is_idle(self) && !start_logs(self, error)))
        return false;
    if (self->checkpoints && self->settings->checkpoints.keep > 0)
        zf_stop_listen();
    return zf_group_agree(self->group, true, error); /* all listen before the start event */
}

/* --check opens no engine, so the device is asked. Asking it once the engine is open would take
 * cuBLAS's workspace away. */
static const char *attention_name(const run *self) {
    bool fuses = self->engine ? self->engine->fuses_attention
                              : zf_fuses_attention(self->resources.gpu, self->job);
    return fuses ? "fused" : "batched";
}

static void report_start(run *self) {
    const zf_device *gpu = self->resources.gpu;
    if (gpu && self->settings->resources.device == ZF_ANY_DEVICE)
        zf_console_note(self->console, "using the %s", gpu->card);
    self->events.steps = self->inputs.steps;
    zf_report_start(&self->events, self->job,
                    (zf_start_facts){.device = gpu ? gpu->name : "cpu",
                                     .card = gpu ? gpu->card : NULL,
                                     .attention = gpu ? attention_name(self) : NULL,
                                     .isa = zf_isa_name(zf_best_isa()),
                                     .threads = self->resources.threads,
                                     .cores = self->resources.cores,
                                     .records = zf_dataset_records(self->inputs.data)});
}

static bool evaluate(run *self, zf_evaluation *result, zf_error *error) {
    *result = (zf_evaluation){0};
    self->step_ended_seconds = 0;
    if (!self->inputs.held_out)
        return true;
    if (!zf_evaluate(self->engine, self->inputs.held_out, &self->events, result, error))
        return false;
    if (result->is_cut_short)
        return true;
    zf_standing *standing = &self->progress.standing;
    self->last_loss = zf_mean_loss(result->score);
    zf_standing_add(standing, self->events.run.steps, self->last_loss);
    zf_standing alone = {true, self->events.run.steps, self->last_loss, 0, standing->held_out};
    return !keeps_best(self) || self->progress.is_finished ||
           zf_best_offer(&self->best, self->engine, &alone, self->console, error);
}

static zf_progress progress_of(const run *self) {
    zf_progress progress = self->progress;
    progress.tally = self->events.run;
    return progress;
}

/* A step's time starts where the last one's ended, so it includes the logging of that one. */
static bool take_step(run *self, int64_t step, zf_error *error) {
    double started = self->step_ended_seconds > 0 ? self->step_ended_seconds : zf_clock_seconds();
    double rate = zf_schedule_rate(&self->job->schedule, zf_applied_steps(self->events.run) + 1,
                                   self->inputs.steps);
    zf_stalls *stalls = &self->engine->transfers.stalls;
    if (self->writes)
        zf_profile_begin_step(&self->events.profile, stalls, step, self->inputs.steps);
    zf_timeline_backdate(&stalls->timeline, started);
    zf_stalls_start(stalls);
    int64_t count = zf_sampler_batch(self->inputs.sampler, step, self->batch);
    zf_stalls_blame(stalls, ZF_STALL_DATA);
    zf_step_result result = zf_train_step(self->engine, self->batch, count, rate);
    if (!zf_engine_check(self->engine, error) || !zf_output_check_ours(&self->output, error))
        return false;
    self->step_ended_seconds = zf_clock_seconds();
    zf_stalls_start(stalls);
    zf_report_step(&self->events, &result, rate, self->step_ended_seconds - started);
    zf_stalls_blame(stalls, ZF_STALL_BOOKKEEPING);
    if (result.update.applied) {
        self->progress.last_applied_step = step;
        return true;
    }
    return zf_survive_dropped_step(self->engine, progress_of(self), result.loss_scale,
                                   self->console, error);
}

static bool lacks_checkpoint(const run *self) {
    return self->checkpoints && self->settings->checkpoints.keep > 0 &&
           zf_checkpoint_step(self->checkpoints) < self->events.run.steps;
}

static bool write_checkpoint(run *self, double *seconds, zf_error *error) {
    double started = zf_clock_seconds();
    self->step_ended_seconds = 0;
    bool written = zf_checkpoint_write(self->checkpoints, self->engine, progress_of(self), error);
    *seconds = zf_clock_seconds() - started;
    return written;
}

static bool commit_checkpoint(run *self, double write_seconds, zf_error *error) {
    double started = zf_clock_seconds();
    if (!zf_checkpoint_commit(self->checkpoints, error))
        return false;
    char *path = zf_checkpoint_name(self->checkpoints);
    zf_report_checkpoint(&self->events, path, write_seconds + zf_clock_seconds() - started);
    free(path);
    return true;
}

static bool save_checkpoint(run *self, zf_error *error) {
    double seconds;
    return !lacks_checkpoint(self) ||
           (write_checkpoint(self, &seconds, error) && commit_checkpoint(self, seconds, error));
}

static bool stop(run *self, zf_error *error) {
    const char *signal_name = zf_stop_signal(self->group);
    if (!zf_group_check(self->group, error) || !save_checkpoint(self, error))
        return false;
    char *path = zf_checkpoint_name(self->checkpoints);
    zf_report_stop(&self->events, signal_name, path);
    free(path);
    if (self->events.run.steps == 0)
        return zf_fail(error, ZF_STOPPED, "stopped by %s before step 1; go on with --resume",
                       signal_name);
    return zf_fail(error, ZF_STOPPED,
                   "stopped by %s after step %" PRId64 ", which is saved; go on with --resume",
                   signal_name, self->events.run.steps);
}

/* An evaluation that a signal cuts short is owed, and is made when the run resumes. */
static bool evaluate_or_stop(run *self, zf_error *error) {
    zf_evaluation result;
    if (!evaluate(self, &result, error))
        return false;
    self->progress.owes_evaluation = result.is_cut_short;
    return !result.is_cut_short || stop(self, error);
}

/* A signal may also come while the checkpoint is saved. */
static bool save_or_stop(run *self, int64_t step, zf_error *error) {
    return !self->checkpoints ||
           ((!zf_checkpoint_is_due(self->checkpoints, step) || save_checkpoint(self, error)) &&
            (!zf_stop_signal(self->group) || stop(self, error)));
}

static bool evaluates_after(const run *self, int64_t step) {
    return self->job->eval_every > 0 && step % self->job->eval_every == 0;
}

static bool pause_after(run *self, int64_t step, zf_error *error) {
    return (!evaluates_after(self, step) || evaluate_or_stop(self, error)) &&
           (is_out_of_patience(self) || save_or_stop(self, step, error));
}

static bool ended_early(const run *self) {
    return self->events.run.steps < self->inputs.steps;
}

static bool take_steps(run *self, zf_error *error) {
    int64_t done = self->events.run.steps, last = self->inputs.steps;
    bool evaluates_first = done == 0 || (self->progress.owes_evaluation && done < last);
    if (evaluates_first && !evaluate_or_stop(self, error))
        return false;
    for (int64_t step = done + 1; step <= last && !is_out_of_patience(self); step++)
        if (!take_step(self, step, error) || (step < last && !pause_after(self, step, error)))
            return false;
    if (ended_early(self))
        zf_console_note(self->console,
                        "ending after step %" PRId64 " of %" PRId64 ": the held-out loss has not "
                        "fallen in %" PRId64 " evaluation%s (--patience)",
                        self->events.run.steps, last, self->progress.standing.since_best,
                        zf_plural(self->progress.standing.since_best));
    else /* the last checkpoint is that of a longer run, which would evaluate here */
        self->progress.owes_evaluation = watches_loss(self->job) && evaluates_after(self, last);
    return true;
}

/* A longer run would leave ZenFlow's windows open here, so the checkpoint is written before they
 * are closed. It is committed only after, so that broken weights never push out a good checkpoint.
 * A commit that fails sets `lost`, which is reported once the model is saved. */
static bool end_training(run *self, zf_error *lost, zf_error *error) {
    bool saves = lacks_checkpoint(self);
    double seconds = 0;
    if (saves && !write_checkpoint(self, &seconds, error))
        return false;
    zf_zenflow_close_windows(self->engine->optimizer);
    if (!zf_check_final_weights(self->engine, self->inputs.sampler, progress_of(self), error))
        return false;
    zf_error fault;
    if (saves && !commit_checkpoint(self, seconds, &fault))
        *lost = fault;
    return zf_check_dropped_steps(self->engine, progress_of(self), error);
}

static bool publish_last(run *self, zf_error *error) {
    if (!zf_save_model(self->engine, self->inputs.weights, self->output.temporary, self->console,
                       error))
        return false;
    if (!self->writes)
        return true;
    zf_best_disown(&self->output);
    return zf_output_publish(&self->output, error);
}

static bool save_model(run *self, zf_error *error) {
    if (!self->checkpoints || self->progress.is_finished)
        return true;
    if (!zf_checkpoints_expect_model(self->checkpoints, self->events.run, error))
        return false;
    return keeps_best(self)
               ? !self->writes || zf_best_publish(&self->best, &self->job->model, error)
               : publish_last(self, error);
}

static bool check_kept(const zf_error *lost, zf_error *error) {
    return lost->status == ZF_OK ||
           zf_fail(error, ZF_FAILED, "the model is saved, but there is %s", lost->message);
}

static bool evaluate_last(run *self, zf_error *error) {
    zf_evaluation result;
    if (!evaluate(self, &result, error))
        return false;
    if (result.is_cut_short)
        return stop(self, error);
    return zf_check_last_losses(self->engine, self->inputs.sampler, progress_of(self),
                                result.score.loss, self->checkpoints && !keeps_best(self), error);
}

/* A first model is saved before the last evaluation, which may be long. One that replaces another
 * must pass that first, and the best is known only then. A run that is out of patience has just had
 * an evaluation, and needs another only to describe its last model. */
static bool save_and_evaluate(run *self, const zf_error *lost, zf_error *error) {
    bool waits = self->progress.has_model || keeps_best(self);
    bool has_best = keeps_best(self) && ended_early(self) && self->best.record.has_best;
    return (!waits || has_best || evaluate_last(self, error)) && save_model(self, error) &&
           agree(self, check_kept(lost, error), error) && (waits || evaluate_last(self, error));
}

static bool train_and_save(run *self, zf_error *error) {
    zf_error lost = {ZF_OK};
    return take_steps(self, error) && end_training(self, &lost, error) &&
           save_and_evaluate(self, &lost, error) &&
           agree(self, !self->checkpoints || zf_checkpoints_finish(self->checkpoints, error),
                 error);
}

/* A loss that has levelled off wobbles, but by less than 2%. */
static void note_best(const run *self, const zf_standing *best) {
    bool is_clearly_worse = self->last_loss > 1.02 * best->best_loss + 1e-3;
    if (keeps_best(self))
        zf_console_note(self->console,
                        "the model is that of step %" PRId64 ", whose held-out loss of %.4f was "
                        "the lowest%s",
                        best->best_step, best->best_loss,
                        best->best_step == 0 ? ": no evaluation found that training helped" : "");
    else if (is_clearly_worse && self->job->keep == ZF_LAST_MODEL)
        zf_console_note(self->console,
                        "the held-out loss ended at %.4f, and was %.4f at step %" PRId64 "; %s",
                        self->last_loss, best->best_loss, best->best_step,
                        best->best_step == 0 ? "try a lower --lr, fewer steps, or --keep best"
                                             : "--keep best would have saved that model");
}

static void report_end(run *self) {
    const zf_standing *best = keeps_best(self) ? &self->best.record : &self->progress.standing;
    char *output = self->checkpoints ? zf_output_name(&self->output) : NULL;
    json_t *facts = json_object();
    if (best->has_best) {
        note_best(self, best);
        zf_set_members(facts, "{s:I, s:f}", "best_step", (json_int_t)best->best_step, "best_loss",
                       best->best_loss);
    }
    if (ended_early(self))
        json_object_set_new(facts, "out_of_patience", json_true());
    zf_report_end(&self->events, self->engine, output, facts);
    free(output);
}

static bool execute(run *self, zf_error *error) {
    if (!prepare(self, error) || (!self->settings->check_only && !start(self, error)))
        return false;
    report_start(self);
    if (self->settings->check_only) {
        zf_report_origins(&self->events, self->job);
        return true;
    }
    if (is_idle(self) || train_and_save(self, error)) {
        report_end(self);
        return true;
    }
    zf_held_folder_explain(self->output.held, error);
    zf_point_to_best(&self->best, error);
    if (error->status != ZF_STOPPED)
        zf_report_error(&self->events, error);
    return false;
}

bool zf_train(zf_job *job, const zf_run_settings *settings, zf_console *console, zf_error *error) {
    zf_group *group = settings->resources.group;
    run self = {
        .job = job,
        .settings = settings,
        .console = console,
        .group = group,
        .writes = zf_group_rank(group) == 0,
        .output.name = job->output,
        .events = {.stream = zf_group_rank(group) == 0 ? settings->stream : NULL,
                   .as_table = settings->as_table,
                   .console = console,
                   .logging = &job->logging},
    };
    bool done = execute(&self, error);
    if (!done)
        zf_held_folder_explain(self.output.held, error);
    if (!done && error->status != ZF_STOPPED)
        zf_group_fail(group, error);
    zf_error lesser;
    done = zf_events_close(&self.events, done ? error : &lesser) && done;
    zf_engine_close(self.engine);
    zf_inputs_close(&self.inputs);
    zf_resources_close(&self.resources);
    zf_checkpoints_close(self.checkpoints);
    zf_output_close(&self.output);
    json_decref(self.earlier);
    free(self.batch);
    return done;
}

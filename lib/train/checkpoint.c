#include "train/checkpoint.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/path.h"
#include "model/folder.h"
#include "train/checkpoint/arrays.h"
#include "train/checkpoint/directory.h"
#include "train/checkpoint/identity.h"
#include "train/checkpoint/manifest.h"
#include "train/checkpoint/run_file.h"
#include "train/preflight.h"

#define SAME_JOB "give the job as it was"
#define ONLY_FURTHER "a model is only replaced by one trained further"

struct zf_checkpoints {
    const zf_job *job;
    const zf_output *output;
    zf_checkpoint_policy policy;
    zf_group *group;
    zf_console *console;
    char *directory;
    json_t *identity; /* see checkpoint/identity.h */
    int64_t job_steps;
    zf_saved_model model;

    /* Of the run that is resumed; all zero if there is none. Only rank 0 has its identity. */
    json_t *saved_identity;
    json_t *manifest; /* of its newest whole checkpoint, or NULL */
    zf_progress progress;

    /* The newest whole checkpoint, if `step` is not 0. */
    int64_t step;
    double saved_seconds;

    /* The one being saved, if `pending_step` is not 0. */
    int64_t pending_step;
    zf_error disk_fault; /* kept until the commit, so that the ranks stay in step */

    bool noted_short_disk;
};

static bool is_rank_zero(const zf_checkpoints *self) {
    return zf_group_rank(self->group) == 0;
}

int64_t zf_checkpoint_step(const zf_checkpoints *self) {
    return self->step;
}

char *zf_checkpoint_name(const zf_checkpoints *self) {
    char *folder = zf_output_name(self->output);
    char *directory = zf_path_absolute(folder, ZF_CHECKPOINTS_FOLDER);
    char *name = self->step > 0 ? zf_checkpoint_path(directory, self->step) : NULL;
    free(directory);
    free(folder);
    return name;
}

static bool write_run_file(const zf_checkpoints *self, zf_error *error) {
    return zf_run_file_write(zf_output_folder(self->output), self->identity, self->model, error);
}

static bool check_room(const zf_checkpoints *self, zf_error *error) {
    const zf_job *job = self->job;
    if (self->policy.keep > 0)
        return zf_check_checkpoint_room(job, error);
    return zf_output_check_room(job->output, zf_saved_model_bytes(job), error);
}

/* Resuming: which checkpoint to go on from, and whether the job may. Nothing is written. */

/* Turns the difference that `error` names into a refusal to resume. */
static bool refuse(const zf_checkpoints *self, const char *remedy, zf_error *error) {
    zf_error reason = *error;
    char *checkpoint = zf_checkpoint_name(self);
    zf_error_set(error, reason.status, "cannot resume %s: %s; %s, or choose another --output",
                 checkpoint ? checkpoint : self->output->name, reason.message, remedy);
    free(checkpoint);
    return false;
}

/* Old checkpoints are removed in the order of their names. One that was renamed to a higher step
 * would outlive newer ones, so it counts as damaged. */
static bool check_step(const json_t *manifest, int64_t step, zf_error *error) {
    int64_t saved = zf_integer_at(manifest, "step");
    return saved == step || zf_refuse(error, "its manifest.json is that of step-%" PRId64, saved);
}

/* Takes it as the newest if it is whole. Fails only for a later version of the format. */
static bool try_checkpoint(zf_checkpoints *self, int64_t step, zf_error *error) {
    char *path = zf_checkpoint_path(self->directory, step);
    bool is_later;
    json_t *manifest = zf_manifest_read(path, &is_later, error);
    if (manifest && check_step(manifest, step, error) &&
        zf_arrays_verify(path, json_object_get(manifest, "files"), self->console, error)) {
        self->step = step;
        self->manifest = manifest;
        free(path);
        return true;
    }
    zf_held_folder_explain(self->output->held, error);
    if (!is_later)
        zf_console_note(self->console, "the checkpoint %s is damaged, and is passed over: %s",
                        basename(path), error->message);
    json_decref(manifest);
    free(path);
    return !is_later;
}

static bool find_newest(zf_checkpoints *self, zf_error *error) {
    zf_steps steps;
    bool searched = zf_checkpoint_dir_list(self->directory, &steps, error);
    for (int64_t i = 0; searched && !self->manifest && i < steps.count; i++)
        searched = try_checkpoint(self, steps.items[i], error);
    free(steps.items);
    return searched;
}

/* A run that has no checkpoint starts again, but never over what another job made. */
static bool read_saved_identity(zf_checkpoints *self, zf_error *error) {
    const char *folder = zf_output_folder(self->output);
    if (self->manifest)
        self->saved_identity = json_incref(zf_run_complete(json_object_get(self->manifest, "run")));
    else if (zf_folder_has(folder, ZF_RUN_FILE))
        self->saved_identity = zf_run_file_read(folder, error);
    else
        return zf_output_check_unused(folder, error);
    return self->manifest || self->saved_identity;
}

static bool check_same_run(const zf_checkpoints *self, zf_error *error) {
    json_t *saved = self->saved_identity;
    if (json_object_get(saved, "from_scratch") && self->job->model.pretrained) {
        zf_refuse(error, "it is of another model: it started from random weights");
        return refuse(self, "add --from-scratch", error);
    }
    if (!zf_identity_match(saved, self->identity, error))
        return refuse(self, SAME_JOB, error);
    return self->policy.allows_new_data || zf_identity_match_data(saved, self->identity, error) ||
           refuse(self, "add --allow-new-data to go on with these records", error);
}

/* `last_run` is the job as it was last given, which may be newer than any checkpoint. */
static bool check_length(const zf_checkpoints *self, json_t *last_run, zf_error *error) {
    int64_t steps = self->job_steps;
    if (self->model.steps > steps)
        return zf_refuse(error,
                         "its model is of %" PRId64 " steps, past the job's %" PRId64
                         " steps, and " ONLY_FURTHER,
                         self->model.steps, steps);
    if (self->step > steps)
        return zf_refuse(error, "it is past the job's %" PRId64 " steps", steps);
    return !self->progress.is_finished ||
           zf_identity_match_course(last_run, self->identity, error) ||
           zf_fail_in(error, "the run has finished, and " ONLY_FURTHER);
}

/* With no checkpoint, a longer run starts from step 1. Its model may replace the folder's only if
 * it repeats the steps that made that one: on the same records, and with the same settings. */
static bool check_repeats_steps(const zf_checkpoints *self, json_t *last_run, zf_error *error) {
    if (self->manifest || (zf_identity_match_data(last_run, self->identity, error) &&
                           zf_identity_match_course(last_run, self->identity, error)))
        return true;
    const char *output = self->job->output;
    return zf_refuse(error,
                     "cannot resume %s: it has no checkpoint, so starting afresh would lose its "
                     "model: %s; give --model %s and another --output",
                     output, error->message, output);
}

static bool find_model(zf_checkpoints *self, zf_error *error) {
    zf_progress *progress = &self->progress;
    const char *folder = zf_output_folder(self->output);
    json_t *last_run = zf_earlier_run(folder);
    self->model = zf_saved_model_find(folder, last_run);
    progress->has_model = self->model.steps > 0;
    progress->is_finished = self->model.is_finished && self->model.steps == self->job_steps;
    bool replaces = progress->has_model && !progress->is_finished;
    bool may_go_on =
        (check_length(self, last_run, error) || refuse(self, "give it more steps", error)) &&
        (!replaces || check_repeats_steps(self, last_run, error));
    json_decref(last_run);
    if (progress->is_finished && !self->manifest)
        progress->tally =
            (zf_tally){.steps = self->job_steps, .dropped_steps = self->model.dropped_steps};
    return may_go_on;
}

static void note_resumption(const zf_checkpoints *self) {
    bool is_finished = self->progress.is_finished;
    char *checkpoint = zf_checkpoint_name(self);
    zf_identity_note_changes(self->saved_identity, self->identity, self->console);
    if (checkpoint)
        zf_console_note(self->console, "resuming from %s", checkpoint);
    else if (!is_finished)
        zf_console_note(self->console, "%s has no whole checkpoint, so the run starts afresh",
                        self->job->output);
    if (is_finished)
        zf_console_note(self->console, "the run has finished, and its model stays as it is; "
                                       "to train it further, give more steps or epochs");
    else if (self->model.steps > 0)
        zf_console_note(self->console,
                        "the run had ended; its model is replaced when this one ends");
    free(checkpoint);
}

static bool resume(zf_checkpoints *self, zf_error *error) {
    if (!find_newest(self, error) || !read_saved_identity(self, error))
        return false;
    if (!self->saved_identity)
        return true;
    if (self->manifest && !zf_progress_read(self->manifest, &self->progress, error))
        return refuse(self, SAME_JOB, error);
    if (!check_same_run(self, error) || !find_model(self, error))
        return false;
    note_resumption(self);
    return true;
}

/* On rank 0: finds where to resume from, if anywhere, and checks that the disk has room. */
static bool find_resume_point(zf_checkpoints *self, const zf_inputs *inputs, zf_error *error) {
    self->identity = zf_identity_of(self->job, inputs);
    self->job_steps = inputs->steps;
    return (!self->policy.resumes || resume(self, error)) &&
           (self->progress.is_finished || check_room(self, error));
}

/* Tells the other ranks what rank 0 found. */
static bool broadcast_resume_point(zf_checkpoints *self, zf_progress *progress, zf_error *error) {
    self->manifest = zf_group_broadcast_json(self->group, self->manifest);
    zf_group_broadcast(self->group, &self->step, sizeof self->step, 0);
    *progress = self->progress;
    zf_group_broadcast(self->group, progress, sizeof *progress, 0);
    return zf_group_check(self->group, error);
}

static void find_directory(zf_checkpoints *self) {
    free(self->directory);
    self->directory = zf_path_absolute(zf_output_folder(self->output), ZF_CHECKPOINTS_FOLDER);
}

zf_checkpoints *zf_checkpoints_open(const zf_job *job, const zf_output *output,
                                    const zf_inputs *inputs, zf_checkpoint_policy policy,
                                    zf_group *group, zf_console *console, zf_progress *progress,
                                    zf_error *error) {
    zf_checkpoints *self = ZF_NEW(zf_checkpoints, 1);
    *self = (zf_checkpoints){
        .job = job, .output = output, .policy = policy, .group = group, .console = console};
    find_directory(self);
    if ((!is_rank_zero(self) || find_resume_point(self, inputs, error)) &&
        broadcast_resume_point(self, progress, error))
        return self;
    zf_checkpoints_close(self);
    return NULL;
}

bool zf_checkpoints_restore(zf_checkpoints *self, zf_engine *engine, zf_digest weights,
                            zf_error *error) {
    if (is_rank_zero(self) &&
        !zf_identity_add_weights(self->saved_identity, self->identity, weights, error))
        return refuse(self, SAME_JOB, error);
    if (!self->manifest)
        return true;
    char *path = zf_checkpoint_path(self->directory, self->step);
    zf_snapshot *snapshot = zf_zenflow_pause(engine->optimizer);
    bool restored =
        (zf_scaler_read(self->manifest, &engine->scaler, error) &&
         zf_zenflow_restore(engine->optimizer, json_object_get(self->manifest, "optimizer"),
                            self->step, error) &&
         zf_arrays_read(snapshot, path, self->manifest, self->console, error)) ||
        zf_fail_in(error, "cannot resume %s", path);
    free(path);
    if (restored)
        zf_zenflow_resume(engine->optimizer);
    return restored && zf_engine_check(engine, error);
}

/* Saving. */

bool zf_checkpoints_begin(zf_checkpoints *self, zf_error *error) {
    self->saved_seconds = zf_clock_seconds();
    if (!is_rank_zero(self))
        return true;
    find_directory(self); /* its path has changed, now that the folder is held */
    zf_remove_temporaries(zf_output_folder(self->output));
    zf_remove_temporaries(self->directory);
    return zf_checkpoint_dir_set_aside(self->directory, self->step, error) &&
           write_run_file(self, error);
}

bool zf_checkpoint_is_due(const zf_checkpoints *self, int64_t step) {
    zf_checkpoint_policy policy = self->policy;
    bool is_time = is_rank_zero(self) && policy.every_seconds > 0 &&
                   zf_clock_seconds() - self->saved_seconds >= policy.every_seconds;
    return policy.keep > 0 && ((policy.every_steps > 0 && step % policy.every_steps == 0) ||
                               zf_group_max(self->group, is_time));
}

/* On a disk that is short, all checkpoints but the newest give way. */
static bool make_room(zf_checkpoints *self, int64_t bytes, zf_error *error) {
    zf_steps steps;
    bool pruned = zf_checkpoint_dir_list(self->directory, &steps, error);
    for (int64_t keep = steps.count - 1;
         pruned && keep > 0 && zf_path_free_bytes(self->directory) < bytes; keep--) {
        if (!self->noted_short_disk)
            zf_console_note(self->console, "the disk is short, so fewer checkpoints are kept");
        self->noted_short_disk = true;
        pruned = zf_checkpoint_dir_prune(self->directory, keep, error);
    }
    free(steps.items);
    return pruned;
}

bool zf_checkpoints_expect_model(zf_checkpoints *self, zf_tally tally, zf_error *error) {
    self->model = (zf_saved_model){tally.steps, tally.dropped_steps, .is_finished = false};
    if (!is_rank_zero(self))
        return true;
    if (!zf_output_check_ours(self->output, error))
        return false;
    zf_error ignored; /* the model may fit all the same */
    make_room(self, zf_saved_model_bytes(self->job), &ignored);
    return write_run_file(self, error);
}

bool zf_checkpoints_finish(zf_checkpoints *self, zf_error *error) {
    self->model.is_finished = true;
    return !is_rank_zero(self) ||
           (zf_output_check_ours(self->output, error) && write_run_file(self, error));
}

/* A rank comes here only if its device reported no error, so past this all the data is good. */
static bool barrier(const zf_checkpoints *self, zf_error *error) {
    zf_group_barrier(self->group);
    return zf_group_check(self->group, error);
}

static bool write_files(zf_checkpoints *self, zf_engine *engine, zf_progress progress,
                        const char *temporary, zf_error *error) {
    json_t *manifest = zf_manifest_new(), *files = json_object();
    zf_set_integer(manifest, "step", progress.tally.steps);
    json_object_set(manifest, "run", self->identity);
    json_object_set_new(manifest, "progress", zf_progress_describe(progress));
    json_object_set_new(manifest, "loss_scale", zf_scaler_describe(&engine->scaler));
    const zf_snapshot *snapshot = zf_zenflow_pause(engine->optimizer);
    json_object_set_new(manifest, "optimizer", zf_snapshot_counters(snapshot));
    json_object_set_new(manifest, "files", files);
    bool exported = zf_arrays_write(engine, snapshot, temporary, files, self->console,
                                    &self->disk_fault, error);
    zf_zenflow_resume(engine->optimizer);
    exported = exported && barrier(self, error);
    if (exported && self->disk_fault.status == ZF_OK)
        zf_manifest_write(temporary, manifest, &self->disk_fault);
    json_decref(manifest);
    return exported;
}

static bool write_temporary(zf_checkpoints *self, zf_engine *engine, zf_progress progress,
                            zf_error *error) {
    char *temporary = zf_checkpoint_temporary_path(self->directory, self->pending_step);
    int64_t bytes = zf_arrays_bytes(self->job) + zf_saved_model_bytes(self->job);
    if (make_room(self, bytes, &self->disk_fault))
        zf_make_folders(temporary, &self->disk_fault);
    bool exported = write_files(self, engine, progress, temporary, error);
    free(temporary);
    return exported;
}

/* The other ranks send rank 0 their shards of the state. */
static bool send_shards(const zf_checkpoints *self, zf_engine *engine, zf_error *error) {
    bool served = zf_arrays_serve(zf_zenflow_pause(engine->optimizer), error) &&
                  zf_engine_check(engine, error);
    zf_zenflow_resume(engine->optimizer);
    return served && barrier(self, error);
}

bool zf_checkpoint_write(zf_checkpoints *self, zf_engine *engine, zf_progress progress,
                         zf_error *error) {
    if (!zf_output_check_ours(self->output, error))
        return false;
    self->pending_step = progress.tally.steps;
    self->disk_fault.status = ZF_OK;
    return is_rank_zero(self) ? write_temporary(self, engine, progress, error)
                              : send_shards(self, engine, error);
}

static void discard_temporary(zf_checkpoints *self) {
    char *temporary = zf_checkpoint_temporary_path(self->directory, self->pending_step);
    if (is_rank_zero(self) && self->pending_step > 0)
        zf_remove_tree(temporary);
    self->pending_step = 0;
    free(temporary);
}

static bool explain_fault(const zf_checkpoints *self, zf_error *error) {
    char *newest = zf_checkpoint_name(self);
    zf_error_set(error, ZF_FAILED, "no checkpoint of step %" PRId64 ": %s; --resume starts %s%s",
                 self->pending_step, self->disk_fault.message, newest ? "from " : "afresh",
                 newest ? newest : "");
    zf_held_folder_explain(self->output->held, error);
    free(newest);
    return false;
}

static bool rename_and_prune(zf_checkpoints *self, zf_error *error) {
    if (!zf_output_check_ours(self->output, error))
        return false;
    if (self->disk_fault.status != ZF_OK ||
        !zf_checkpoint_dir_commit(self->directory, self->pending_step, &self->disk_fault))
        return explain_fault(self, error);
    zf_error obstacle;
    if (!zf_checkpoint_dir_prune(self->directory, self->policy.keep, &obstacle)) {
        zf_held_folder_explain(self->output->held, &obstacle);
        zf_console_note(self->console, "an old checkpoint stays: %s", obstacle.message);
    }
    return true;
}

bool zf_checkpoint_commit(zf_checkpoints *self, zf_error *error) {
    bool committed =
        zf_group_agree(self->group, !is_rank_zero(self) || rename_and_prune(self, error), error);
    if (committed)
        self->step = self->pending_step;
    discard_temporary(self);
    self->saved_seconds = zf_clock_seconds();
    return committed;
}

void zf_checkpoints_close(zf_checkpoints *self) {
    if (!self)
        return;
    discard_temporary(self);
    json_decref(self->identity);
    json_decref(self->saved_identity);
    json_decref(self->manifest);
    free(self->directory);
    free(self);
}

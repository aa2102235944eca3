#include "train/checkpoint.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/path.h"
#include "base/text.h"
#include "optim/snapshot.h"
#include "train/checkpoint/arrays.h"
#include "train/checkpoint/identity.h"
#include "train/checkpoint/manifest.h"
#include "train/checkpoint/resume.h"
#include "train/checkpoint/shelf.h"
#include "train/preflight.h"
#include "train/share_json.h"

struct zf_checkpoints {
    const zf_job *job;
    const zf_output *output;
    zf_checkpoint_policy policy;
    zf_group *group;
    zf_console *console;
    char *shelf;
    json_t *identity;
    zf_resume_point resumed; /* the other ranks have only its manifest */
    zf_saved_model model;

    /* The newest whole checkpoint, if `step` is not 0. */
    int64_t step;
    double saved_seconds;

    /* The one being saved, if `draft_step` is not 0. */
    int64_t draft_step;
    zf_error disk_fault;

    bool was_short; /* of disk */
};

static bool leads(const zf_checkpoints *self) {
    return zf_group_rank(self->group) == 0;
}

int64_t zf_checkpoint_step(const zf_checkpoints *self) {
    return self->step;
}

char *zf_checkpoint_name(const zf_checkpoints *self) {
    return zf_shelf_name(self->output, self->step);
}

static bool write_run_file(const zf_checkpoints *self, zf_error *error) {
    char *path = zf_path_absolute(zf_output_folder(self->output), ZF_RUN_FILE);
    json_t *run = json_copy(self->identity);
    zf_saved_model_record(run, self->model);
    bool written = zf_exact_json_write(path, run, error);
    json_decref(run);
    free(path);
    return written;
}

static bool check_room(const zf_checkpoints *self, zf_error *error) {
    const zf_job *job = self->job;
    if (self->policy.keep > 0)
        return zf_check_checkpoint_room(job, error);
    return zf_output_check_room(job->output, zf_saved_model_bytes(job), error);
}

static bool survey(zf_checkpoints *self, const zf_inputs *inputs, zf_progress *progress,
                   zf_error *error) {
    self->identity = zf_identity_of(self->job, inputs);
    zf_resume_request request = {
        self->job,    self->output, self->identity, inputs->steps, self->policy.allows_new_data,
        self->console};
    if (self->policy.resumes && !zf_resume_find(&request, &self->resumed, error))
        return false;
    self->step = self->resumed.step;
    self->model = self->resumed.model;
    *progress = self->resumed.progress;
    return progress->is_finished || check_room(self, error);
}

static bool follow(zf_checkpoints *self, zf_progress *progress, zf_error *error) {
    self->resumed.manifest = zf_share_json(self->group, self->resumed.manifest);
    zf_group_broadcast(self->group, &self->step, sizeof self->step, 0);
    zf_group_broadcast(self->group, progress, sizeof *progress, 0);
    return zf_group_check(self->group, error);
}

static void find_shelf(zf_checkpoints *self) {
    free(self->shelf);
    self->shelf = zf_shelf_of(self->output);
}

zf_checkpoints *zf_checkpoints_open(const zf_job *job, const zf_output *output,
                                    const zf_inputs *inputs, zf_checkpoint_policy policy,
                                    zf_group *group, zf_console *console, zf_progress *progress,
                                    zf_error *error) {
    zf_checkpoints *self = ZF_NEW(zf_checkpoints, 1);
    *self = (zf_checkpoints){
        .job = job, .output = output, .policy = policy, .group = group, .console = console};
    find_shelf(self);
    if ((!leads(self) || survey(self, inputs, progress, error)) && follow(self, progress, error))
        return self;
    zf_checkpoints_close(self);
    return NULL;
}

bool zf_checkpoints_restore(zf_checkpoints *self, zf_engine *engine, zf_digest weights,
                            zf_error *error) {
    if (leads(self) &&
        !zf_identity_add_weights(self->resumed.identity, self->identity, weights, error))
        return zf_resume_refuse(self->output, self->step, error);
    if (!self->resumed.manifest)
        return true;
    char *path = zf_shelf_path(self->shelf, self->step);
    bool restored =
        (zf_scaler_read(self->resumed.manifest, &engine->scaler, error) &&
         zf_snapshot_restore(engine->offload, json_object_get(self->resumed.manifest, "optimizer"),
                             self->step, error) &&
         zf_arrays_read(engine, path, self->console, error)) ||
        zf_fail_in(error, "cannot resume %s", path);
    free(path);
    if (restored)
        zf_snapshot_finish(engine->offload);
    return restored && zf_engine_check(engine, error);
}

bool zf_checkpoints_begin(zf_checkpoints *self, zf_error *error) {
    self->saved_seconds = zf_clock_seconds();
    if (!leads(self))
        return true;
    find_shelf(self); /* its path has changed, now that the folder is held */
    zf_sweep_drafts(zf_output_folder(self->output));
    zf_sweep_drafts(self->shelf);
    return zf_shelf_set_aside(self->shelf, self->step, error) && write_run_file(self, error);
}

bool zf_checkpoint_is_due(const zf_checkpoints *self, int64_t step) {
    zf_checkpoint_policy policy = self->policy;
    bool is_time = leads(self) && policy.every_seconds > 0 &&
                   zf_clock_seconds() - self->saved_seconds >= policy.every_seconds;
    return policy.keep > 0 && ((policy.every_steps > 0 && step % policy.every_steps == 0) ||
                               zf_group_max(self->group, is_time));
}

/* On a disk that is short, all checkpoints but the newest give way. */
static bool make_room(zf_checkpoints *self, int64_t bytes, zf_error *error) {
    zf_steps steps;
    bool pruned = zf_shelf_list(self->shelf, &steps, error);
    for (int64_t keep = steps.count - 1;
         pruned && keep > 0 && zf_path_free_bytes(self->shelf) < bytes; keep--) {
        if (!self->was_short)
            zf_console_note(self->console, "the disk is short, so fewer checkpoints are kept");
        self->was_short = true;
        pruned = zf_shelf_prune(self->shelf, keep, error);
    }
    free(steps.items);
    return pruned;
}

bool zf_checkpoints_expect_model(zf_checkpoints *self, zf_tally tally, zf_error *error) {
    self->model = (zf_saved_model){tally.steps, tally.dropped_steps, .is_finished = false};
    if (!leads(self))
        return true;
    if (!zf_output_check_claim(self->output, error))
        return false;
    zf_error ignored; /* the model may fit all the same */
    make_room(self, zf_saved_model_bytes(self->job), &ignored);
    return write_run_file(self, error);
}

bool zf_checkpoints_finish(zf_checkpoints *self, zf_error *error) {
    self->model.is_finished = true;
    return !leads(self) ||
           (zf_output_check_claim(self->output, error) && write_run_file(self, error));
}

/* Every rank comes here once its device has vouched for what it sent. */
static bool meet(const zf_checkpoints *self, zf_error *error) {
    zf_group_barrier(self->group);
    return zf_group_check(self->group, error);
}

static bool write_files(zf_checkpoints *self, zf_engine *engine, zf_progress progress,
                        const char *draft, zf_error *error) {
    json_t *manifest = zf_document_new("checkpoint"), *files = json_object();
    json_object_set_new(manifest, "step", json_integer(progress.tally.steps));
    json_object_set(manifest, "run", self->identity);
    json_object_set_new(manifest, "progress", zf_progress_describe(progress));
    json_object_set_new(manifest, "loss_scale", zf_scaler_describe(&engine->scaler));
    json_object_set_new(manifest, "optimizer", zf_snapshot_take(engine->offload));
    json_object_set_new(manifest, "files", files);
    bool exported = zf_arrays_write(engine, draft, files, self->console, &self->disk_fault, error);
    zf_snapshot_finish(engine->offload);
    exported = exported && meet(self, error);
    if (exported && self->disk_fault.status == ZF_OK)
        zf_manifest_write(draft, manifest, &self->disk_fault);
    json_decref(manifest);
    return exported;
}

static bool write_draft(zf_checkpoints *self, zf_engine *engine, zf_progress progress,
                        zf_error *error) {
    char *draft = zf_shelf_draft(self->shelf, self->draft_step);
    int64_t bytes = zf_arrays_bytes(self->job) + zf_saved_model_bytes(self->job);
    if (make_room(self, bytes, &self->disk_fault))
        zf_make_folders(draft, &self->disk_fault);
    bool exported = write_files(self, engine, progress, draft, error);
    free(draft);
    return exported;
}

static bool serve(const zf_checkpoints *self, zf_engine *engine, zf_error *error) {
    json_decref(zf_snapshot_take(engine->offload));
    bool served = zf_arrays_serve(engine, error);
    zf_snapshot_finish(engine->offload);
    return served && meet(self, error);
}

bool zf_checkpoint_draft(zf_checkpoints *self, zf_engine *engine, zf_progress progress,
                         zf_error *error) {
    if (!zf_output_check_claim(self->output, error))
        return false;
    self->draft_step = progress.tally.steps;
    self->disk_fault.status = ZF_OK;
    return leads(self) ? write_draft(self, engine, progress, error) : serve(self, engine, error);
}

static void discard_draft(zf_checkpoints *self) {
    char *draft = zf_shelf_draft(self->shelf, self->draft_step);
    if (leads(self) && self->draft_step > 0)
        zf_remove_tree(draft);
    self->draft_step = 0;
    free(draft);
}

static bool explain_fault(const zf_checkpoints *self, zf_error *error) {
    char *newest = zf_checkpoint_name(self);
    zf_error_set(error, ZF_FAILED, "no checkpoint of step %" PRId64 ": %s; --resume starts %s%s",
                 self->draft_step, self->disk_fault.message, newest ? "from " : "afresh",
                 newest ? newest : "");
    zf_held_folder_explain(self->output->held, error);
    free(newest);
    return false;
}

static bool shelve(zf_checkpoints *self, zf_error *error) {
    if (!zf_output_check_claim(self->output, error))
        return false;
    if (self->disk_fault.status != ZF_OK ||
        !zf_shelf_commit(self->shelf, self->draft_step, &self->disk_fault))
        return explain_fault(self, error);
    zf_error obstacle;
    if (!zf_shelf_prune(self->shelf, self->policy.keep, &obstacle)) {
        zf_held_folder_explain(self->output->held, &obstacle);
        zf_console_note(self->console, "an old checkpoint stays: %s", obstacle.message);
    }
    return true;
}

bool zf_checkpoint_commit(zf_checkpoints *self, zf_error *error) {
    bool committed = zf_group_agree(self->group, !leads(self) || shelve(self, error), error);
    if (committed)
        self->step = self->draft_step;
    discard_draft(self);
    self->saved_seconds = zf_clock_seconds();
    return committed;
}

void zf_checkpoints_close(zf_checkpoints *self) {
    if (!self)
        return;
    discard_draft(self);
    json_decref(self->identity);
    zf_resume_point_free(&self->resumed);
    free(self->shelf);
    free(self);
}

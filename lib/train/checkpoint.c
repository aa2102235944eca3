#include "train/checkpoint.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/path.h"
#include "base/text.h"
#include "model/folder.h"
#include "offload/snapshot.h"
#include "train/checkpoint/arrays.h"
#include "train/checkpoint/counters.h"
#include "train/checkpoint/identity.h"
#include "train/checkpoint/manifest.h"
#include "train/checkpoint/shelf.h"
#include "train/output.h"
#include "train/preflight.h"
#include "train/share_json.h"

struct zf_checkpoints {
    const zf_job *job;
    zf_checkpoint_policy policy;
    zf_team *team;
    zf_console *console;
    char *shelf, *identity_path;
    json_t *identity, *saved_identity; /* this run's, and that of the one it resumes or NULL */

    /* The newest whole checkpoint, if `step` is not 0. */
    int64_t step;
    char *path;
    json_t *manifest; /* only of one that was found */
    double saved_seconds;

    bool was_short; /* of disk */
};

static bool leads(const zf_checkpoints *self) {
    return zf_team_rank(self->team) == 0;
}

/* Names decide which is removed first, so one that was named too high would outlive newer ones. */
static bool check_step(const json_t *manifest, int64_t step, zf_error *error) {
    int64_t saved = json_integer_value(json_object_get(manifest, "step"));
    return saved == step ||
           zf_fail(error, ZF_BAD_INPUT, "its manifest.json is that of step-%" PRId64, saved);
}

/* Takes it as the newest if it is whole. Fails only for a later version. */
static bool try_checkpoint(zf_checkpoints *self, int64_t step, zf_error *error) {
    char *path = zf_shelf_path(self->shelf, step);
    bool is_later;
    json_t *manifest = zf_manifest_read(path, &is_later, error);
    if (manifest && check_step(manifest, step, error) &&
        zf_arrays_verify(path, json_object_get(manifest, "files"), self->console, error)) {
        self->step = step;
        self->path = path;
        self->manifest = manifest;
        return true;
    }
    if (!is_later)
        zf_console_note(self->console, "the checkpoint %s is damaged, and is passed over: %s",
                        basename(path), error->message);
    json_decref(manifest);
    free(path);
    return !is_later;
}

static bool find_newest(zf_checkpoints *self, zf_error *error) {
    zf_steps steps;
    bool searched = zf_shelf_list(self->shelf, &steps, error);
    for (int64_t i = 0; searched && !self->manifest && i < steps.count; i++)
        searched = try_checkpoint(self, steps.items[i], error);
    free(steps.items);
    return searched;
}

/* A run that has no checkpoint starts again, but never over what another job made. */
static bool read_saved_identity(zf_checkpoints *self, zf_error *error) {
    if (self->manifest)
        self->saved_identity = json_incref(json_object_get(self->manifest, "run"));
    else if (zf_path_exists(self->identity_path))
        self->saved_identity = zf_document_read(self->identity_path, "run", error);
    else
        return zf_output_check_unused(self->job->output, error);
    return self->manifest || self->saved_identity;
}

static bool refuse(const zf_checkpoints *self, zf_error *error) {
    zf_error reason = *error;
    return zf_fail(error, reason.status,
                   "cannot resume %s: %s; give the job as it was, or choose another --output",
                   self->manifest ? self->path : self->job->output, reason.message);
}

static bool find_progress(zf_checkpoints *self, int64_t steps, zf_progress *progress,
                          zf_error *error) {
    if (!find_newest(self, error) || !read_saved_identity(self, error))
        return false;
    if (self->manifest && !zf_progress_read(self->manifest, progress, error))
        return refuse(self, error);
    if (self->step > steps) {
        zf_error_set(error, ZF_BAD_INPUT, "it is past the job's %" PRId64 " steps", steps);
        return refuse(self, error);
    }
    if (self->saved_identity &&
        !zf_identity_match(self->saved_identity, self->identity, self->console, error))
        return refuse(self, error);
    if (self->manifest)
        zf_console_note(self->console, "resuming from %s", self->path);
    else if (self->saved_identity)
        zf_console_note(self->console, "%s has no whole checkpoint, so the run starts afresh",
                        self->job->output);
    if (zf_folder_has(self->job->output, ZF_WEIGHTS_FILE))
        zf_console_note(self->console,
                        "the run had ended; its model is replaced when this one ends");
    return true;
}

static bool survey(zf_checkpoints *self, const zf_inputs *inputs, zf_progress *progress,
                   zf_error *error) {
    self->identity = zf_identity_of(self->job, inputs);
    return (!self->policy.resumes || find_progress(self, inputs->steps, progress, error)) &&
           (self->policy.keep == 0 || zf_check_checkpoint_room(self->job, error));
}

static bool follow(zf_checkpoints *self, zf_progress *progress, zf_error *error) {
    self->manifest = zf_share_json(self->team, self->manifest);
    if (!leads(self) && self->manifest) {
        ZF_REQUIRE(zf_progress_read(self->manifest, progress, error)); /* as the leader has */
        self->step = progress->tally.steps;
        self->path = zf_shelf_path(self->shelf, self->step);
    }
    return zf_team_check(self->team, error);
}

zf_checkpoints *zf_checkpoints_open(const zf_job *job, const zf_inputs *inputs,
                                    zf_checkpoint_policy policy, zf_team *team, zf_console *console,
                                    zf_progress *progress, zf_error *error) {
    zf_checkpoints *self = ZF_NEW(zf_checkpoints, 1);
    *self = (zf_checkpoints){.job = job,
                             .policy = policy,
                             .team = team,
                             .console = console,
                             .shelf = zf_path_absolute(job->output, ZF_CHECKPOINTS_FOLDER),
                             .identity_path = zf_path_absolute(job->output, ZF_RUN_FILE)};
    if ((!leads(self) || survey(self, inputs, progress, error)) && follow(self, progress, error))
        return self;
    zf_checkpoints_close(self);
    return NULL;
}

bool zf_checkpoints_restore(zf_checkpoints *self, zf_engine *engine, zf_digest weights,
                            zf_error *error) {
    if (leads(self) &&
        !zf_identity_add_weights(self->saved_identity, self->identity, weights, error))
        return refuse(self, error);
    if (!self->manifest)
        return true;
    if (!zf_scaler_read(self->manifest, &engine->scaler, error) ||
        !zf_snapshot_restore(engine->offload, json_object_get(self->manifest, "optimizer"),
                             self->step, error) ||
        !zf_arrays_read(engine, self->path, self->console, error))
        return zf_fail_in(error, "cannot resume %s", self->path);
    zf_snapshot_finish(engine->offload);
    return zf_engine_check(engine, error);
}

bool zf_checkpoints_begin(zf_checkpoints *self, zf_error *error) {
    self->saved_seconds = zf_clock_seconds();
    if (!leads(self))
        return true;
    zf_sweep_drafts(self->job->output);
    zf_sweep_drafts(self->shelf);
    return zf_shelf_set_aside(self->shelf, self->step, error) &&
           zf_exact_json_write(self->identity_path, self->identity, error);
}

bool zf_checkpoint_is_due(const zf_checkpoints *self, int64_t step) {
    zf_checkpoint_policy policy = self->policy;
    bool is_time = leads(self) && policy.every_seconds > 0 &&
                   zf_clock_seconds() - self->saved_seconds >= policy.every_seconds;
    return policy.keep > 0 && ((policy.every_steps > 0 && step % policy.every_steps == 0) ||
                               zf_team_max(self->team, is_time));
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

bool zf_checkpoints_make_way(zf_checkpoints *self, zf_error *error) {
    return !leads(self) || make_room(self, zf_saved_model_bytes(self->job), error);
}

/* Every rank comes here once its device has vouched for what it sent, and again when all is saved.
 */
static bool meet(const zf_checkpoints *self, zf_error *error) {
    zf_team_barrier(self->team);
    return zf_team_check(self->team, error);
}

static bool write_draft(const zf_checkpoints *self, zf_engine *engine, zf_progress progress,
                        const char *draft, zf_error *error) {
    json_t *manifest = zf_document_new("checkpoint");
    json_object_set_new(manifest, "step", json_integer(progress.tally.steps));
    json_object_set(manifest, "run", self->identity);
    json_object_set_new(manifest, "progress", zf_progress_describe(progress));
    json_object_set_new(manifest, "loss_scale", zf_scaler_describe(&engine->scaler));
    json_object_set_new(manifest, "optimizer", zf_snapshot_take(engine->offload));
    json_t *files = zf_arrays_write(engine, draft, self->console, error);
    zf_snapshot_finish(engine->offload);
    bool written = json_object_set_new(manifest, "files", files) == 0 && meet(self, error) &&
                   zf_manifest_write(draft, manifest, error);
    json_decref(manifest);
    return written;
}

static void explain_failure(const zf_checkpoints *self, int64_t step, zf_error *error) {
    zf_error cause = *error;
    zf_error_set(error, ZF_FAILED, "no checkpoint of step %" PRId64 ": %s; --resume starts %s%s",
                 step, cause.message, self->path ? "from " : "afresh",
                 self->path ? self->path : "");
}

static bool write_checkpoint(zf_checkpoints *self, zf_engine *engine, zf_progress progress,
                             zf_error *error) {
    int64_t step = progress.tally.steps;
    bool pruned =
        make_room(self, zf_arrays_bytes(self->job) + zf_saved_model_bytes(self->job), error);
    char *draft = pruned ? zf_shelf_draft(self->shelf, step, error) : NULL;
    bool saved = draft && write_draft(self, engine, progress, draft, error) &&
                 zf_shelf_commit(self->shelf, step, error);
    free(draft);
    if (!saved) {
        zf_sweep_drafts(self->shelf);
        explain_failure(self, step, error);
        return false;
    }
    if (!zf_shelf_prune(self->shelf, self->policy.keep, error))
        zf_console_note(self->console, "an old checkpoint stays: %s", error->message);
    return true;
}

static bool serve(const zf_checkpoints *self, zf_engine *engine, zf_error *error) {
    json_decref(zf_snapshot_take(engine->offload));
    bool served = zf_arrays_serve(engine, error);
    zf_snapshot_finish(engine->offload);
    return served && meet(self, error);
}

const char *zf_checkpoint_save(zf_checkpoints *self, zf_engine *engine, zf_progress progress,
                               zf_error *error) {
    if (!(leads(self) ? write_checkpoint(self, engine, progress, error)
                      : serve(self, engine, error)) ||
        !meet(self, error))
        return NULL;
    free(self->path);
    self->step = progress.tally.steps;
    self->path = zf_shelf_path(self->shelf, self->step);
    self->saved_seconds = zf_clock_seconds();
    return self->path;
}

void zf_checkpoints_close(zf_checkpoints *self) {
    if (!self)
        return;
    json_decref(self->manifest);
    json_decref(self->identity);
    json_decref(self->saved_identity);
    free(self->identity_path);
    free(self->shelf);
    free(self->path);
    free(self);
}

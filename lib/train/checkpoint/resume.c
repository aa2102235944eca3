#include "train/checkpoint/resume.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "model/folder.h"
#include "train/checkpoint/arrays.h"
#include "train/checkpoint/directory.h"
#include "train/checkpoint/identity.h"
#include "train/checkpoint/manifest.h"

#define ONLY_FURTHER "a model is only replaced by one trained further"

static bool refuse(const zf_output *output, int64_t step, const char *remedy, zf_error *error) {
    zf_error reason = *error;
    char *checkpoint = zf_checkpoint_shown_path(output, step);
    zf_error_set(error, reason.status, "cannot resume %s: %s; %s, or choose another --output",
                 checkpoint ? checkpoint : output->name, reason.message, remedy);
    free(checkpoint);
    return false;
}

bool zf_resume_refuse(const zf_output *output, int64_t step, zf_error *error) {
    return refuse(output, step, "give the job as it was", error);
}

/* Old checkpoints are removed in the order of their names. One that was renamed to a higher step
 * would outlive newer ones, so it counts as damaged. */
static bool check_step(const json_t *manifest, int64_t step, zf_error *error) {
    int64_t saved = json_integer_value(json_object_get(manifest, "step"));
    return saved == step ||
           zf_fail(error, ZF_BAD_INPUT, "its manifest.json is that of step-%" PRId64, saved);
}

/* Takes it as the newest if it is whole. Fails only for a later version of the format. */
static bool try_checkpoint(const zf_resume_request *now, zf_resume_point *point,
                           const char *directory, int64_t step, zf_error *error) {
    char *path = zf_checkpoint_path(directory, step);
    bool is_later;
    json_t *manifest = zf_manifest_read(path, &is_later, error);
    if (manifest && check_step(manifest, step, error) &&
        zf_arrays_verify(path, json_object_get(manifest, "files"), now->console, error)) {
        point->step = step;
        point->manifest = manifest;
        free(path);
        return true;
    }
    zf_held_folder_explain(now->output->held, error);
    if (!is_later)
        zf_console_note(now->console, "the checkpoint %s is damaged, and is passed over: %s",
                        basename(path), error->message);
    json_decref(manifest);
    free(path);
    return !is_later;
}

static bool find_newest(const zf_resume_request *now, zf_resume_point *point, zf_error *error) {
    char *directory = zf_checkpoint_dir(now->output);
    zf_steps steps;
    bool searched = zf_checkpoint_dir_list(directory, &steps, error);
    for (int64_t i = 0; searched && !point->manifest && i < steps.count; i++)
        searched = try_checkpoint(now, point, directory, steps.items[i], error);
    free(steps.items);
    free(directory);
    return searched;
}

/* A run that has no checkpoint starts again, but never over what another job made. */
static bool read_saved_identity(const zf_resume_request *now, zf_resume_point *point,
                                zf_error *error) {
    const char *folder = zf_output_folder(now->output);
    if (point->manifest)
        point->identity = json_incref(json_object_get(point->manifest, "run"));
    else if (zf_folder_has(folder, ZF_RUN_FILE))
        point->identity = zf_run_file_read(folder, error);
    else
        return zf_output_check_unused(folder, error);
    return point->manifest || point->identity;
}

static bool check_same_run(const zf_resume_request *now, const zf_resume_point *point,
                           zf_error *error) {
    json_t *saved = point->identity;
    if (json_object_get(saved, "from_scratch") && now->job->model.pretrained) {
        zf_error_set(error, ZF_BAD_INPUT, "it is of another model: it started from random weights");
        return refuse(now->output, point->step, "add --from-scratch", error);
    }
    if (!zf_identity_match(saved, now->identity, error))
        return zf_resume_refuse(now->output, point->step, error);
    return now->allows_new_data || zf_identity_match_data(saved, now->identity, error) ||
           refuse(now->output, point->step, "add --allow-new-data to go on with these records",
                  error);
}

/* `last_run` is the job as it was last given, which may be newer than any checkpoint. */
static bool check_length(const zf_resume_request *now, const zf_resume_point *point,
                         json_t *last_run, zf_error *error) {
    int64_t steps = now->steps;
    if (point->model.steps > steps)
        return zf_fail(error, ZF_BAD_INPUT,
                       "its model is of %" PRId64 " steps, past the job's %" PRId64
                       " steps, and " ONLY_FURTHER,
                       point->model.steps, steps);
    if (point->step > steps)
        return zf_fail(error, ZF_BAD_INPUT, "it is past the job's %" PRId64 " steps", steps);
    return !point->progress.is_finished ||
           zf_identity_match_course(last_run, now->identity, error) ||
           zf_fail_in(error, "the run has finished, and " ONLY_FURTHER);
}

/* With no checkpoint, a longer run starts from step 1. Its model may replace the folder's only if
 * it repeats the steps that made that one: on the same records, and with the same settings. */
static bool check_retraceable(const zf_resume_request *now, const zf_resume_point *point,
                              json_t *last_run, zf_error *error) {
    if (point->manifest || (zf_identity_match_data(last_run, now->identity, error) &&
                            zf_identity_match_course(last_run, now->identity, error)))
        return true;
    const char *output = now->job->output;
    return zf_fail(error, ZF_BAD_INPUT,
                   "cannot resume %s: it has no checkpoint, so starting afresh would lose its "
                   "model: %s; give --model %s and another --output",
                   output, error->message, output);
}

static bool find_model(const zf_resume_request *now, zf_resume_point *point, zf_error *error) {
    zf_progress *progress = &point->progress;
    const char *folder = zf_output_folder(now->output);
    json_t *last_run = zf_earlier_run(folder);
    point->model = zf_saved_model_find(folder, last_run);
    progress->has_model = point->model.steps > 0;
    progress->is_finished = point->model.is_finished && point->model.steps == now->steps;
    bool replaces = progress->has_model && !progress->is_finished;
    bool may_go_on = (check_length(now, point, last_run, error) ||
                      refuse(now->output, point->step, "give it more steps", error)) &&
                     (!replaces || check_retraceable(now, point, last_run, error));
    json_decref(last_run);
    if (progress->is_finished && !point->manifest)
        progress->tally =
            (zf_tally){.steps = now->steps, .dropped_steps = point->model.dropped_steps};
    return may_go_on;
}

static void note_resumption(const zf_resume_request *now, const zf_resume_point *point) {
    bool is_finished = point->progress.is_finished;
    char *checkpoint = zf_checkpoint_shown_path(now->output, point->step);
    zf_identity_note_changes(point->identity, now->identity, now->console);
    if (checkpoint)
        zf_console_note(now->console, "resuming from %s", checkpoint);
    else if (!is_finished)
        zf_console_note(now->console, "%s has no whole checkpoint, so the run starts afresh",
                        now->job->output);
    if (is_finished)
        zf_console_note(now->console, "the run has finished, and its model stays as it is; "
                                      "to train it further, give more steps or epochs");
    else if (point->model.steps > 0)
        zf_console_note(now->console,
                        "the run had ended; its model is replaced when this one ends");
    free(checkpoint);
}

bool zf_resume_find(const zf_resume_request *request, zf_resume_point *point, zf_error *error) {
    *point = (zf_resume_point){0};
    if (!find_newest(request, point, error) || !read_saved_identity(request, point, error))
        return false;
    if (!point->identity)
        return true;
    if (point->manifest && !zf_progress_read(point->manifest, &point->progress, error))
        return zf_resume_refuse(request->output, point->step, error);
    if (!check_same_run(request, point, error) || !find_model(request, point, error))
        return false;
    note_resumption(request, point);
    return true;
}

void zf_resume_point_free(zf_resume_point *point) {
    json_decref(point->identity);
    json_decref(point->manifest);
}

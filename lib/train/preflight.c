#include "train/preflight.h"

#include <inttypes.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/path.h"
#include "base/units.h"
#include "layout/layout.h"
#include "model/build.h"
#include "optim/direct_file.h"
#include "train/checkpoint/arrays.h"
#include "train/checkpoint/directory.h"
#include "train/checkpoint/run_file.h"

bool zf_check_engine(const zf_job *job, zf_error *error) {
    if (job->engine != ZF_ENGINE_ZF)
        return zf_refuse(error,
                         "engine: \"%s\" is not supported; zf-train is the zf engine, and only "
                         "zf-predict and zf-plan know the others. Remove the key",
                         zf_engine_name(job->engine));
    if (job->strategy.offload_to_nvme && !job->nvme_path)
        return zf_refuse(error,
                         "offload is to nvme, but nvme_path is missing; name a folder on a fast "
                         "drive with --nvme-path, or in the config's offload_optimizer");
    if (job->model.shape.head_size > ZF_LARGEST_HEAD)
        return zf_refuse(error, "an attention head of size %" PRId64 " is over the limit of %d",
                         job->model.shape.head_size, ZF_LARGEST_HEAD);
    return true;
}

int64_t zf_saved_model_bytes(const zf_job *job) {
    return zf_count_tuned(&job->model).saved * zf_dtype_bytes(job->precision) +
           job->model.carried_bytes;
}

/* A best model is written while the one before it is still there. */
static int64_t output_bytes(const zf_job *job) {
    return (job->keep == ZF_BEST_MODEL ? 2 : 1) * zf_saved_model_bytes(job);
}

/* Of one rank's file. */
static int64_t drive_bytes(const zf_job *job) {
    zf_layout layout;
    zf_error ignored;
    if (!job->strategy.offload_to_nvme || !zf_layout_make(job, &job->strategy, &layout, &ignored))
        return 0;
    zf_layout_free(&layout);
    return layout.drive_bytes;
}

typedef struct {
    dev_t device;
    bool is_memory;
} disk;

static disk disk_of(const char *folder) {
    char *nearest = zf_path_nearest(folder);
    struct stat status = {0};
    struct statfs kind;
    stat(nearest, &status);
    disk found = {status.st_dev, statfs(nearest, &kind) == 0 && kind.f_type == TMPFS_MAGIC};
    free(nearest);
    return found;
}

bool zf_check_drive(const zf_job *job, int ranks, zf_console *console, zf_error *error) {
    const char *folder = job->nvme_path;
    if (!job->strategy.offload_to_nvme)
        return true;
    if (zf_starts_with(folder, job->output) && folder[strlen(job->output)] == '/')
        return zf_refuse(error, "nvme_path: %s is inside the output folder; choose one beside it",
                         folder);
    if (!zf_output_check_room(folder, 0, error))
        return zf_fail_in(error, "nvme_path");
    if (disk_of(folder).is_memory)
        zf_console_note(console, "nvme_path: %s is a tmpfs, so it saves no memory", folder);
    return zf_direct_file_check_room(folder, zf_multiply(ranks, drive_bytes(job)), error) ||
           zf_fail_in(error, "nvme_path");
}

/* The checkpoints that are there count as free room, since newer ones will replace them. */
bool zf_check_checkpoint_room(const zf_job *job, zf_error *error) {
    const char *output = job->output;
    char *directory = zf_path_absolute(output, ZF_CHECKPOINTS_FOLDER);
    int64_t needed = output_bytes(job) + 2 * zf_arrays_bytes(job);
    int64_t room = zf_add(zf_path_free_bytes(output), zf_checkpoint_dir_bytes(directory));
    free(directory);
    if (job->strategy.offload_to_nvme && disk_of(job->nvme_path).device == disk_of(output).device)
        room = zf_max(room - job->strategy.dp * drive_bytes(job), 0);
    return room >= needed ||
           zf_fail(error, ZF_NO_FIT,
                   "output %s: the model and two checkpoints need %s of disk, and there is room "
                   "for %s; choose another --output, or take none with --keep-checkpoints 0",
                   output, zf_show_bytes(needed).text, zf_show_bytes(room).text);
}

bool zf_check_output(const zf_job *job, bool resumes, zf_output *output, zf_error *error) {
    json_t *name = zf_path_json(job->output, error); /* the events will name it */
    if (!name)
        return false;
    json_decref(name);
    int64_t model_bytes = output_bytes(job);
    return resumes ? zf_output_hold(output, model_bytes, error)
                   : zf_output_check(job->output, model_bytes, error);
}

bool zf_preflight(zf_job *job, bool with_weights, bool resumes, zf_console *console,
                  zf_run_length *length, zf_error *error) {
    json_t *earlier = resumes ? zf_earlier_run(job->output) : NULL;
    zf_keep_earlier_defaults(earlier, job);
    json_decref(earlier);
    zf_inputs inputs = {0};
    zf_output output = {.name = job->output};
    bool passed = zf_check_engine(job, error) && zf_check_output(job, resumes, &output, error) &&
                  zf_inputs_open(job, console, &inputs, error) &&
                  (resumes || zf_job_check_warmup(job, inputs.steps, error)) &&
                  (!with_weights || zf_inputs_open_weights(job, console, &inputs, error));
    if (passed)
        *length = zf_inputs_length(job, &inputs);
    if (!passed)
        zf_held_folder_explain(output.held, error);
    zf_output_close(&output);
    zf_inputs_close(&inputs);
    return passed;
}

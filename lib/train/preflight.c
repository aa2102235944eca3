#include "train/preflight.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/integers.h"
#include "base/path.h"
#include "base/units.h"
#include "device/ops.h"
#include "train/checkpoint/arrays.h"
#include "train/checkpoint/shelf.h"
#include "train/inputs.h"
#include "train/output.h"

bool zf_check_engine(const zf_job *job, zf_error *error) {
    if (job->engine != ZF_ENGINE_ZF)
        return zf_fail(error, ZF_BAD_INPUT,
                       "engine: \"%s\" is not supported; zf-train is the zf engine, and only "
                       "zf-predict and zf-plan know the others. Remove the key",
                       zf_engine_name(job->engine));
    const struct {
        bool is_asked;
        const char *what;
    } lacking[] = {
        {job->strategy.dp > 1, "dp: several ranks"},

        {job->strategy.offload_parameters, "offload: parameters"},

        {job->strategy.offload_to_nvme, "offload: nvme"},
    };
    for (size_t i = 0; i < sizeof lacking / sizeof *lacking; i++)
        if (lacking[i].is_asked)
            return zf_fail(error, ZF_BAD_INPUT, "%s is not supported", lacking[i].what);
    if (job->model.shape.head_size > ZF_LARGEST_HEAD)
        return zf_fail(error, ZF_BAD_INPUT,
                       "an attention head of size %" PRId64 " is over the limit of %d",
                       job->model.shape.head_size, ZF_LARGEST_HEAD);
    return true;
}

int64_t zf_saved_model_bytes(const zf_job *job) {
    return zf_shape_parameters(&job->model.shape) * zf_dtype_bytes(job->precision);
}

/* The room that a checkpoint takes can be had again once there is a newer. */
bool zf_check_checkpoint_room(const zf_job *job, zf_error *error) {
    const char *output = job->output;
    char *shelf = zf_path_absolute(output, ZF_CHECKPOINTS_FOLDER);
    int64_t needed = zf_saved_model_bytes(job) + 2 * zf_arrays_bytes(job);
    int64_t room = zf_add(zf_output_free_bytes(output), zf_shelf_bytes(shelf));
    free(shelf);
    return room >= needed ||
           zf_fail(error, ZF_NO_FIT,
                   "output %s: the model and two checkpoints need %s of disk, and there is room "
                   "for %s; choose another --output, or take none with --keep-checkpoints 0",
                   output, zf_show_bytes(needed).text, zf_show_bytes(room).text);
}

bool zf_check_output(const zf_job *job, bool resumes, FILE **lock, zf_error *error) {
    int64_t model_bytes = zf_saved_model_bytes(job);
    return resumes ? zf_output_hold(job->output, model_bytes, lock, error)
                   : zf_output_check(job->output, model_bytes, error);
}

bool zf_preflight(zf_job *job, bool with_weights, bool resumes, zf_console *console,
                  zf_run_length *length, zf_error *error) {
    zf_inputs inputs = {0};
    FILE *lock = NULL;
    bool passed = zf_check_engine(job, error) && zf_check_output(job, resumes, &lock, error) &&
                  zf_inputs_open(job, console, &inputs, error) &&
                  (!with_weights || zf_inputs_open_weights(job, console, &inputs, error));
    if (passed)
        *length = (zf_run_length){inputs.steps, zf_divide_up(zf_dataset_tokens(inputs.data),
                                                             zf_dataset_records(inputs.data))};
    if (passed && inputs.held_out)
        length->steps += zf_divide_up(zf_dataset_records(inputs.held_out), job->global_batch);
    if (lock)
        fclose(lock);
    zf_inputs_close(&inputs);
    return passed;
}

#include "predict/question.h"

#include <string.h>

#include "base/units.h"
#include "predict/fit.h"

/* A number that names a card, such as 4090, is that card rather than so many bytes. */
static bool read_device(const char *text, const zf_catalog *catalog, zf_console *console,
                        zf_job *job, zf_capacity *capacity, zf_error *error) {
    zf_error not_a_size;
    bool is_size = zf_parse_bytes(text, &capacity->device_bytes, &not_a_size);
    bool is_model_number = strlen(text) == 4 && strspn(text, "0123456789") == 4;
    const zf_gpu *gpu = zf_catalog_find(catalog, text, error);
    if (!gpu || (is_size && !is_model_number))
        return is_size || zf_fail_in(error, "--fits takes a size such as 24GiB, or a GPU");
    zf_adapt_precision(job, gpu, console);
    return zf_gpu_capacity(job, gpu, capacity, error) || zf_fail_in(error, "%s", gpu->name);
}

bool zf_answer_fit(const char *device, int64_t host_bytes, zf_console *console, zf_job *job,
                   zf_candidates *candidates, zf_error *error) {
    zf_catalog catalog;
    zf_capacity capacity = {.name = device, .device_bytes = INT64_MAX};
    bool done = zf_catalog_open(NULL, &catalog, error) &&
                (!device || read_device(device, &catalog, console, job, &capacity, error));
    capacity.host_bytes = host_bytes;
    zf_open_choices open = device ? zf_without_more_gpus(job, job->open) : job->open;
    if (done && !zf_fit_candidates(job, open, &capacity, candidates, error))
        done = error->status == ZF_NO_FIT &&
               zf_fail_in(error, "the job does not fit%s%s", device ? " " : "",
                          device ? capacity.name : "");
    zf_catalog_close(&catalog);
    return done;
}

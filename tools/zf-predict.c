/* zf-predict: how much device and host memory a training job needs. */
#include <string.h>

#include "base/memory.h"
#include "base/options.h"
#include "base/units.h"
#include "predict/fit.h"
#include "predict/marp.h"
#include "predict/prediction.h"

static const zf_option options[] = {
    {.name = "config", .kind = ZF_OPTION_TEXT, .argument = "FILE", .help = "a DeepSpeed ds.json"},
    {.name = "set",
     .kind = ZF_OPTION_TEXTS,
     .argument = "KEY=VALUE",
     .help = "set a key of the job; may be repeated"},
    {.name = "fits",
     .kind = ZF_OPTION_TEXT,
     .argument = "SIZE|GPU",
     .help = "list only what fits this device; exit 3 if nothing does"},
    {.name = "fits-host",
     .kind = ZF_OPTION_BYTES,
     .argument = "SIZE",
     .help = "the same for host memory"},
    {.name = "estimator",
     .kind = ZF_OPTION_CHOICE,
     .argument = "zf|marp",
     .help = "zf's own models (default), or Frenzy's formula"},
    ZF_OUTPUT_OPTIONS,
};

static const zf_command command = {
    .program = "zf-predict",
    .synopsis = "[OPTION]... JOB",
    .summary = "Predicts the device and host memory of a training job. JOB is a job file, - for\n"
               "standard input, or a model: a folder, a config.json, a hub name or a built-in\n"
               "shape such as llama-2-7b.",
    .options = options,
    .option_count = ZF_COUNT(options),
    .most_operands = 1,
};

static bool wants_marp(const zf_arguments *arguments) {
    const char *estimator = zf_option_text(arguments, "estimator");
    return estimator && strcmp(estimator, "marp") == 0;
}

static bool resolve_job(const zf_arguments *arguments, zf_console *console, zf_job *job,
                        zf_error *error) {
    json_t *flags = json_object();
    const json_t *assignments = json_object_get(arguments->options, "set");
    const zf_job_sources sources = {
        .job_path = json_string_value(json_array_get(arguments->operands, 0)),
        .config_path = zf_option_text(arguments, "config"),
        .flags = flags,
        .default_engine = wants_marp(arguments) ? ZF_ENGINE_MEGATRON : ZF_ENGINE_ZF,
        .any_engine = true,
        .infers_ranks = true};
    bool resolved =
        sources.job_path || sources.config_path || assignments ||
        zf_fail(error, ZF_BAD_INPUT, "name a job file or a model, as in `zf-predict llama-2-7b`");
    for (size_t i = 0; resolved && i < json_array_size(assignments); i++)
        resolved = zf_job_set_flag(flags, json_string_value(json_array_get(assignments, i)), error);
    resolved = resolved && zf_job_resolve(&sources, console, job, error);
    json_decref(flags);
    if (resolved && wants_marp(arguments))
        zf_use_marp(job);
    if (resolved && sources.config_path && !json_object_get(job->stated, "engine"))
        zf_console_note(console, "these figures are for zf-train; to ask about DeepSpeed itself, "
                                 "add --set engine=deepspeed");
    return resolved;
}

static void adapt_precision(const zf_gpu *gpu, zf_console *console, zf_job *job) {
    zf_job adapted;
    if (!zf_job_for_gpu(job, gpu, &adapted))
        return;
    zf_job_free(job);
    *job = adapted;
    zf_console_note(console, "%s has no bf16, so these figures are for %s", gpu->name,
                    json_string_value(json_object_get(job->stated, "precision")));
}

/* A number that names a card, such as 4090, is that card rather than so many bytes. */
static bool read_device(const char *text, const zf_catalog *catalog, zf_console *console,
                        zf_job *job, zf_capacity *capacity, zf_error *error) {
    zf_error not_a_size;
    bool is_size = zf_parse_bytes(text, &capacity->device_bytes, &not_a_size);
    bool is_model_number = strlen(text) == 4 && strspn(text, "0123456789") == 4;
    const zf_gpu *gpu = zf_catalog_find(catalog, text, error);
    if (!gpu || (is_size && !is_model_number))
        return is_size || zf_fail_in(error, "--fits takes a size such as 24GiB, or a GPU");
    adapt_precision(gpu, console, job);
    return zf_gpu_capacity(job, gpu, capacity, error) || zf_fail_in(error, "%s", gpu->name);
}

static bool list_candidates(const zf_arguments *arguments, const zf_catalog *catalog,
                            zf_console *console, zf_job *job, zf_candidates *candidates,
                            zf_error *error) {
    const char *device = zf_option_text(arguments, "fits");
    zf_capacity capacity = {.name = device, .device_bytes = INT64_MAX};
    if (device && !read_device(device, catalog, console, job, &capacity, error))
        return false;
    capacity.host_bytes = zf_option_integer(arguments, "fits-host", INT64_MAX);
    zf_open_choices open = device ? zf_without_more_gpus(job, job->open) : job->open;
    if (zf_fit_candidates(job, open, &capacity, candidates, error))
        return true;
    return error->status == ZF_NO_FIT && zf_fail_in(error, "the job does not fit%s%s",
                                                    device ? " " : "", device ? capacity.name : "");
}

static bool predict(const zf_arguments *arguments, zf_console *console, zf_error *error) {
    zf_job job;
    if (!resolve_job(arguments, console, &job, error))
        return false;
    zf_candidates candidates;
    zf_catalog catalog;
    bool done = zf_catalog_open(NULL, &catalog, error) &&
                list_candidates(arguments, &catalog, console, &job, &candidates, error);
    if (done && zf_wants_table(arguments))
        zf_prediction_print(stdout, &job, &candidates);
    else if (done)
        done = zf_print_result(zf_prediction_describe(&job, &candidates), error);
    zf_catalog_close(&catalog);
    zf_job_free(&job);
    return done;
}

int main(int argc, char **argv) {
    return zf_command_run(&command, argc, argv, predict);
}

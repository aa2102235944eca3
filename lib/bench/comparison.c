#include "bench/comparison.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/units.h"
#include "bench/rehearsal.h"
#include "predict/fit.h"
#include "train/load_save.h"
#include "train/preflight.h"

/* Plain offload needs the least of a card, so it comes first and decides if a card is used. */
static const zf_offload_mode running_order[ZF_MODE_COUNT] = {ZF_OFFLOAD_OPTIMIZER, ZF_OFFLOAD_NONE,
                                                             ZF_OFFLOAD_ZENFLOW};

static zf_job job_in_mode(const zf_job *job, zf_offload_mode mode) {
    zf_job changed = *job;
    zf_strategy *strategy = &changed.strategy;
    changed.open.offload = false;
    changed.model.pretrained = false;
    strategy->offload = mode;
    if (mode == ZF_OFFLOAD_NONE)
        strategy->offload_parameters = strategy->offload_to_nvme = false;
    strategy->zero_stage = zf_workable_stage(strategy);
    return changed;
}

static bool draw_weights(zf_engine *engine, zf_console *console, zf_error *error) {
    zf_weights *weights = zf_weights_open(&engine->job->model, engine->job->seed, console, error);
    zf_digest unused;
    bool drawn = weights && zf_load_model(engine, weights, &unused, console, error);
    zf_weights_close(weights);
    return drawn;
}

/* The job was fitted with its warm-up rounds, and is timed as it runs after them. */
static bool time_mode(zf_comparison *comparison, zf_job job, const zf_resources *resources,
                      int64_t steps, zf_error *error) {
    if (!zf_check_drive(&job, 1, resources->console, error))
        return false;
    job.zenflow.warm_up_rounds = 0;
    zf_engine_settings settings = {
        .gpu = resources->gpu, .threads = resources->threads, .steps_per_epoch = INT32_MAX};
    zf_engine *engine = zf_engine_open(&job, resources->host, settings, error);
    if (!engine)
        return false;
    if (comparison->is_modelled)
        zf_rehearsal_stage(engine);
    zf_trial *trial = &comparison->modes[job.strategy.offload].trial;
    bool timed = (comparison->is_modelled || draw_weights(engine, resources->console, error)) &&
                 zf_trial_run(engine, steps, resources->console, trial, error);
    zf_engine_close(engine);
    comparison->job.precision = job.precision;
    comparison->threads = resources->threads;
    snprintf(comparison->device, sizeof comparison->device, "%s",
             resources->gpu ? resources->gpu->card : "cpu");
    return timed;
}

/* False for any failure but a mode that does not fit. */
static bool excuse(const zf_compared_mode *mode, zf_error *error) {
    if (mode->fits || mode->obstacle.status == ZF_NO_FIT)
        return true;
    *error = mode->obstacle;
    return false;
}

static bool measure_modes(zf_comparison *comparison, zf_comparison_request request,
                          zf_console *console, zf_error *error) {
    zf_resources_request wanted = {.device = request.device, .threads = request.threads};
    for (int i = 0; i < ZF_MODE_COUNT; i++) {
        zf_compared_mode *mode = &comparison->modes[running_order[i]];
        zf_job job = job_in_mode(&comparison->job, running_order[i]);
        zf_resources resources;
        mode->fits = zf_resources_open(&resources, wanted, &job, console, &mode->obstacle) &&
                     time_mode(comparison, job, &resources, request.steps, &mode->obstacle);
        mode->strategy = job.strategy;
        if (wanted.device == ZF_ANY_DEVICE)
            wanted.device = resources.gpu ? ZF_CUDA_DEVICE : ZF_CPU_DEVICE;
        zf_resources_close(&resources);
        if (!excuse(mode, error))
            return false;
    }
    return true;
}

static bool fit_modes(zf_comparison *comparison, const zf_gpu *gpu, zf_error *error) {
    zf_capacity card;
    if (!zf_gpu_capacity(&comparison->job, gpu, &card, error))
        return zf_fail_in(error, "%s", gpu->name);
    for (zf_offload_mode which = 0; which <= ZF_OFFLOAD_ZENFLOW; which++) {
        zf_compared_mode *mode = &comparison->modes[which];
        zf_job job = job_in_mode(&comparison->job, which);
        mode->fits = zf_fit_strategy(&job, job.open, &card, &mode->strategy, &mode->obstacle);
        if (!excuse(mode, error))
            return false;
    }
    return true;
}

/* What a mode asks of the host, were the model cut to so many layers. */
static int64_t host_bytes_with(zf_job job, const zf_strategy *strategy, int64_t layers) {
    job.model.shape.layers = layers;
    zf_candidate needs;
    zf_error unused; /* the whole model has a candidate, and so has any part of it */
    return zf_estimate_memory(&job, strategy, false, &needs, &unused) ? needs.host_bytes : 0;
}

static int64_t most_layers_in(const zf_job *job, const zf_strategy *strategy, int64_t bytes) {
    int64_t fitting = 0, too_many = job->model.shape.layers + 1;
    while (fitting + 1 < too_many) {
        int64_t layers = (fitting + too_many) / 2;
        *(host_bytes_with(*job, strategy, layers) <= bytes ? &fitting : &too_many) = layers;
    }
    return fitting;
}

static bool check_host(const zf_job *job, const zf_strategy *strategy, const zf_host *host,
                       zf_error *error) {
    int64_t layers = job->model.shape.layers;
    int64_t available = zf_host_available_bytes(host);
    int64_t room = available - available / 32; /* for the program, its threads and page tables */
    int64_t fewer = most_layers_in(job, strategy, room);
    if (fewer == layers)
        return true;
    char *scaled =
        fewer > 0 ? zf_format("rehearse a part of the model with --layers %" PRId64 ", or ", fewer)
                  : zf_copy_text("");
    zf_error_set(error, ZF_NO_FIT,
                 "this host cannot hold it: it needs %s of memory where there is room for %s; "
                 "%suse a larger host. zf-plan models a host too, and needs no memory for it",
                 zf_show_bytes(host_bytes_with(*job, strategy, layers)).text,
                 zf_show_bytes(room).text, scaled);
    free(scaled);
    return false;
}

/* The host's side of a mode that fits the card really runs, if there is the memory for it. */
static bool rehearse_mode(zf_comparison *comparison, zf_offload_mode which,
                          const zf_resources *resources, int64_t steps, zf_error *error) {
    zf_compared_mode *mode = &comparison->modes[which];
    zf_job job = job_in_mode(&comparison->job, which);
    job.strategy = mode->strategy;
    if (check_host(&job, &job.strategy, resources->host, &mode->obstacle))
        return time_mode(comparison, job, resources, steps, error);
    mode->fits = false;
    mode->is_skipped = true;
    zf_console_note(resources->console, "offload %s is skipped, since this host cannot hold it",
                    zf_offload_mode_name(which));
    return true;
}

static bool rehearse_modes(zf_comparison *comparison, zf_comparison_request request,
                           zf_console *console, zf_error *error) {
    zf_host *host = zf_host_open(error);
    if (!host)
        return false;
    zf_resources resources = {
        .host = host,
        .gpu = zf_modelled_device_open(host, zf_rehearsal_gpu(&comparison->job, request.gpu)),
        .threads = request.threads > 0 ? request.threads : zf_host_cores(host),
        .console = console};
    bool done = fit_modes(comparison, request.gpu, error);
    for (zf_offload_mode which = 0; done && which <= ZF_OFFLOAD_ZENFLOW; which++)
        done = !comparison->modes[which].fits ||
               rehearse_mode(comparison, which, &resources, request.steps, error);
    zf_resources_close(&resources);
    return done;
}

static bool check_job(const zf_job *job, zf_error *error) {
    if (zf_strategy_gpus(&job->strategy) > 1)
        return zf_refuse(error,
                         "the job is for %" PRId64 " GPUs, and a comparison times one; leave out "
                         "gpus and dp, or ask zf-plan, which models several",
                         zf_strategy_gpus(&job->strategy));
    return zf_check_engine(job, error);
}

bool zf_compare(const zf_job *job, zf_comparison_request request, zf_console *console,
                zf_comparison *comparison, zf_error *error) {
    *comparison = (zf_comparison){.job = *job, .is_modelled = request.gpu != NULL};
    comparison->job.open = zf_without_more_gpus(job, job->open);
    if (!check_job(job, error) ||
        !(request.gpu ? rehearse_modes : measure_modes)(comparison, request, console, error))
        return false;
    for (int i = 0; i < ZF_MODE_COUNT; i++)
        if (comparison->modes[i].fits)
            return true;
    const zf_compared_mode *zenflow = &comparison->modes[ZF_OFFLOAD_ZENFLOW];
    *error = (zenflow->is_skipped ? zenflow : &comparison->modes[running_order[0]])->obstacle;
    return false;
}

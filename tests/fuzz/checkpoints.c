/* Resumes the job of a fixture from an input's files and takes two steps, and reads the weights as
 * an export does. The checksums are made right first: they find damage, and anyone can forge them.
 */
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/path.h"
#include "base/text.h"
#include "fuzz.h"
#include "model/build.h"
#include "train/checkpoint.h"
#include "train/checkpoint/manifest.h"
#include "train/checkpoint/run_file.h"
#include "train/checkpoint/weights.h"
#include "train/load_save.h"
#include "train/resources.h"
#include "train/step.h"

#define SAVED "saved/checkpoints/step-4"

static const char *fixture;
static json_t *usual_manifest;
static zf_job job;
static zf_resources resources;
static zf_inputs inputs;

static char *fixture_path(const char *name, const char *folder) {
    char *relative = zf_format("tests/fixtures/%s/%s/%s", fixture, folder, name);
    char *path = fuzz_source_path(relative);
    free(relative);
    return path;
}

/* The input's file, or else the fixture's. */
static zf_bytes given_or_usual(const char *name, const char *usual_folder) {
    char *path = fixture_path(name, usual_folder);
    zf_bytes bytes = fuzz_file(zf_path_exists(name) ? name : path);
    free(path);
    return bytes;
}

static void open_job(void) {
    const char *const names[] = {"ds.json", "records.jsonl"};
    for (int64_t i = 0; i < ZF_COUNT(names); i++) {
        zf_bytes bytes = given_or_usual(names[i], ".");
        fuzz_write(names[i], bytes.data, bytes.size);
        free(bytes.data);
    }
    json_t *flags = json_pack("{s:s}", "output", "saved");
    const zf_job_sources sources = {.config_path = "ds.json", .flags = flags};
    const zf_resources_request request = {ZF_CPU_DEVICE, .threads = 1};
    zf_error error;
    char *saved = fixture_path("manifest.json", SAVED);
    usual_manifest = json_load_file(saved, 0, NULL);
    free(saved);
    ZF_REQUIRE(usual_manifest && zf_make_folders(SAVED, &error) &&
               zf_job_resolve(&sources, NULL, &job, &error));
    zf_keep_earlier_defaults(zf_run_complete(json_object_get(usual_manifest, "run")), &job);
    ZF_REQUIRE(zf_resources_open(&resources, request, &job, NULL, &error) &&
               zf_inputs_open(&job, NULL, &inputs, &error) &&
               zf_inputs_open_weights(&job, NULL, &inputs, &error));
    json_decref(flags);
}

static void place_array(const char *name, json_t *files) {
    char *path = zf_format(SAVED "/%s", name);
    zf_bytes bytes = given_or_usual(name, SAVED);
    fuzz_write(path, bytes.data, bytes.size);
    zf_digester *digester = zf_digest_start();
    zf_digest_add(digester, bytes.data, bytes.size);
    json_t *entry = json_object_get(files, name);
    json_object_set_new(entry, "xxh128", json_string(zf_digest_finish(digester).text));
    json_object_set_new(entry, "size_bytes", json_integer(bytes.size));
    free(bytes.data);
    free(path);
}

static void place_files(void) {
    zf_bytes text = given_or_usual("manifest.json", SAVED);
    json_t *manifest = json_loadb(text.data, (size_t)text.size, JSON_ALLOW_NUL, NULL);
    ZF_FOR_EACH_MEMBER (name, entry, json_object_get(usual_manifest, "files"))
        place_array(name, json_object_get(manifest, "files"));
    zf_error error;
    if (json_is_object(manifest))
        ZF_REQUIRE(zf_manifest_write(SAVED, manifest, &error));
    else
        fuzz_write(SAVED "/manifest.json", text.data, text.size);
    json_decref(manifest);
    free(text.data);
}

static bool take_steps(zf_engine *engine, zf_progress progress, zf_error *error) {
    zf_record *batch = ZF_NEW(zf_record, job.global_batch);
    for (int64_t step = progress.tally.steps + 1; step <= progress.tally.steps + 2; step++) {
        double rate =
            zf_schedule_rate(&job.schedule, step - progress.tally.dropped_steps, inputs.steps);
        zf_train_step(engine, batch, zf_sampler_batch(inputs.sampler, step, batch), rate);
    }
    free(batch);
    return zf_engine_check(engine, error);
}

static bool read_weights(zf_error *error) {
    zf_checkpoint_weights *weights = zf_checkpoint_weights_open(SAVED, fuzz_console, error);
    zf_params tensors = zf_shape_params(&job.model.shape);
    bool read = weights != NULL;
    for (const zf_param *at = tensors.items; read && at < tensors.items + tensors.count; at++) {
        float *values = ZF_NEW(float, at->columns * at->length);
        read = zf_checkpoint_weights_read(weights, at, 0, at->columns, values, error);
        free(values);
    }
    free(tensors.items);
    zf_checkpoint_weights_close(weights);
    return read;
}

static bool resume(zf_error *error) {
    zf_progress progress = {0};
    const zf_output output = {.name = job.output};
    zf_checkpoints *checkpoints =
        zf_checkpoints_open(&job, &output, &inputs, (zf_checkpoint_policy){.resumes = true}, NULL,
                            fuzz_console, &progress, error);
    const zf_engine_settings settings = {.threads = 1, .steps_per_epoch = 4};
    zf_engine *engine = checkpoints ? zf_engine_open(&job, resources.host, settings, error) : NULL;
    zf_digest weights;
    bool resumed = engine && zf_load_model(engine, inputs.weights, &weights, NULL, error) &&
                   zf_checkpoints_restore(checkpoints, engine, weights, error) &&
                   take_steps(engine, progress, error);
    zf_engine_close(engine);
    zf_checkpoints_close(checkpoints);
    return resumed;
}

static bool try_fixture(const char *name, zf_error *error) {
    fixture = name;
    if (!inputs.data)
        open_job();
    place_files();
    bool read = read_weights(error);
    return resume(error) && read;
}

static bool try_version_1(zf_error *error) {
    return try_fixture("checkpoint-1", error);
}

static bool try_version_2(zf_error *error) {
    return try_fixture("checkpoint-2", error);
}

const fuzz_target checkpoint_targets[] = {
    {"checkpoint", {"manifest.json", "sides.safetensors", "scores.safetensors"}, try_version_1},
    {"compact",
     {"manifest.json", "sides.safetensors", "headers.safetensors", "gradient_scales.safetensors",
      "hot_master.safetensors"},
     try_version_2},
    {0},
};

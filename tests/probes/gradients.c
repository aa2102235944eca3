/* gradients DS_JSON FOLDER: prints the loss of a job's first step, and saves its gradient as a
 * model. With no offload every column is hot, so the hot gradient is the whole of it. */
#include <stdlib.h>

#include "base/memory.h"
#include "base/path.h"
#include "train/inputs.h"
#include "train/load_save.h"
#include "train/step.h"

static void replace_weights_by_gradient(zf_engine *engine) {
    const zf_partition *partition = &engine->layout.partition;
    void *values = engine->memory.at[ZF_STAGING];
    for (const zf_piece *piece = partition->pieces;
         piece < partition->pieces + partition->piece_count; piece++) {
        zf_download(&engine->transfers, values,
                    zf_elements_at(engine->sharding, ZF_HOT_GRADIENT, piece->start.parameters),
                    piece->size.parameters * zf_dtype_bytes(engine->type));
        zf_weight_store_load(engine->weights, piece, values);
    }
}

static bool differentiate(zf_engine *engine, const zf_inputs *inputs, const char *folder,
                          zf_error *error) {
    if (!zf_load_model(engine, inputs->weights, &(zf_digest){0}, NULL, error) ||
        !zf_make_folders(folder, error))
        return false;
    zf_record *batch = ZF_NEW(zf_record, engine->job->global_batch);
    zf_score score =
        zf_train_step(engine, batch, zf_sampler_batch(inputs->sampler, 1, batch), 0).score;
    free(batch);
    printf("{\"loss\": %.17g}\n", score.loss / (double)score.targets);
    replace_weights_by_gradient(engine);
    return zf_save_model(engine, inputs->weights, folder, NULL, error);
}

static bool probe(zf_job *job, const char *folder, zf_error *error) {
    ZF_REQUIRE(job->strategy.offload == ZF_OFFLOAD_NONE);
    zf_inputs inputs;
    bool opened = zf_inputs_open(job, NULL, &inputs, error) &&
                  zf_inputs_open_weights(job, NULL, &inputs, error);
    zf_host *host = opened ? zf_host_open(error) : NULL;
    zf_engine *engine =
        host ? zf_engine_open(job, host, (zf_engine_settings){.threads = 2}, error) : NULL;
    bool done = engine && differentiate(engine, &inputs, folder, error);
    zf_engine_close(engine);
    zf_host_close(host);
    zf_inputs_close(&inputs);
    return done;
}

int main(int argc, char **argv) {
    ZF_REQUIRE(argc == 3);
    zf_job job;
    zf_error error;
    bool done = zf_job_resolve(&(zf_job_sources){.config_path = argv[1]}, NULL, &job, &error);
    if (done) {
        done = probe(&job, argv[2], &error);
        zf_job_free(&job);
    }
    if (!done)
        fprintf(stderr, "%s\n", error.message);
    return done ? 0 : (int)error.status;
}

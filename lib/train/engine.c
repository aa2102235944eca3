#include "train/engine.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/units.h"
#include "device/cpu/device.h"
#include "device/cuda.h"

enum { TOUCHED_AT_ONCE = 2 << 20 };

static void touch(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)scratch;
    memset(*(char *const *)arguments + begin, 0, (size_t)(end - begin));
}

/* These have room for records of full length. The CPU device's memory starts as zeros, and its
 * pages cost nothing until they are written, so shorter records leave the rest alone. */
static bool is_filled_on_demand(const zf_engine *engine, zf_buffer_id id) {
    return engine->owns_device && (id == ZF_LAYER_INPUTS || id == ZF_RESIDUAL_GRADIENT ||
                                   id == ZF_SAVED_ACTIVATIONS || id == ZF_SCRATCH_MEMORY);
}

/* Clearing a buffer also makes the system hand over its pages now, not in the middle of the run. */
static bool allocate_buffer(zf_engine *engine, zf_buffer_id id, zf_error *error) {
    const zf_buffer *buffer = &engine->layout.buffers[id];
    zf_device *device = engine->device;
    void *memory =
        buffer->place == ZF_ON_HOST
            ? zf_host_allocate(engine->host, buffer->bytes)
            : device->allocate(device, buffer->bytes, buffer->place == ZF_ON_HOST_PINNED);
    if (!memory)
        return zf_engine_check(engine, error) &&
               zf_fail(error, ZF_NO_FIT, "cannot allocate %s of %s memory for the %s",
                       zf_show_bytes(buffer->bytes).text,
                       buffer->place == ZF_ON_DEVICE ? "device" : "host", buffer->part);
    engine->memory.at[id] = memory;
    if (buffer->place == ZF_ON_DEVICE) {
        engine->device_bytes += buffer->bytes;
        if (!is_filled_on_demand(engine, id))
            ZF_LAUNCH(device, zero, .to = memory, .bytes = buffer->bytes);
    } else {
        engine->host_bytes += buffer->bytes;
        zf_pool_submit(engine->pool, ZF_HOST_LANE, (zf_work){touch, buffer->bytes, TOUCHED_AT_ONCE},
                       &memory, sizeof memory);
    }
    return true;
}

static void quiesce(zf_engine *engine) {
    for (zf_stream stream = ZF_COMPUTE_STREAM; stream <= ZF_COLLECTIVE_STREAM; stream++)
        engine->device->drain(engine->device, stream);
    zf_pool_await(engine->pool, zf_pool_ticket(engine->pool, ZF_HOST_LANE));
}

static bool allocate_layout(zf_engine *engine, zf_error *error) {
    for (zf_buffer_id id = 0; id < ZF_BUFFER_COUNT; id++)
        if (engine->layout.buffers[id].bytes > 0 && !allocate_buffer(engine, id, error))
            return false;
    engine->device->lend_workspace(engine->device, engine->memory.at[ZF_LIBRARY_WORKSPACE],
                                   engine->layout.buffers[ZF_LIBRARY_WORKSPACE].bytes);
    quiesce(engine);
    return zf_engine_check(engine, error);
}

static void release_layout(zf_engine *engine) {
    quiesce(engine);
    zf_zenflow_close(engine->optimizer);
    for (zf_buffer_id id = 0; id < ZF_BUFFER_COUNT; id++) {
        const zf_buffer *buffer = &engine->layout.buffers[id];
        void *memory = engine->memory.at[id];
        if (memory && buffer->place == ZF_ON_HOST)
            zf_host_release(engine->host, memory, buffer->bytes);
        else if (memory)
            engine->device->release(engine->device, memory, buffer->bytes,
                                    buffer->place == ZF_ON_HOST_PINNED);
    }
}

bool zf_fuses_attention(zf_device *device, const zf_job *job) {
    const zf_shape *shape = &job->model.shape;
    zf_attention_needs needs = {.type = job->precision,
                                .head_size = shape->head_size,
                                .is_bidirectional = shape->encoder_layers > 0,
                                .has_cap = shape->score_cap > 0,
                                .has_sinks = shape->quirks.attention_sinks,
                                .has_dropout = shape->attention_dropout > 0};
    return device->fuses_attention && device->fuses_attention(device, needs);
}

/* Beside a GPU the pool serves only the host optimizer, and the thread that feeds the GPU is busy
 * too. */
static bool take_device(zf_engine *engine, zf_engine_settings settings, zf_error *error) {
    int64_t threads = settings.gpu ? zf_max(settings.threads - 1, 1) : settings.threads;
    engine->pool = zf_pool_start(engine->host, threads, settings.jitter_seed, error);
    if (!engine->pool)
        return false;
    engine->owns_device = !settings.gpu;
    engine->device =
        settings.gpu ? settings.gpu : zf_cpu_device_open(engine->host, engine->pool, zf_best_isa());
    engine->fuses_attention = zf_fuses_attention(engine->device, engine->job);
    return true;
}

static bool join_group(zf_engine *engine, zf_error *error) {
    if (!engine->group)
        return true;
    engine->collectives = engine->owns_device
                              ? zf_cpu_collectives_open(engine->pool, engine->group)
                              : zf_cuda_collectives_open(engine->device, engine->group, error);
    return engine->collectives != NULL;
}

static bool start(zf_engine *engine, zf_engine_settings settings, zf_error *error) {
    if (!zf_layout_make(engine->job, &engine->job->strategy, &engine->layout, error) ||
        !take_device(engine, settings, error) || !allocate_layout(engine, error) ||
        !join_group(engine, error))
        return false;
    engine->transfers = zf_transfers_open(engine->device, engine->memory.at[ZF_BOUNCE_BUFFERS],
                                          engine->layout.bounce_count, engine->layout.bounce_bytes);
    engine->sharding = zf_sharding_new(&engine->layout, &engine->memory, engine->type,
                                       &engine->transfers, engine->group, engine->collectives);
    engine->weights = zf_weight_store_new(engine->sharding, engine->pool);
    engine->frozen = zf_frozen_store_new(engine->sharding, engine->pool);
    engine->executor = zf_executor_new(&(zf_executor_setup){
        .job = engine->job,
        .layout = &engine->layout,
        .memory = &engine->memory,
        .transfers = &engine->transfers,
        .weights = engine->weights,
        .frozen = engine->frozen,
        .group = engine->group,
        .fused_head_size = engine->fuses_attention ? engine->shape->head_size : 0});
    if (engine->layout.partition.unit_count == 0)
        return true;
    engine->optimizer =
        zf_zenflow_open(engine->job, engine->sharding, engine->weights, engine->executor,
                        engine->pool, settings.steps_per_epoch, settings.total_steps, error);
    return engine->optimizer != NULL;
}

zf_engine *zf_engine_open(const zf_job *job, const zf_host *host, zf_engine_settings settings,
                          zf_error *error) {
    zf_engine *engine = ZF_NEW(zf_engine, 1);
    *engine = (zf_engine){.job = job,
                          .shape = &job->model.shape,
                          .type = job->precision,
                          .host = host,
                          .group = settings.group,
                          .scaler = zf_scaler_start(job)};
    if (start(engine, settings, error))
        return engine;
    zf_group_fail(engine->group, error);
    zf_engine_close(engine);
    return NULL;
}

void zf_engine_close(zf_engine *engine) {
    if (!engine)
        return;
    if (engine->collectives)
        engine->collectives->close(engine->collectives);
    if (engine->device)
        release_layout(engine);
    if (engine->device && engine->owns_device)
        engine->device->close(engine->device);
    zf_pool_stop(engine->pool);
    zf_weight_store_free(engine->weights);
    zf_frozen_store_free(engine->frozen);
    zf_sharding_free(engine->sharding);
    zf_stalls_free(&engine->transfers.stalls);
    zf_layout_free(&engine->layout);
    zf_executor_free(engine->executor);
    free(engine);
}

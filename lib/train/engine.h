/* Everything that a step runs on: threads, the device, the layout's buffers and the optimizer. */
#ifndef ZF_TRAIN_ENGINE_H
#define ZF_TRAIN_ENGINE_H

#include "optim/zenflow.h"
#include "train/scaler.h"

typedef struct {
    const zf_job *job;
    const zf_shape *shape;
    zf_dtype type;
    const zf_host *host;

    zf_layout layout;
    zf_memory memory;
    int64_t device_bytes, host_bytes; /* as allocated */

    zf_pool *pool;
    zf_device *device;
    bool owns_device, fuses_attention;
    zf_group *group; /* these two are NULL for one rank */
    zf_collectives *collectives;
    zf_transfers transfers;
    zf_sharding *sharding;
    zf_weight_store *weights;
    zf_frozen_store *frozen;
    zf_executor *executor;
    zf_zenflow_state *optimizer; /* NULL if every parameter is frozen */
    zf_scaler scaler;
} zf_engine;

typedef struct {
    zf_device *gpu;       /* NULL for the CPU device */
    int64_t threads;      /* all that are busy */
    uint64_t jitter_seed; /* see zf_pool_start */
    int64_t steps_per_epoch, total_steps;
    zf_group *group; /* of as many ranks as the strategy has, which all open an engine */
} zf_engine_settings;

/* Allocates all that `job->strategy` needs. The weights are still to be loaded. The job, the
 * host and the GPU must outlive the engine. */
zf_engine *zf_engine_open(const zf_job *job, const zf_host *host, zf_engine_settings settings,
                          zf_error *error);
void zf_engine_close(zf_engine *engine);

/* Whether the job's attention takes the device's fused path. Ask before the device is lent a
 * workspace; an open engine has the answer. */
bool zf_fuses_attention(zf_device *device, const zf_job *job);

/* False if the group, the device or the drive has failed. Nothing that came from them is to be used
 * before this is asked. */
static inline bool zf_engine_check(const zf_engine *engine, zf_error *error) {
    return zf_group_check(engine->group, error) && engine->device->check(engine->device, error) &&
           zf_zenflow_check(engine->optimizer, error);
}

#endif

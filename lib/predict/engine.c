#include "predict/engine.h"

#include "base/integers.h"
#include "predict/engines/allocator.h"
#include "predict/engines/engines.h"
#include "predict/engines/host.h"

static const zf_estimator *const engines[ZF_ENGINE_COUNT] = {
    [ZF_ENGINE_PYTORCH] = &zf_pytorch_engine,   [ZF_ENGINE_DEEPSPEED] = &zf_deepspeed_engine,
    [ZF_ENGINE_FSDP] = &zf_fsdp_engine,         [ZF_ENGINE_FSDP2] = &zf_fsdp2_engine,
    [ZF_ENGINE_MEGATRON] = &zf_megatron_engine,
};

const char *zf_phase_name(zf_phase phase) {
    static const char *const names[] = {"load", "forward", "loss", "backward", "optimizer step"};
    return names[phase];
}

const char *zf_memory_use_name(zf_memory_use use) {
    static const char *const names[] = {
        [ZF_USE_WEIGHTS] = "weights",
        [ZF_USE_GRADIENTS] = "gradients",
        [ZF_USE_MASTER] = "master weights",
        [ZF_USE_OPTIMIZER] = "optimizer state",
        [ZF_USE_ACTIVATIONS] = "activations",
        [ZF_USE_LOGITS] = "logits",
        [ZF_USE_COMMUNICATION] = "communication",
        [ZF_USE_TEMPORARIES] = "temporaries",
        [ZF_USE_WORKSPACES] = "workspaces",
    };
    return names[use];
}

bool zf_engine_accepts(const zf_job *job, const zf_strategy *strategy, zf_error *error) {
    const zf_estimator *engine = engines[job->engine];
    ZF_REQUIRE(engine != NULL);
    if (!zf_check_common(engine, job, strategy, error))
        return false;
    zf_run run = zf_run_of(job, strategy, engine->code);
    return engine->accepts == NULL || engine->accepts(&run, error);
}

static int64_t sum_parts(const zf_uses *uses) {
    int64_t total = 0;
    for (int use = 0; use < ZF_USE_COUNT; use++)
        total = zf_add(total, zf_whole_bytes(uses->bytes[use]));
    return total;
}

static zf_stage_memory sum_stage(const zf_run *run, const zf_memory_timeline *timeline) {
    zf_stage_memory memory = {0};
    for (zf_phase phase = 0; phase < ZF_PHASE_COUNT; phase++) {
        int64_t bytes = sum_parts(&timeline->peaks[phase]);
        if (bytes > memory.allocated_bytes) {
            memory.allocated_bytes = bytes;
            memory.peak = phase;
        }
    }
    memory.reserved_bytes =
        zf_max(memory.allocated_bytes, zf_whole_bytes(timeline->reserved_bytes));
    memory.total_bytes =
        zf_add(memory.reserved_bytes, zf_whole_bytes(zf_runtime_bytes(run->strategy)));
    return memory;
}

static void record_parts(const zf_memory_timeline *timeline, zf_estimate *estimate) {
    for (zf_phase phase = 0; phase < ZF_PHASE_COUNT; phase++) {
        estimate->phase_bytes[phase] = sum_parts(&timeline->peaks[phase]);
        for (int use = 0; use < ZF_USE_COUNT; use++)
            estimate->part_bytes[phase][use] = zf_whole_bytes(timeline->peaks[phase].bytes[use]);
    }
}

static zf_host_estimate host_of(const zf_estimator *engine, const zf_run *run,
                                const zf_stage *stage, const zf_memory_timeline *timeline) {
    zf_host_estimate host = {0};
    engine->hold_on_host(run, stage, &host);
    zf_host_add_pinned(&host, "activations", timeline->offloaded_bytes, zf_stream_bytes(run));
    return host;
}

static void add_stage(const zf_estimator *engine, const zf_run *run, zf_estimate *estimate) {
    int64_t index = estimate->stage_count++;
    zf_stage stage = zf_stage_of(run, index);
    zf_holdings holdings = engine->hold(run, &stage);
    zf_memory_timeline timeline = zf_timeline_of(run, &stage, &holdings);
    estimate->stages[index] = sum_stage(run, &timeline);
    if (index == 0 || estimate->stages[index].allocated_bytes >
                          estimate->stages[estimate->worst_stage].allocated_bytes) {
        estimate->worst_stage = index;
        record_parts(&timeline, estimate);
    }
    zf_host_estimate host = host_of(engine, run, &stage, &timeline);
    if (host.total_bytes > estimate->host.total_bytes)
        estimate->host = host;
}

/* The worst stage is the one that allocates most, and a card that holds it must hold them all. */
static void cover_all_stages(zf_estimate *estimate) {
    zf_stage_memory *worst = &estimate->stages[estimate->worst_stage];
    for (int64_t i = 0; i < estimate->stage_count; i++) {
        worst->reserved_bytes = zf_max(worst->reserved_bytes, estimate->stages[i].reserved_bytes);
        worst->total_bytes = zf_max(worst->total_bytes, estimate->stages[i].total_bytes);
    }
}

bool zf_engine_estimate(const zf_job *job, const zf_strategy *strategy, zf_estimate *estimate,
                        zf_error *error) {
    if (!zf_engine_accepts(job, strategy, error))
        return false;
    const zf_estimator *engine = engines[job->engine];
    zf_run run = zf_run_of(job, strategy, engine->code);
    *estimate = (zf_estimate){.trust = zf_trust_of(engine, &run)};
    while (estimate->stage_count < strategy->pp)
        add_stage(engine, &run, estimate);
    cover_all_stages(estimate);

    if (estimate->stages[estimate->worst_stage].total_bytes == INT64_MAX ||
        estimate->host.total_bytes == INT64_MAX)
        return zf_fail(
            error, ZF_BAD_INPUT,
            "micro_batch, seq_len: the job's memory overflows a 64-bit size; lower them");
    return true;
}

#include "predict/placements.h"

#include "base/memory.h"

typedef struct {
    zf_engine_kind engine;
    int64_t zero_stage; /* for the zf engine, 0 is the one that a job would get */
    zf_offload_mode offload;
    bool offload_parameters, offload_activations;
    enum { ALWAYS, IF_ALONE, IF_SHARED } when; /* ZeRO does nothing for a single rank */
} placement;

static const placement PLACEMENTS[] = {
    {ZF_ENGINE_ZF, .offload = ZF_OFFLOAD_NONE},
    {ZF_ENGINE_ZF, 3, .when = IF_SHARED},
    {ZF_ENGINE_ZF, .offload = ZF_OFFLOAD_ZENFLOW},
    {ZF_ENGINE_ZF, .offload = ZF_OFFLOAD_OPTIMIZER},
    {ZF_ENGINE_ZF, 3, ZF_OFFLOAD_ZENFLOW, .when = IF_SHARED},
    {ZF_ENGINE_ZF, 0, ZF_OFFLOAD_NONE, .offload_activations = true},
    {ZF_ENGINE_ZF, 0, ZF_OFFLOAD_ZENFLOW, .offload_activations = true, .when = IF_ALONE},
    {ZF_ENGINE_ZF, 0, ZF_OFFLOAD_OPTIMIZER, .offload_activations = true, .when = IF_ALONE},
    {ZF_ENGINE_ZF, 3, ZF_OFFLOAD_ZENFLOW, .offload_parameters = true},
    {ZF_ENGINE_ZF, 3, ZF_OFFLOAD_OPTIMIZER, .offload_parameters = true, .when = IF_ALONE},
    {ZF_ENGINE_ZF, 3, ZF_OFFLOAD_OPTIMIZER, .offload_parameters = true,
     .offload_activations = true},
    {ZF_ENGINE_PYTORCH, .offload = ZF_OFFLOAD_NONE},
    {ZF_ENGINE_DEEPSPEED, 0, .when = IF_ALONE},
    {ZF_ENGINE_DEEPSPEED, 1, .when = IF_SHARED},
    {ZF_ENGINE_DEEPSPEED, 2, .when = IF_SHARED},
    {ZF_ENGINE_DEEPSPEED, 3, .when = IF_SHARED},
    {ZF_ENGINE_DEEPSPEED, 2, .offload = ZF_OFFLOAD_OPTIMIZER},
    {ZF_ENGINE_DEEPSPEED, 3, ZF_OFFLOAD_OPTIMIZER, .offload_parameters = true},
    {ZF_ENGINE_FSDP, .offload = ZF_OFFLOAD_NONE},
    {ZF_ENGINE_FSDP, 3, ZF_OFFLOAD_OPTIMIZER, .offload_parameters = true},
    {ZF_ENGINE_FSDP2, .offload = ZF_OFFLOAD_NONE},
    {ZF_ENGINE_FSDP2, 3, ZF_OFFLOAD_OPTIMIZER, .offload_parameters = true},
    {ZF_ENGINE_MEGATRON, 0, .when = IF_ALONE},
    {ZF_ENGINE_MEGATRON, 1, .when = IF_SHARED},
};

/* Under an offload mode that the job fixes, DeepSpeed's stages are those of the rows that agree.
 * Weights leave the zf engine's device only at stage 3, as a ds.json would have it. */
static bool applies(const zf_job *job, zf_open_choices open, const placement *row,
                    const zf_strategy *split) {
    if (row->engine != job->engine)
        return false;
    if (row->engine == ZF_ENGINE_DEEPSPEED && open.zero_stage && !open.offload &&
        (split->offload == ZF_OFFLOAD_NONE && !split->offload_parameters) !=
            (row->offload == ZF_OFFLOAD_NONE))
        return false;
    if (row->engine == ZF_ENGINE_ZF && row->offload_parameters &&
        (!open.offload || (!open.zero_stage && split->zero_stage != 3)))
        return false;
    return row->when == ALWAYS || (row->when == IF_SHARED) == (split->dp * split->cp > 1);
}

static zf_strategy placed(const zf_job *job, zf_open_choices open, const placement *row,
                          zf_strategy strategy, bool on_drive) {
    if (open.offload) {
        strategy.offload = row->offload;
        strategy.offload_parameters = row->offload_parameters;
        strategy.offload_activations |= row->offload_activations;
        strategy.offload_to_nvme = on_drive && row->offload != ZF_OFFLOAD_NONE;
    }
    if (open.zero_stage)
        strategy.zero_stage = row->zero_stage;
    if (open.zero_stage && job->engine == ZF_ENGINE_ZF && row->zero_stage == 0)
        strategy.zero_stage = zf_usual_stage(job->engine, &strategy);
    return strategy;
}

/* Only a job that names a folder is known to have a drive. */
void zf_placements_of(const zf_job *job, zf_open_choices open, const zf_strategy *split,
                      zf_placements *placements) {
    bool has_drive = job->engine == ZF_ENGINE_ZF && job->nvme_path && open.offload;
    placements->count = 0;
    for (int on_drive = 0; on_drive <= has_drive; on_drive++)
        for (const placement *row = PLACEMENTS; row < PLACEMENTS + ZF_COUNT(PLACEMENTS); row++)
            if (applies(job, open, row, split))
                placements->items[placements->count++] = placed(job, open, row, *split, on_drive);
}

bool zf_is_last_resort(const zf_job *job, const zf_strategy *strategy) {
    const zf_strategy *asked = &job->strategy;
    return job->engine == ZF_ENGINE_ZF &&
           (strategy->offload_parameters > asked->offload_parameters ||
            strategy->offload_activations > asked->offload_activations ||
            strategy->offload_to_nvme > asked->offload_to_nvme);
}

/* Passes on the settings that a plan changes: as a note, or as a ds.json. */
#include <string.h>

#include "choose.h"
#include "plan/ds_config.h"
#include "predict/report.h"

void zf_note_changes(const zf_plan *plan, zf_console *console) {
    if (plan->is_adapted)
        zf_console_note(console, "%s has no bf16, so the plan is in %s", plan->gpu->name,
                        zf_dtype_name(plan->job->precision));
    zf_note_concessions(plan->job, &plan->candidate.strategy, console);
}

bool zf_write_config(const char *path, const zf_plan *plan, zf_console *console, zf_error *error) {
    const zf_job *job = plan->job;
    if (!zf_engine_has_zero(job->engine))
        return zf_refuse(error, "the engine %s reads no ds.json; zf and deepspeed do",
                         zf_engine_name(job->engine));
    if (strcmp(path, "-") == 0)
        return zf_refuse(error, "standard output is for the plan; name a file");
    json_t *config = zf_ds_config_of(plan, error);
    bool saved = config && zf_ds_config_save(path, config, error);
    json_decref(config);
    if (saved && job->engine == ZF_ENGINE_DEEPSPEED && plan->candidate.strategy.recompute)
        zf_console_note(console, "the plan recomputes activations, which no ds.json turns on; "
                                 "enable gradient checkpointing in the training script");
    return saved;
}

/* Passes on the settings that a choice changes: as a note, or as a ds.json. */
#include <string.h>

#include "choose.h"
#include "plan/ds_config.h"

void zf_note_precision(const zf_choice *choice, zf_console *console) {
    if (choice->is_adapted)
        zf_console_note(console, "%s has no bf16, so the plan is in %s", choice->gpu->name,
                        zf_dtype_name(choice->job->precision));
}

bool zf_write_config(const char *path, const zf_choice *choice, zf_console *console,
                     zf_error *error) {
    const zf_job *job = choice->job;
    if (!zf_engine_has_zero(job->engine))
        return zf_fail(error, ZF_BAD_INPUT, "the engine %s reads no ds.json; zf and deepspeed do",
                       zf_engine_name(job->engine));
    if (strcmp(path, "-") == 0)
        return zf_fail(error, ZF_BAD_INPUT, "standard output is for the plan; name a file");
    json_t *config = zf_ds_config_of(choice, error);
    bool saved = config && zf_ds_config_save(path, config, error);
    json_decref(config);
    if (saved && job->engine == ZF_ENGINE_DEEPSPEED && choice->footprint.strategy.recompute)
        zf_console_note(console, "the plan recomputes activations, which no ds.json turns on; "
                                 "enable gradient checkpointing in the training script");
    return saved;
}

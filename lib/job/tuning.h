/* What a job trains of its model: the keys `lora`, `freeze` and `quantize`. */
#ifndef ZF_JOB_TUNING_H
#define ZF_JOB_TUNING_H

#include "job/settings.h"

/* Fills the model's `tuning` for the zf engine, and the stack's `lora` for any. */
bool zf_resolve_tuning(const zf_settings *settings, zf_job *job, zf_error *error);

#endif

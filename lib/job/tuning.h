/* What a job trains of its model: the keys `freeze` and `lora`, for the zf engine. */
#ifndef ZF_JOB_TUNING_H
#define ZF_JOB_TUNING_H

#include "job/settings.h"

/* Fills `job->model.tuning`. */
bool zf_resolve_tuning(const zf_settings *settings, zf_job *job, zf_error *error);

#endif

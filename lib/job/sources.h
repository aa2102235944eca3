/* Reads each source of a job into settings. */
#ifndef ZF_JOB_SOURCES_H
#define ZF_JOB_SOURCES_H

#include "job/settings.h"

/* Fills `settings`, and writes into `job` what only a config can say. No source contradicts itself
 * afterwards. The caller frees `settings` either way. */
bool zf_sources_read(const zf_job_sources *sources, zf_settings *settings, zf_job *job,
                     zf_error *error);

#endif

/* What a ds.json means for a job, where that is more than one key's value as it stands. */
#ifndef ZF_JOB_DS_H
#define ZF_JOB_DS_H

#include "job/settings.h"

/* Adds the config's settings, but for its "zf" block, and writes into `job` the little that no
 * setting carries: the betas and the scheduler's parameters. Its paths are relative to `folder`. */
bool zf_ds_read(json_t *root, const char *folder, zf_settings *settings, zf_job *job,
                zf_error *error);

/* Refuses a job in which DeepSpeed would use another learning rate or decay than zf. */
bool zf_ds_check_job(const zf_settings *settings, const zf_job *job, zf_error *error);

/* Notes the config's keys that have no effect. For some, only the resolved job tells. */
void zf_ds_note_idle(zf_settings *settings, const zf_job *job);

#endif

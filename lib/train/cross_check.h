/* Cross-rank checks. Ranks that mpirun or srun starts have a command line each, and nodes may have
 * different files under one name. All ranks call these, and all fail if one differs from rank 0. */
#ifndef ZF_TRAIN_CROSS_CHECK_H
#define ZF_TRAIN_CROSS_CHECK_H

#include "base/digest.h"
#include "train/run.h"

/* Compares the members of a JSON object. The error names the first that differs. */
bool zf_check_same_keys(zf_group *group, json_t *own, zf_error *error);

/* Compares the job and the options, but not paths, since the files' contents are compared later. */
bool zf_check_same_request(const zf_job *job, const zf_run_settings *settings, zf_error *error);

bool zf_check_same_contents(zf_group *group, const char *what, zf_digest own, zf_error *error);

#endif

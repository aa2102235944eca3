/* Ranks that a launcher starts have a command line each, and nodes may have different files under
 * one name. All ranks call these, and all fail if one differs from the first. */
#ifndef ZF_TRAIN_ALIKE_H
#define ZF_TRAIN_ALIKE_H

#include "base/digest.h"
#include "train/run.h"

/* Of an object. The error names the first that differs. */
bool zf_check_same_keys(zf_group *group, json_t *own, zf_error *error);

/* Paths may differ, since what they hold is compared later. */
bool zf_check_same_request(const zf_job *job, const zf_run_settings *settings, zf_error *error);

bool zf_check_same_contents(zf_group *group, const char *what, zf_digest own, zf_error *error);

#endif

/* The ds.json that runs a job as it was planned. */
#ifndef ZF_PLAN_DS_CONFIG_H
#define ZF_PLAN_DS_CONFIG_H

#include "plan/planner.h"

/* The job's own config, or a new one, with the strategy's batch sizes, precision and ZeRO settings,
 * and the rest of the job in its "zf" block. The engine is zf or deepspeed. */
json_t *zf_ds_config_of(const zf_plan *plan, zf_error *error);

/* Saves a config, but never over a file that holds anything else. */
bool zf_ds_config_save(const char *path, const json_t *config, zf_error *error);

#endif

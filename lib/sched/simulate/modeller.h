/* The options of a trace's jobs that give a model and no run times. They are those that a real plan
 * chooses from, and are worked out once for jobs that are alike. */
#ifndef ZF_SCHED_SIMULATE_MODELLER_H
#define ZF_SCHED_SIMULATE_MODELLER_H

#include "base/console.h"
#include "plan/placement.h"

typedef struct zf_modeller zf_modeller;

typedef struct {
    zf_run_option *options; /* by rising number of GPUs */
    int64_t option_count;
    json_t *details; /* for each option, an object with its strategy and memory */
} zf_modelled_job;

/* Relative paths in jobs are taken against the folder of `trace_path`. */
zf_modeller *zf_modeller_open(const zf_cluster *cluster, const char *trace_path,
                              zf_console *console);
void zf_modeller_close(zf_modeller *modeller);

/* `keys` are a job file's. The answer holds until the next call. */
const zf_modelled_job *zf_model_job(zf_modeller *modeller, const json_t *keys, zf_error *error);

#endif

/* The job that zf-train is asked for: from its operand, its options, a config or a plan. */
#ifndef ZF_TOOLS_TRAIN_REQUEST_H
#define ZF_TOOLS_TRAIN_REQUEST_H

#include "base/options.h"
#include "train/resources.h"

typedef struct {
    const zf_arguments *arguments;
    const char *job_path; /* or NULL */
    json_t *flags;        /* the job keys of the command line */
    bool is_launched;     /* by mpirun or srun, even if it trains alone */
    bool may_get_plan; /* standard input was open and silent, and the job goes ahead without it */
    zf_job job;
    json_t *plan; /* or NULL */
    zf_plan_origin origin;
} zf_train_request;

/* Adds the job keys that the options give to `flags`. */
bool zf_read_job_flags(const zf_arguments *arguments, json_t *flags, zf_error *error);

/* What the environment asks for: see zf_pool_start. */
uint64_t zf_jitter_seed(void);

/* Reads the command line and no file. The request is to be freed after a failure too. */
bool zf_train_request_start(zf_train_request *asked, const zf_arguments *arguments,
                            zf_error *error);
void zf_train_request_free(zf_train_request *asked);

/* 0 unless the command line gives the number. */
int64_t zf_asked_gpus(const zf_train_request *asked);

/* Reads the config and the plan, and resolves the job. All ranks of a launcher's `group` call it
 * together; without a launcher that is NULL. */
bool zf_train_request_resolve(zf_train_request *asked, zf_group *group, zf_console *console,
                              zf_error *error);

#endif

/* What to ask Slurm for, so that a job ends as soon as it can. */
#ifndef ZF_SCHED_SLURM_REQUEST_H
#define ZF_SCHED_SLURM_REQUEST_H

#include "plan/cluster_plans.h"
#include "sched/slurm/site.h"

typedef struct {
    zf_set types;         /* of the site's, that may be used */
    int64_t most_nodes;   /* 0 for the fewest that hold the job */
    double limit_seconds; /* the user's, or 0 */
    bool saves;           /* the run ends with a checkpoint */
} zf_slurm_terms;

typedef struct {
    const zf_plan *plan;
    const zf_gpu_type *type;
    const zf_slurm_partition *partition;
    int64_t gpus, cores, cpus, host_bytes; /* of each node; no bytes where Slurm counts none */
    double start_seconds;                  /* from now, or INFINITY */
    double run_seconds;                    /* as zf_plan_seconds */
    double limit_seconds;                  /* or INFINITY */
    bool has_length;                       /* else `run_seconds` only serves to compare */
} zf_slurm_request;

typedef struct {
    zf_slurm_request *items; /* the caller frees it; they point into the site and plans */
    int64_t count, capacity;
} zf_slurm_requests;

/* A generous time for writing one checkpoint. */
double zf_saving_seconds(const zf_plan *plan);

/* Lists each plan in each wanted partition that could run it, the one that ends soonest first. With
 * none, the error is ZF_NO_FIT. */
bool zf_slurm_requests_list(const zf_site *site, const zf_cluster_plans *fitting,
                            const zf_slurm_terms *terms, zf_slurm_requests *requests,
                            zf_error *error);

#endif

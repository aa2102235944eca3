/* What to ask Slurm for: each way to run a job that the site allows, and which to try next. */
#ifndef ZF_SCHED_SLURM_REQUEST_H
#define ZF_SCHED_SLURM_REQUEST_H

#include "plan/cluster_plans.h"
#include "sched/shadow_prices.h"
#include "sched/slurm/site.h"

typedef struct {
    zf_set types;         /* of the site's, that may be used */
    int64_t most_nodes;   /* 0 for the fewest that hold the job */
    double limit_seconds; /* the user's, or 0 */
    bool saves;           /* the run takes checkpoints, and can queue again */
} zf_slurm_terms;

typedef struct {
    const zf_plan *plan;
    const zf_gpu_type *type;
    const zf_slurm_partition *partition;
    zf_run_option option;                  /* with margins; `seconds` is as zf_plan_seconds */
    int64_t gpus, cores, cpus, host_bytes; /* of each node; no bytes where Slurm counts none */
    double limit_seconds, most_seconds;    /* what it asks for, and may; either may be INFINITY */
    bool has_length;                       /* else the option's seconds only serve to compare */
    bool is_split;                         /* it will reach its limit, save, and queue again */
    bool is_at_risk; /* pre-emption would cancel it, and the user did not ask for such a place */

    double start_seconds; /* from now, or INFINITY */
    double cost_seconds, cost_without_wait_seconds;
    bool is_accepted; /* by `sbatch --test-only` */
} zf_slurm_request;

typedef struct {
    const zf_site *site;
    zf_slurm_terms terms;
    zf_slurm_request *items; /* the caller frees it; they point into the site and plans */
    int64_t count, capacity;
    int64_t acceptances;
    bool is_priced;
    zf_shadow_prices prices; /* of the site's types */
} zf_slurm_requests;

/* A generous time to finish a step and write a checkpoint. */
double zf_stopping_seconds(const zf_plan *plan);

/* Lists each plan in each wanted partition that could run it. With none, the error is ZF_NO_FIT. */
bool zf_slurm_requests_list(const zf_site *site, const zf_cluster_plans *fitting,
                            const zf_slurm_terms *terms, zf_slurm_requests *requests,
                            zf_error *error);

/* Times the requests by the site's forecast. With NULL prices, the earliest end is the best. */
void zf_slurm_requests_rank(zf_slurm_requests *requests, const zf_shadow_prices *prices);

/* The request to put to Slurm next; or one that it has accepted, if no other could be better; or
 * NULL. The pointer holds until the next call here. */
zf_slurm_request *zf_slurm_requests_next(zf_slurm_requests *requests);

/* Takes in Slurm's own estimate of the start, from now, which is NAN if it gave none. */
void zf_slurm_requests_accept(zf_slurm_requests *requests, zf_slurm_request *request,
                              double start_seconds);

/* After a refusal. If it was for time, the partition is tried again with the next shorter limit
 * that sites use. Otherwise the request goes, with those that would add GPUs to it. */
void zf_slurm_requests_refuse(zf_slurm_requests *requests, const zf_slurm_request *request,
                              bool is_for_time);

/* Drops those for several nodes. */
void zf_slurm_requests_keep_one_node(zf_slurm_requests *requests);

#endif

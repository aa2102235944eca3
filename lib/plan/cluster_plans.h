/* A job's plans on a cluster, and on a machine's CPU device. */
#ifndef ZF_PLAN_CLUSTER_PLANS_H
#define ZF_PLAN_CLUSTER_PLANS_H

#include "machine/machine.h"
#include "plan/rentals.h"

/* Option i runs plan i, and is timed on that plan's card. Each could be placed if the cluster
 * were idle, asks for one core a GPU, and takes zf_plan_seconds. */
typedef struct {
    zf_run_option *options;
    zf_plan *plans;
    int64_t count;
    char *reasons[ZF_SET_SIZE]; /* for each type that cannot run the job by itself, why not */
} zf_cluster_plans;

/* The plans point into the planner and the cluster. With none, the error is ZF_NO_FIT and gives
 * the types' reasons. Free them whether or not this succeeds. */
bool zf_cluster_plans_of(zf_planner *planner, const zf_cluster *cluster, zf_cluster_plans *found,
                         zf_error *error);

/* Drops the plans that need a last resort, unless all do. No owner would choose one of those only
 * because its GPUs are free. */
void zf_cluster_plans_drop_last_resorts(zf_cluster_plans *found);

void zf_cluster_plans_free(zf_cluster_plans *found);

/* Places each of the job's plans on `types`, and rejects the types that have none. A GPU costs an
 * equal part of its node's price, or else the least that `prices` asks for such a card. */
bool zf_shortlist_add_cluster(zf_shortlist *shortlist, zf_planner *planner,
                              const zf_cluster *cluster, zf_set types, const zf_rentals *prices,
                              zf_error *error);

/* Adds the CPU device, which has a speed only if the machine's rates were measured. */
bool zf_shortlist_add_cpu(zf_shortlist *shortlist, const zf_planner *planner,
                          const zf_machine *machine, zf_error *error);

#endif

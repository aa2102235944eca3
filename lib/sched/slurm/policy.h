/* What `submit` decides for a job: its option, its time limit and its place in the queue. Slurm
 * decides the rest. The simulator's model of Slurm makes the same calls. */
#ifndef ZF_SCHED_SLURM_POLICY_H
#define ZF_SCHED_SLURM_POLICY_H

#include "sched/shadow_prices.h"

enum {
    ZF_REMEMBERED_JOBS = 512,
    ZF_MOST_PENDING = 500, /* Slurm's backfill looks no further down its queue, by default */
};

/* The latest submissions to a site, and the prices that they have led to. Starts as {0}. */
typedef struct {
    zf_shadow_prices prices;
    int64_t submissions;                   /* ever */
    zf_arrival recent[ZF_REMEMBERED_JOBS]; /* in no order */
    int64_t count, next;                   /* `next` is the slot to be filled, or replaced */
} zf_demand;

/* Keeps a job in place of the oldest. Its options must outlive `demand`. */
void zf_demand_remember(zf_demand *demand, zf_arrival job);

/* Remembers a job that is submitted now, and lets the prices follow. */
void zf_demand_add(zf_demand *demand, const zf_cluster *cluster, zf_arrival job);

/* The time limit for a run of this modelled length, in whole minutes. */
double zf_slurm_limit_seconds(double run_seconds);

/* How long a job yields to later ones, where waiting earns priority for `max_age_seconds`. */
double zf_slurm_yield_seconds(const zf_arrival *job, double max_age_seconds);

/* A copy of a cluster's nodes to make a forecast on. It shares their names; the caller frees it. */
zf_cluster_node *zf_copy_nodes(const zf_cluster *cluster);

/* Adds a pending job to a forecast, in which the GPUs that it can have first are busy until it
 * would end. Says whether it fits `forecast` at all. */
bool zf_forecast_add(zf_cluster *forecast, const zf_run_option *job, double now_seconds);

/* A job takes the option for which this is least. With NULL prices, it is the time to its end. */
double zf_slurm_cost_seconds(const zf_shadow_prices *prices, const zf_run_option *option,
                             double wait_seconds);

#endif

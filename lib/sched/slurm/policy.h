/* What `submit` decides for a job: its option, its time limit and its place in the queue. Slurm
 * decides the rest. The simulator's model of Slurm makes the same calls. */
#ifndef ZF_SCHED_SLURM_POLICY_H
#define ZF_SCHED_SLURM_POLICY_H

#include "sched/shadow_prices.h"

enum { ZF_REMEMBERED_JOBS = 512 };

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

/* Raises each type's price by the number of jobs that wait for it. */
void zf_prices_add_queue(zf_shadow_prices *prices, const zf_cluster *cluster,
                         const double *waiting);

/* The time limit for a run of this modelled length, in whole minutes. */
double zf_slurm_limit_seconds(double run_seconds);

/* How long a job yields to later ones, where waiting earns priority for `max_age_seconds`. */
double zf_slurm_yield_seconds(const zf_arrival *job, double max_age_seconds);

/* A copy of a cluster's nodes to make a forecast on. It shares their names; the caller frees it. */
zf_cluster_node *zf_copy_nodes(const zf_cluster *cluster);

/* When GPUs come free for a newcomer, behind the pending jobs that are ahead of it. The first few
 * for each type are placed. The work of the rest is spread evenly over the type's GPUs. */
typedef struct {
    zf_cluster *cluster; /* whose GPUs it marks as busy */
    double now_seconds;
    int64_t gpus[ZF_SET_SIZE], placed[ZF_SET_SIZE];
    double delay_seconds[ZF_SET_SIZE]; /* of each type, from the work that is spread */
} zf_slurm_forecast;

zf_slurm_forecast zf_slurm_forecast_start(zf_cluster *cluster, double now_seconds);

/* Jobs come in order of priority. Says whether the cluster has such GPUs as the job needs. */
bool zf_slurm_forecast_add(zf_slurm_forecast *forecast, const zf_run_option *job);

/* Adds work for a set of types without placing it. */
bool zf_slurm_forecast_spread(zf_slurm_forecast *forecast, zf_set types, double gpu_seconds);

/* Puts the work that was spread on the cluster too. */
void zf_slurm_forecast_finish(const zf_slurm_forecast *forecast);

/* A job takes the option for which this is least. With NULL prices, it is the time to its end. */
double zf_slurm_cost_seconds(const zf_shadow_prices *prices, const zf_run_option *option,
                             double wait_seconds);

#endif

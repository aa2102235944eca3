/* Jobs that wait for a cluster's GPUs, and the policy that starts them. A queue learns of a job
 * when it arrives, and of run times only as estimates, so no policy can see the future. */
#ifndef ZF_SCHED_QUEUE_H
#define ZF_SCHED_QUEUE_H

#include "sched/queued_job.h"

typedef struct zf_policy zf_policy;
typedef struct zf_queue zf_queue;

/* "frenzy", "opportunistic", or "zf", which is `submit --history` on Slurm. NULL for any other. */
const zf_policy *zf_policy_named(const char *name);

/* The queue takes and releases the GPUs of `cluster`. That and every job must outlive it. */
zf_queue *zf_queue_open(zf_cluster *cluster, const zf_policy *policy);
void zf_queue_close(zf_queue *queue);

/* Jobs come in order of arrival. */
void zf_queue_add(zf_queue *queue, zf_queued_job *job);
void zf_queue_finish(zf_queue *queue, const zf_queued_job *job);

/* Starts every job that should start now, and gives their number and a list that holds until the
 * next call. Call it after each arrival or end. While a job waits, some job is running. */
int64_t zf_queue_decide(zf_queue *queue, double now_seconds, zf_queued_job *const **started);

#endif

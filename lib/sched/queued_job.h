/* A job as a simulated queue sees it. */
#ifndef ZF_SCHED_QUEUED_JOB_H
#define ZF_SCHED_QUEUED_JOB_H

#include "plan/placement.h"

typedef struct {
    double arrival_seconds;
    const zf_run_option *options; /* the owner's request first; each fits the idle cluster */
    int64_t option_count;

    /* The queue has filled these once it starts the job. The allocations are the caller's to free.
     */
    int64_t option;
    zf_allocation *allocations;
} zf_queued_job;

#endif

/* Divides a machine's free GPUs between its elastic jobs and the other jobs that could start. */
#ifndef ZF_SCHED_LOCAL_RESIZE_H
#define ZF_SCHED_LOCAL_RESIZE_H

#include "sched/local/calendar.h"

typedef struct {
    int64_t job;
    bool is_elastic;
    double costs[ZF_MOST_CLAIMS]; /* INFINITY for a claim that it may not have */
} zf_entrant;

/* Elastic waiters after the first few wait for a later contest. */
enum { ZF_MOST_WAITING_ENTRANTS = 16 };

typedef struct {
    zf_local_job *const *jobs;
    zf_period taken; /* by holders that cannot be moved */
    int64_t host_bytes;
    double now_seconds;
    zf_entrant *entrants;
    int64_t count, capacity, waiting;
    bool has_elastic, has_untimed;
} zf_contest;

void zf_contest_start(zf_contest *contest, zf_local_job *const *jobs, zf_period taken,
                      int64_t host_bytes, double now_seconds);

/* Jobs enter in order. One that is not to be moved later brings the cost of each claim. */
void zf_contest_enter(zf_contest *contest, int64_t job, const double *costs);

/* Ends the contest, and replaces the entrants' grants if any is elastic. It fails where the machine
 * has too many kinds of GPU to search, or its users see different ones. */
bool zf_contest_settle(zf_contest *contest, zf_grant *grants);

#endif

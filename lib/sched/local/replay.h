/* One machine in simulated time: what its jobs' processes would do with each decision. It serves
 * `zf-plan simulate`, and the forecast of `zf-plan status`. */
#ifndef ZF_SCHED_LOCAL_REPLAY_H
#define ZF_SCHED_LOCAL_REPLAY_H

#include "sched/local/decide.h"

typedef struct {
    double start_seconds, end_seconds; /* the end may be INFINITY */
    zf_grant grant;
} zf_stint;

typedef struct {
    zf_local_job job;                    /* all that the scheduler sees */
    double true_seconds[ZF_MOST_CLAIMS]; /* of the whole job; INFINITY if it never ends */

    zf_stint *stints; /* one for each start; the caller frees them */
    int64_t stint_count, stint_capacity;
} zf_replayed_job;

/* Starts as {.state.host_bytes = ...}. */
typedef struct {
    zf_local_state state;
    zf_grant *grants;
    int64_t capacity, grant_capacity;
    double next_seconds; /* after a step: when to take the next if nothing arrives, or INFINITY */
} zf_replay;

/* Takes in a waiter or a holder, which must outlive the replay. */
void zf_replay_add(zf_replay *replay, zf_replayed_job *job);

/* Ends, stops and starts every job that should by this time. */
void zf_replay_step(zf_replay *replay, double now_seconds);

void zf_replay_close(zf_replay *replay);

#endif

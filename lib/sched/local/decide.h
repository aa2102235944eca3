/* The scheduler of one machine. It keeps nothing between calls, so every process that shares a
 * ledger comes to the same decision, and so does the simulator. zf-plan-simulate(1) describes the
 * policy. */
#ifndef ZF_SCHED_LOCAL_DECIDE_H
#define ZF_SCHED_LOCAL_DECIDE_H

#include "sched/local/claims.h"

typedef struct {
    int64_t host_bytes;
    zf_local_job **jobs; /* holders and waiters, in order of `due_seconds` */
    int64_t count;
} zf_local_state;

/* Fills `grants` with what each job should hold now. */
void zf_decide(const zf_local_state *state, double now_seconds, zf_grant *grants);

/* Whether a holder is to give up what it has. Only an elastic one ever is. */
static inline bool zf_should_stop(const zf_local_job *holder, zf_grant grant) {
    return grant.slots != holder->held.slots;
}

/* Whether a waiter can take its grant yet: an elastic job may still have to leave it. */
bool zf_may_start(const zf_local_state *state, const zf_local_job *waiter, zf_grant grant);

/* Makes a waiter a holder, and a holder a waiter that has `left` of its work to do. */
void zf_start_job(zf_local_job *waiter, zf_grant grant, double now_seconds);
void zf_stop_job(zf_local_job *holder, double left);

#endif

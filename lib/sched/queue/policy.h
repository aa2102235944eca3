/* What a queue asks of a policy. zf-plan-simulate(1) describes each. */
#ifndef ZF_SCHED_QUEUE_POLICY_H
#define ZF_SCHED_QUEUE_POLICY_H

#include "sched/queue/prices.h"
#include "sched/queue/queue.h"

typedef enum {
    ZF_STARTS,
    ZF_WAITS,
    ZF_BLOCKED, /* as is every job behind it that needs the same, for the rest of this decision */
} zf_ruling;

typedef struct {
    int64_t option;
    double cost;
} zf_priced_option;

/* One job's turn in a decision. */
typedef struct {
    zf_cluster *cluster;
    const zf_prices *prices; /* NULL unless the policy has them */
    double now_seconds;
    const zf_queued_job *job;
    int64_t ahead;             /* jobs with the same needs that were left waiting before this one */
    int64_t waiting;           /* the same, whatever their needs */
    const zf_set *roomy_types; /* item n: the types of which some node has n GPUs free, or more */
    zf_priced_option *by_cost; /* room to sort the job's options in */

    /* The answer, for a job that starts. */
    int64_t option;
    zf_placement placement;
} zf_turn;

/* Rules out, without a search, most options that do not fit now. */
static inline bool zf_may_fit(const zf_set *roomy_types, const zf_run_option *option) {
    return option->types &
           roomy_types[option->nodes == 1 ? option->gpus : option->gpus / option->nodes];
}

struct zf_policy {
    const char *name;
    bool has_prices;
    /* Turns go by rising rank, which is fixed on arrival. NULL stands for the order of arrival. */
    double (*rank)(const zf_queued_job *job);
    /* It may book GPUs, and the bookings last until the decision is over. */
    zf_ruling (*judge)(zf_turn *turn);
};

extern const zf_policy zf_priced_policy, zf_frenzy_policy, zf_opportunistic_policy;

#endif

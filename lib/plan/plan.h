/* The best proposal for each type of GPU, ranked by a goal, and why the other types have none. */
#ifndef ZF_PLAN_PLAN_H
#define ZF_PLAN_PLAN_H

#include "plan/choices.h"

typedef enum { ZF_GOAL_FEWEST, ZF_GOAL_FASTEST, ZF_GOAL_CHEAPEST } zf_goal;

typedef struct {
    zf_goal goal;
    double deadline_seconds, budget; /* INFINITY for none; a wait counts against the deadline */
} zf_wishes;

/* A choice, with where, when and at what price it would run. */
typedef struct {
    zf_choice choice;
    double price_per_hour; /* of all that it takes, or NAN */
    double start_seconds;  /* from now; INFINITY if its GPUs are busy for an unknown time */
    json_t *placement;     /* NULL for a card of the catalog */
    bool mixes;            /* some GPUs are faster than `choice.gpu` */
} zf_proposal;

typedef struct {
    char *name;
    zf_proposal best; /* `best.choice.job` is NULL if nothing was proposed */
    char *reason;     /* once settled, NULL for a type that is accepted */
} zf_verdict;

/* Starts as {.wishes = ...}. It points into the chooser and the hardware that it was made from. */
typedef struct {
    zf_wishes wishes;
    zf_verdict *verdicts; /* once settled: the plan, its alternatives, and then the rejected */
    int64_t count, accepted, capacity;
    bool is_settled;
} zf_plan;

bool zf_ranks_before(const zf_wishes *wishes, const zf_proposal *a, const zf_proposal *b);

/* Keeps a proposal if it is the best so far under its name. Takes over its placement. */
void zf_plan_propose(zf_plan *plan, const char *name, zf_proposal proposal);

/* Gives a name the reason to show if nothing is proposed under it. The last one given stands. */
void zf_plan_reject(zf_plan *plan, const char *name, const char *reason);

/* Ranks the verdicts. If none is accepted, the error is ZF_MISSED where only the deadline or the
 * budget stands in the way, and otherwise ZF_NO_FIT: "the job fits no GPU of `among`". */
bool zf_plan_settle(zf_plan *plan, const char *among, zf_error *error);

void zf_plan_free(zf_plan *plan);

bool zf_wishes_need_prices(const zf_wishes *wishes);
bool zf_wishes_need_length(const zf_wishes *wishes);

/* NAN where the price or the run's length is unknown. */
double zf_proposal_cost(const zf_proposal *proposal);

#endif

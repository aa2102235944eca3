/* The best plan for each type of GPU, ranked by a goal, and why the other types have none. */
#ifndef ZF_PLAN_SHORTLIST_H
#define ZF_PLAN_SHORTLIST_H

#include <stdio.h>

#include "plan/planner.h"

typedef enum { ZF_GOAL_FEWEST, ZF_GOAL_FASTEST, ZF_GOAL_CHEAPEST } zf_goal;

typedef struct {
    zf_goal goal;
    double deadline_seconds, budget; /* INFINITY for none; a wait counts against the deadline */
} zf_preferences;

typedef struct {
    char *name;
    zf_plan best; /* `best.job` is NULL if nothing fits */
    char *reason; /* once settled, NULL for a type that is accepted */
} zf_verdict;

/* Starts as {.wishes = ...}. It points into the planner and the hardware that it was made from. */
typedef struct {
    zf_preferences preferences;
    zf_verdict *verdicts; /* once settled: the plan, its alternatives, and then the rejected */
    int64_t count, accepted, capacity;
    bool is_settled;
} zf_shortlist;

bool zf_plan_is_better(const zf_preferences *preferences, const zf_plan *a, const zf_plan *b);

/* Keeps a plan if it is the best so far under its name. Takes over its placement. */
void zf_shortlist_add(zf_shortlist *shortlist, const char *name, zf_plan plan);

/* Gives a name the reason to show if nothing is added under it. The last one given stands. */
void zf_shortlist_reject(zf_shortlist *shortlist, const char *name, const char *reason);

/* Ranks the verdicts. If none is accepted, the error is ZF_MISSED where only the deadline or the
 * budget stands in the way, and otherwise ZF_NO_FIT: "the job fits no GPU of `among`". */
bool zf_shortlist_settle(zf_shortlist *shortlist, const char *among, zf_error *error);

void zf_shortlist_free(zf_shortlist *shortlist);

bool zf_needs_prices(const zf_preferences *preferences);
bool zf_needs_length(const zf_preferences *preferences);

/* NAN where the price or the run's length is unknown. */
double zf_plan_cost(const zf_plan *plan);

/* A settled shortlist as the zf.plan/1 document, and as a table. */
json_t *zf_shortlist_describe(const zf_shortlist *shortlist);
void zf_shortlist_print(FILE *destination, const zf_shortlist *shortlist);

/* A line for each reason, after the names that it rejects. */
void zf_shortlist_print_rejections(FILE *stream, const zf_shortlist *shortlist, const char *margin);

/* A zf.plan/1 document of one plan, with no placement and no price. */
json_t *zf_plan_document(const zf_plan *plan);

#endif

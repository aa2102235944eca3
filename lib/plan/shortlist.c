#include "plan/shortlist.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "base/units.h"
#include "predict/candidates.h"

bool zf_needs_prices(const zf_preferences *preferences) {
    return preferences->goal == ZF_GOAL_CHEAPEST || isfinite(preferences->budget);
}

bool zf_needs_length(const zf_preferences *preferences) {
    return isfinite(preferences->deadline_seconds) || isfinite(preferences->budget);
}

double zf_plan_cost(const zf_plan *plan) {
    return plan->price_per_hour * plan->speed.total_seconds / 3600;
}

/* What plans are compared by. Less is better, and NAN is worst. */
typedef enum {
    NO_MORE,
    TIGHT,
    WAIT_UNKNOWN,
    START,
    END,
    STEP,
    GEMMS, /* where the host sets the pace, steps tie, and the faster card has more to spare */
    STEP_COST,
    GPUS,
    NODES,
    LAST_RESORT,
    ADAPTED,
    SIZE
} criterion;

static const criterion ORDER_OF_GOAL[][11] = {
    [ZF_GOAL_FEWEST] = {TIGHT, START, GPUS, NODES, LAST_RESORT, ADAPTED, SIZE, STEP, STEP_COST,
                        GEMMS},
    [ZF_GOAL_FASTEST] = {TIGHT, END, STEP, GPUS, NODES, STEP_COST, GEMMS, SIZE},
    [ZF_GOAL_CHEAPEST] = {TIGHT, WAIT_UNKNOWN, STEP_COST, END, STEP, GPUS, NODES, GEMMS, SIZE},
};

static double measure(const zf_plan *plan, criterion by) {
    const double values[] = {
        [TIGHT] = plan->is_tight,
        [WAIT_UNKNOWN] = isinf(plan->start_seconds) != 0,
        [START] = plan->start_seconds,
        [END] = plan->start_seconds + zf_plan_seconds(plan),
        [STEP] = plan->speed.step_seconds,
        [GEMMS] = plan->speed.parts[ZF_TIME_GEMMS],
        [STEP_COST] = plan->price_per_hour * plan->speed.step_seconds,
        [GPUS] = (double)plan->gpus,
        [NODES] = (double)plan->nodes,
        [LAST_RESORT] = zf_is_last_resort(plan->job, &plan->candidate.strategy),
        [ADAPTED] = plan->is_adapted,
        [SIZE] = plan->gpu ? (double)plan->gpu->nominal_gb : 0,
    };
    return values[by];
}

/* Numbers that differ only by rounding are equal. */
static int compare_numbers(double a, double b) {
    if (isnan(a) || isnan(b))
        return (isnan(a) != 0) - (isnan(b) != 0);
    return (a > b * (1 + 1e-9)) - (b > a * (1 + 1e-9));
}

/* How many times a limit is used, if more than once; INFINITY for an amount that is unknown. */
static double times_over(double amount, double limit) {
    if (isinf(limit) || amount <= limit)
        return 0;
    return isnan(amount) ? INFINITY : amount / limit;
}

static double lateness(const zf_preferences *preferences, const zf_plan *plan) {
    return times_over(plan->start_seconds + plan->speed.total_seconds,
                      preferences->deadline_seconds);
}

static double overspend(const zf_preferences *preferences, const zf_plan *plan) {
    return times_over(zf_plan_cost(plan), preferences->budget);
}

static double overrun(const zf_preferences *preferences, const zf_plan *plan) {
    return fmax(lateness(preferences, plan), overspend(preferences, plan));
}

bool zf_plan_is_better(const zf_preferences *preferences, const zf_plan *a, const zf_plan *b) {
    if (!a->job || !b->job)
        return a->job != NULL;
    int order = compare_numbers(overrun(preferences, a), overrun(preferences, b));
    for (const criterion *next = ORDER_OF_GOAL[preferences->goal]; order == 0 && *next; next++)
        order = compare_numbers(measure(a, *next), measure(b, *next));
    return order < 0;
}

static zf_verdict *verdict_on(zf_shortlist *shortlist, const char *name) {
    for (int64_t i = 0; i < shortlist->count; i++)
        if (strcmp(shortlist->verdicts[i].name, name) == 0)
            return &shortlist->verdicts[i];
    shortlist->verdicts = zf_grow(shortlist->verdicts, &shortlist->capacity, shortlist->count + 1,
                                  sizeof *shortlist->verdicts);
    shortlist->verdicts[shortlist->count] = (zf_verdict){.name = zf_copy_text(name)};
    return &shortlist->verdicts[shortlist->count++];
}

void zf_shortlist_reject(zf_shortlist *shortlist, const char *name, const char *reason) {
    zf_verdict *verdict = verdict_on(shortlist, name);
    free(verdict->reason);
    verdict->reason = zf_copy_text(reason);
}

void zf_shortlist_add(zf_shortlist *shortlist, const char *name, zf_plan plan) {
    zf_verdict *verdict = verdict_on(shortlist, name);
    json_t *dropped = plan.placement;
    if (isnan(plan.price_per_hour) && zf_needs_prices(&shortlist->preferences)) {
        zf_shortlist_reject(shortlist, name, "has no price");
    } else if (zf_plan_is_better(&shortlist->preferences, &plan, &verdict->best)) {
        dropped = verdict->best.placement;
        verdict->best = plan;
    }
    json_decref(dropped);
}

static char *show_overrun(const zf_preferences *preferences, const zf_plan *plan) {
    double seconds = plan->start_seconds + plan->speed.total_seconds;
    if (isnan(plan->speed.step_seconds))
        return zf_copy_text("has no known speed; give its rates with --machine or --catalog");
    bool is_late = lateness(preferences, plan) > 0, is_dear = overspend(preferences, plan) > 0;
    if (is_late && isinf(seconds))
        return zf_copy_text("is busy for an unknown time, so it may miss the deadline");
    double cost = zf_plan_cost(plan);
    char late[128] = "", dear[128] = "";
    if (is_late)
        snprintf(late, sizeof late, "ends in %s, past the deadline of %s",
                 zf_show_seconds(seconds).text,
                 zf_show_seconds(preferences->deadline_seconds).text);
    if (is_dear)
        snprintf(dear, sizeof dear,
                 cost < 1 ? "costs %.3g, over the budget of %.10g"
                          : "costs %.2f, over the budget of %.10g",
                 cost, preferences->budget);
    return zf_format("%s%s%s", late, is_late && is_dear ? ", and " : "", dear);
}

static void sort_verdicts(zf_shortlist *shortlist) {
    for (int64_t i = 1; i < shortlist->count; i++) {
        zf_verdict next = shortlist->verdicts[i];
        int64_t at = i;
        for (; at > 0 && zf_plan_is_better(&shortlist->preferences, &next.best,
                                           &shortlist->verdicts[at - 1].best);
             at--)
            shortlist->verdicts[at] = shortlist->verdicts[at - 1];
        shortlist->verdicts[at] = next;
    }
}

bool zf_shortlist_settle(zf_shortlist *shortlist, const char *among, zf_error *error) {
    sort_verdicts(shortlist);
    shortlist->is_settled = true;
    for (int64_t i = 0; i < shortlist->count && shortlist->verdicts[i].best.job; i++) {
        zf_verdict *verdict = &shortlist->verdicts[i];
        free(verdict->reason);
        bool is_within = overrun(&shortlist->preferences, &verdict->best) == 0;
        verdict->reason = is_within ? NULL : show_overrun(&shortlist->preferences, &verdict->best);
        shortlist->accepted += is_within;
    }
    if (shortlist->accepted > 0)
        return true;
    if (shortlist->count == 0 || !shortlist->verdicts[0].best.job)
        return zf_fail(error, ZF_NO_FIT, "no plan: the job fits no GPU of %s", among);
    return zf_fail(error, ZF_MISSED, "no plan: the nearest, on %s, %s", shortlist->verdicts[0].name,
                   shortlist->verdicts[0].reason);
}

void zf_shortlist_free(zf_shortlist *shortlist) {
    for (int64_t i = 0; i < shortlist->count; i++) {
        free(shortlist->verdicts[i].name);
        free(shortlist->verdicts[i].reason);
        json_decref(shortlist->verdicts[i].best.placement);
    }
    free(shortlist->verdicts);
    *shortlist = (zf_shortlist){0};
}

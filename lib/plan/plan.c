#include "plan/plan.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "base/units.h"
#include "predict/placements.h"

bool zf_wishes_need_prices(const zf_wishes *wishes) {
    return wishes->goal == ZF_GOAL_CHEAPEST || isfinite(wishes->budget);
}

bool zf_wishes_need_length(const zf_wishes *wishes) {
    return isfinite(wishes->deadline_seconds) || isfinite(wishes->budget);
}

double zf_proposal_cost(const zf_proposal *proposal) {
    return proposal->price_per_hour * proposal->choice.speed.total_seconds / 3600;
}

/* A criterion gives a number, of which less is better. NAN is worst. */
typedef double criterion(const zf_proposal *);

static double tightness(const zf_proposal *proposal) {
    return proposal->choice.is_tight;
}

static double unknown_wait(const zf_proposal *proposal) {
    return isinf(proposal->start_seconds) != 0;
}

static double start(const zf_proposal *proposal) {
    return proposal->start_seconds;
}

static double end(const zf_proposal *proposal) {
    return proposal->start_seconds + zf_choice_seconds(&proposal->choice);
}

static double step(const zf_proposal *proposal) {
    return proposal->choice.speed.step_seconds;
}

/* Where the host sets the pace, steps tie, and the faster card has more to spare. */
static double products(const zf_proposal *proposal) {
    return proposal->choice.speed.parts[ZF_TIME_PRODUCTS];
}

static double step_cost(const zf_proposal *proposal) {
    return proposal->price_per_hour * step(proposal);
}

static double gpus(const zf_proposal *proposal) {
    return (double)proposal->choice.gpus;
}

static double nodes(const zf_proposal *proposal) {
    return (double)proposal->choice.nodes;
}

static double last_resort(const zf_proposal *proposal) {
    return zf_is_last_resort(proposal->choice.job, &proposal->choice.footprint.strategy);
}

static double change_of_precision(const zf_proposal *proposal) {
    return proposal->choice.is_adapted;
}

static double size(const zf_proposal *proposal) {
    return proposal->choice.gpu ? (double)proposal->choice.gpu->nominal_gb : 0;
}

static criterion *const ORDER_OF_GOAL[][11] = {
    [ZF_GOAL_FEWEST] = {tightness, start, gpus, nodes, last_resort, change_of_precision, size, step,
                        step_cost, products},
    [ZF_GOAL_FASTEST] = {tightness, end, step, gpus, nodes, step_cost, products, size},
    [ZF_GOAL_CHEAPEST] = {tightness, unknown_wait, step_cost, end, step, gpus, nodes, products,
                          size},
};

/* Numbers that differ only by rounding are equal. */
static int compare_numbers(double a, double b) {
    if (isnan(a) || isnan(b))
        return (isnan(a) != 0) - (isnan(b) != 0);
    return (a > b * (1 + 1e-9)) - (b > a * (1 + 1e-9));
}

/* How many times a limit is used, if more than once; INFINITY for an amount that is unknown. */
static double share_over(double amount, double limit) {
    if (isinf(limit) || amount <= limit)
        return 0;
    return isnan(amount) ? INFINITY : amount / limit;
}

static double lateness(const zf_wishes *wishes, const zf_proposal *proposal) {
    return share_over(proposal->start_seconds + proposal->choice.speed.total_seconds,
                      wishes->deadline_seconds);
}

static double overspend(const zf_wishes *wishes, const zf_proposal *proposal) {
    return share_over(zf_proposal_cost(proposal), wishes->budget);
}

static double overrun(const zf_wishes *wishes, const zf_proposal *proposal) {
    return fmax(lateness(wishes, proposal), overspend(wishes, proposal));
}

bool zf_ranks_before(const zf_wishes *wishes, const zf_proposal *a, const zf_proposal *b) {
    if (!a->choice.job || !b->choice.job)
        return a->choice.job != NULL;
    int order = compare_numbers(overrun(wishes, a), overrun(wishes, b));
    for (criterion *const *next = ORDER_OF_GOAL[wishes->goal]; order == 0 && *next; next++)
        order = compare_numbers((*next)(a), (*next)(b));
    return order < 0;
}

static zf_verdict *verdict_on(zf_plan *plan, const char *name) {
    for (int64_t i = 0; i < plan->count; i++)
        if (strcmp(plan->verdicts[i].name, name) == 0)
            return &plan->verdicts[i];
    plan->verdicts =
        zf_grow(plan->verdicts, &plan->capacity, plan->count + 1, sizeof *plan->verdicts);
    plan->verdicts[plan->count] = (zf_verdict){.name = zf_copy_text(name)};
    return &plan->verdicts[plan->count++];
}

void zf_plan_reject(zf_plan *plan, const char *name, const char *reason) {
    zf_verdict *verdict = verdict_on(plan, name);
    free(verdict->reason);
    verdict->reason = zf_copy_text(reason);
}

void zf_plan_propose(zf_plan *plan, const char *name, zf_proposal proposal) {
    zf_verdict *verdict = verdict_on(plan, name);
    json_t *dropped = proposal.placement;
    if (isnan(proposal.price_per_hour) && zf_wishes_need_prices(&plan->wishes)) {
        zf_plan_reject(plan, name, "has no price");
    } else if (zf_ranks_before(&plan->wishes, &proposal, &verdict->best)) {
        dropped = verdict->best.placement;
        verdict->best = proposal;
    }
    json_decref(dropped);
}

static char *show_overrun(const zf_wishes *wishes, const zf_proposal *proposal) {
    double seconds = proposal->start_seconds + proposal->choice.speed.total_seconds;
    if (isnan(proposal->choice.speed.step_seconds))
        return zf_copy_text("has no known speed; give its rates with --machine or --catalog");
    bool is_late = lateness(wishes, proposal) > 0, is_dear = overspend(wishes, proposal) > 0;
    if (is_late && isinf(seconds))
        return zf_copy_text("is busy for an unknown time, so it may miss the deadline");
    double cost = zf_proposal_cost(proposal);
    char late[128] = "", dear[128] = "";
    if (is_late)
        snprintf(late, sizeof late, "ends in %s, past the deadline of %s",
                 zf_show_seconds(seconds).text, zf_show_seconds(wishes->deadline_seconds).text);
    if (is_dear)
        snprintf(dear, sizeof dear,
                 cost < 1 ? "costs %.3g, over the budget of %.10g"
                          : "costs %.2f, over the budget of %.10g",
                 cost, wishes->budget);
    return zf_format("%s%s%s", late, is_late && is_dear ? ", and " : "", dear);
}

static void sort_verdicts(zf_plan *plan) {
    for (int64_t i = 1; i < plan->count; i++) {
        zf_verdict next = plan->verdicts[i];
        int64_t at = i;
        for (; at > 0 && zf_ranks_before(&plan->wishes, &next.best, &plan->verdicts[at - 1].best);
             at--)
            plan->verdicts[at] = plan->verdicts[at - 1];
        plan->verdicts[at] = next;
    }
}

bool zf_plan_settle(zf_plan *plan, const char *among, zf_error *error) {
    sort_verdicts(plan);
    plan->is_settled = true;
    for (int64_t i = 0; i < plan->count && plan->verdicts[i].best.choice.job; i++) {
        zf_verdict *verdict = &plan->verdicts[i];
        free(verdict->reason);
        bool is_within = overrun(&plan->wishes, &verdict->best) == 0;
        verdict->reason = is_within ? NULL : show_overrun(&plan->wishes, &verdict->best);
        plan->accepted += is_within;
    }
    if (plan->accepted > 0)
        return true;
    if (plan->count == 0 || !plan->verdicts[0].best.choice.job)
        return zf_fail(error, ZF_NO_FIT, "no plan: the job fits no GPU of %s", among);
    return zf_fail(error, ZF_MISSED, "no plan: the nearest, on %s, %s", plan->verdicts[0].name,
                   plan->verdicts[0].reason);
}

void zf_plan_free(zf_plan *plan) {
    for (int64_t i = 0; i < plan->count; i++) {
        free(plan->verdicts[i].name);
        free(plan->verdicts[i].reason);
        json_decref(plan->verdicts[i].best.placement);
    }
    free(plan->verdicts);
    *plan = (zf_plan){0};
}

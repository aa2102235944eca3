#include "plan/report.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/integers.h"
#include "base/json.h"
#include "base/units.h"
#include "predict/table.h"

/* More digits in a table would make a modelled figure look measured. A document has enough for its
 * figures to agree with one another. */
enum { DOCUMENT_DIGITS = 6, TABLE_DIGITS = 2 };

enum { MOST_NAMES = 4 }; /* before a reason that many share */

static double round_to(double value, int digits) {
    char text[32];
    snprintf(text, sizeof text, "%.*g", digits, value);
    return strtod(text, NULL);
}

static json_t *describe_estimate(double value) {
    return zf_json_number(round_to(value, DOCUMENT_DIGITS));
}

static json_t *describe_step(const zf_speed *speed) {
    json_t *parts = json_object();
    for (zf_time_use use = 0; use < ZF_TIME_COUNT; use++)
        if (speed->parts[use] > 0)
            json_object_set_new(parts, zf_time_use_name(use), describe_estimate(speed->parts[use]));
    return json_pack("{s:o, s:o}", "total_seconds", describe_estimate(speed->step_seconds), "parts",
                     parts);
}

static json_t *describe_proposal(const zf_proposal *proposal) {
    const zf_choice *choice = &proposal->choice;
    const zf_speed *speed = &choice->speed;
    json_t *described = json_pack("{s:s}", "gpu", choice->gpu ? choice->gpu->name : "cpu");
    json_object_update_new(described, zf_footprint_describe(choice->job, &choice->footprint));
    json_object_set_new(described, "strategy", zf_choice_strategy(choice));
    json_object_update_new(described, json_pack("{s:I, s:b, s:s, s:b}", "nodes",
                                                (json_int_t)choice->nodes, "mixed", proposal->mixes,
                                                "precision", zf_dtype_name(choice->job->precision),
                                                "tight", choice->is_tight));
    json_object_update_new(
        described, json_pack("{s:b, s:o, s:o, s:o}", "modelled", !isnan(speed->step_seconds),
                             "step", describe_step(speed), "tokens_per_second",
                             describe_estimate(speed->tokens_per_second), "total_seconds",
                             describe_estimate(speed->total_seconds)));
    json_object_update_new(
        described,
        json_pack("{s:o, s:o, s:o, s:o}", "price_per_hour",
                  zf_json_number(proposal->price_per_hour), "cost",
                  describe_estimate(zf_proposal_cost(proposal)), "start_seconds",
                  zf_json_number(round(proposal->start_seconds)), "placement",
                  proposal->placement ? json_incref(proposal->placement) : json_array()));
    return described;
}

static json_t *make_document(const zf_proposal *best, json_t *alternatives, json_t *rejected) {
    json_t *document = zf_document_new("plan");
    json_object_set(document, "job", best->choice.job->stated);
    json_object_set_new(document, "plan", describe_proposal(best));
    json_object_set_new(document, "alternatives", alternatives);
    json_object_set_new(document, "rejected", rejected);
    return document;
}

json_t *zf_choice_document(const zf_choice *choice) {
    return make_document(&(zf_proposal){*choice, .price_per_hour = NAN}, json_array(),
                         json_array());
}

json_t *zf_plan_describe(const zf_plan *plan) {
    json_t *alternatives = json_array(), *rejected = json_array();
    for (int64_t i = 1; i < plan->accepted; i++)
        json_array_append_new(alternatives, describe_proposal(&plan->verdicts[i].best));
    for (int64_t i = plan->accepted; i < plan->count; i++)
        json_array_append_new(rejected, json_pack("{s:s, s:s}", "gpu", plan->verdicts[i].name,
                                                  "reason", plan->verdicts[i].reason));
    return make_document(&plan->verdicts[0].best, alternatives, rejected);
}

static void print_estimate(FILE *stream, double value, const char *unit) {
    char text[32] = "-";
    if (isfinite(value))
        snprintf(text, sizeof text, "~%.10g%s", round_to(value, TABLE_DIGITS), unit);
    fprintf(stream, ZF_COLUMN "%9s", text);
}

static void print_duration(FILE *stream, double seconds) {
    if (seconds >= 3600)
        print_estimate(stream, seconds / 3600, " h");
    else if (seconds >= 60)
        print_estimate(stream, seconds / 60, " min");
    else
        print_estimate(stream, seconds, " s");
}

static void print_remarks(FILE *stream, const zf_proposal *proposal) {
    const zf_choice *choice = &proposal->choice;
    fputs(ZF_REMARK, stream);
    if (choice->is_adapted)
        fprintf(stream, "  in %s", zf_dtype_name(choice->job->precision));
    if (choice->nodes > 1)
        fprintf(stream, "  on %d nodes", (int)choice->nodes);
    for (int64_t i = 0; i < choice->batch_count; i++)
        fprintf(stream, "%s%d", i == 0 ? ", shares " : ":", choice->batches[i]);
    if (isinf(proposal->start_seconds))
        fputs("  busy", stream);
    else if (proposal->start_seconds > 0)
        fprintf(stream, "  after a wait of %s", zf_show_seconds(proposal->start_seconds).text);
    fputs(choice->is_tight ? "  tight\n" : "\n", stream);
}

static void print_proposal(FILE *stream, const zf_proposal *proposal, bool has_prices) {
    const zf_choice *choice = &proposal->choice;
    zf_footprint_print_row(stream, choice->job, &choice->footprint);
    print_estimate(stream, choice->speed.tokens_per_second, "");
    print_duration(stream, choice->speed.total_seconds);
    if (has_prices && isnan(proposal->price_per_hour))
        fprintf(stream, ZF_COLUMN "%9s", "-");
    else if (has_prices)
        fprintf(stream, ZF_COLUMN "%9.2f", proposal->price_per_hour);
    if (has_prices)
        print_estimate(stream, zf_proposal_cost(proposal), "");
    print_remarks(stream, proposal);
}

/* ", on a1 [0,1] and a2 [0,1]" */
static void print_placement(FILE *stream, const json_t *placement) {
    for (size_t i = 0; i < json_array_size(placement); i++) {
        const json_t *share = json_array_get(placement, i);
        fprintf(stream, "%s %s ", i == 0 ? ", on" : " and",
                json_string_value(json_object_get(share, "node")));
        json_dumpf(json_object_get(share, "gpus"), stream, JSON_COMPACT);
    }
}

void zf_plan_print(FILE *destination, const zf_plan *plan) {
    zf_page page;
    FILE *stream = zf_page_open(&page, destination);
    const zf_proposal *best = &plan->verdicts[0].best;
    int width = (int)strlen("gpu");
    bool has_prices = false;
    for (int64_t i = 0; i < plan->accepted; i++) {
        width = (int)zf_max(width, (int64_t)strlen(plan->verdicts[i].name));
        has_prices |= !isnan(plan->verdicts[i].best.price_per_hour);
    }
    zf_job_print_title(stream, best->choice.job);
    fprintf(stream, "  %-*s" ZF_COLUMN, width, "gpu");
    zf_footprint_print_heading(stream, best->choice.job);
    if (has_prices)
        fprintf(stream,
                ZF_MINOR_COLUMN "%9s" ZF_COLUMN "%9s" ZF_MINOR_COLUMN "%9s" ZF_COLUMN "%9s\n",
                "tokens/s", "time", "price/h", "cost");
    else
        fprintf(stream, ZF_COLUMN "%9s" ZF_COLUMN "%9s\n", "tokens/s", "time");
    for (int64_t i = 0; i < plan->accepted; i++) {
        fprintf(stream, "%c %-*s" ZF_COLUMN, i == 0 ? '*' : ' ', width, plan->verdicts[i].name);
        print_proposal(stream, &plan->verdicts[i].best, has_prices);
    }
    fputs("\n* the plan", stream);
    print_placement(stream, best->placement);
    fputs(isnan(best->choice.speed.step_seconds) ? "\n" : "   ~ modelled, not measured\n", stream);
    bool has_legend = false;
    for (int64_t i = 0; i < plan->accepted; i++)
        zf_print_offload_legend(stream, &plan->verdicts[i].best.choice.footprint.strategy,
                                &has_legend);
    if (plan->accepted < plan->count)
        fputs("\nRejected:\n", stream);
    zf_plan_print_rejections(stream, plan, "  ");
    zf_page_close(&page);
}

static bool share_reason(const zf_verdict *a, const zf_verdict *b) {
    return strcmp(a->reason, b->reason) == 0;
}

void zf_plan_print_rejections(FILE *stream, const zf_plan *plan, const char *margin) {
    for (int64_t i = plan->accepted; i < plan->count; i++) {
        const zf_verdict *verdict = &plan->verdicts[i];
        int64_t first = plan->accepted;
        while (!share_reason(&plan->verdicts[first], verdict))
            first++;
        if (first < i)
            continue;
        fprintf(stream, "%s%s", margin, verdict->name);
        int names = 1;
        for (int64_t other = i + 1; other < plan->count; other++)
            if (share_reason(&plan->verdicts[other], verdict) && ++names <= MOST_NAMES)
                fprintf(stream, ", %s", plan->verdicts[other].name);
        if (names > MOST_NAMES)
            fprintf(stream, " and %d more", names - MOST_NAMES);
        fprintf(stream, ": %s\n", verdict->reason);
    }
}

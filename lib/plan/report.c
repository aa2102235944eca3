#include "plan/report.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/integers.h"
#include "base/json.h"
#include "base/units.h"
#include "predict/report.h"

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

static json_t *describe_plan(const zf_plan *plan) {
    const zf_speed *speed = &plan->speed;
    json_t *described = json_pack("{s:s}", "gpu", plan->gpu ? plan->gpu->name : "cpu");
    json_object_update_new(described, zf_candidate_describe(plan->job, &plan->candidate));
    json_object_set_new(described, "strategy", zf_plan_strategy(plan));
    json_object_update_new(described,
                           json_pack("{s:I, s:b, s:s, s:b}", "nodes", (json_int_t)plan->nodes,
                                     "mixed", plan->mixes, "precision",
                                     zf_dtype_name(plan->job->precision), "tight", plan->is_tight));
    json_object_update_new(
        described, json_pack("{s:b, s:o, s:o, s:o}", "modelled", !isnan(speed->step_seconds),
                             "step", describe_step(speed), "tokens_per_second",
                             describe_estimate(speed->tokens_per_second), "total_seconds",
                             describe_estimate(speed->total_seconds)));
    json_object_update_new(
        described,
        json_pack("{s:o, s:o, s:o, s:o}", "price_per_hour", zf_json_number(plan->price_per_hour),
                  "cost", describe_estimate(zf_plan_cost(plan)), "start_seconds",
                  zf_json_number(round(plan->start_seconds)), "placement",
                  plan->placement ? json_incref(plan->placement) : json_array()));
    return described;
}

static json_t *make_document(const zf_plan *best, json_t *alternatives, json_t *rejected) {
    json_t *document = zf_document_new("plan");
    json_object_set(document, "job", best->job->stated);
    json_object_set_new(document, "plan", describe_plan(best));
    json_object_set_new(document, "alternatives", alternatives);
    json_object_set_new(document, "rejected", rejected);
    return document;
}

json_t *zf_plan_document(const zf_plan *plan) {
    return make_document(plan, json_array(), json_array());
}

json_t *zf_shortlist_describe(const zf_shortlist *shortlist) {
    json_t *alternatives = json_array(), *rejected = json_array();
    for (int64_t i = 1; i < shortlist->accepted; i++)
        json_array_append_new(alternatives, describe_plan(&shortlist->verdicts[i].best));
    for (int64_t i = shortlist->accepted; i < shortlist->count; i++)
        json_array_append_new(rejected, json_pack("{s:s, s:s}", "gpu", shortlist->verdicts[i].name,
                                                  "reason", shortlist->verdicts[i].reason));
    return make_document(&shortlist->verdicts[0].best, alternatives, rejected);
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

static void print_remarks(FILE *stream, const zf_plan *plan) {
    fputs(ZF_REMARK, stream);
    if (plan->is_adapted)
        fprintf(stream, "  in %s", zf_dtype_name(plan->job->precision));
    if (plan->nodes > 1)
        fprintf(stream, "  on %d nodes", (int)plan->nodes);
    for (int64_t i = 0; i < plan->batch_count; i++)
        fprintf(stream, "%s%d", i == 0 ? ", shares " : ":", plan->batches[i]);
    if (isinf(plan->start_seconds))
        fputs("  busy", stream);
    else if (plan->start_seconds > 0)
        fprintf(stream, "  after a wait of %s", zf_show_seconds(plan->start_seconds).text);
    fputs(plan->is_tight ? "  tight\n" : "\n", stream);
}

static void print_plan(FILE *stream, const zf_plan *plan, bool has_prices) {
    zf_candidate_print_row(stream, plan->job, &plan->candidate);
    print_estimate(stream, plan->speed.tokens_per_second, "");
    print_duration(stream, plan->speed.total_seconds);
    if (has_prices && isnan(plan->price_per_hour))
        fprintf(stream, ZF_COLUMN "%9s", "-");
    else if (has_prices)
        fprintf(stream, ZF_COLUMN "%9.2f", plan->price_per_hour);
    if (has_prices)
        print_estimate(stream, zf_plan_cost(plan), "");
    print_remarks(stream, plan);
}

/* ", on a1 [0,1] and a2 [0,1]" */
static void print_placement(FILE *stream, const json_t *placement) {
    for (size_t i = 0; i < json_array_size(placement); i++) {
        const json_t *allocation = json_array_get(placement, i);
        fprintf(stream, "%s %s ", i == 0 ? ", on" : " and",
                json_string_value(json_object_get(allocation, "node")));
        json_dumpf(json_object_get(allocation, "gpus"), stream, JSON_COMPACT);
    }
}

void zf_shortlist_print(FILE *destination, const zf_shortlist *shortlist) {
    zf_page page;
    FILE *stream = zf_page_open(&page, destination);
    const zf_plan *best = &shortlist->verdicts[0].best;
    int width = (int)strlen("gpu");
    bool has_prices = false;
    for (int64_t i = 0; i < shortlist->accepted; i++) {
        width = (int)zf_max(width, (int64_t)strlen(shortlist->verdicts[i].name));
        has_prices |= !isnan(shortlist->verdicts[i].best.price_per_hour);
    }
    zf_job_print_title(stream, best->job);
    fprintf(stream, "  %-*s" ZF_COLUMN, width, "gpu");
    zf_candidate_print_heading(stream, best->job);
    if (has_prices)
        fprintf(stream,
                ZF_MINOR_COLUMN "%9s" ZF_COLUMN "%9s" ZF_MINOR_COLUMN "%9s" ZF_COLUMN "%9s\n",
                "tokens/s", "time", "price/h", "cost");
    else
        fprintf(stream, ZF_COLUMN "%9s" ZF_COLUMN "%9s\n", "tokens/s", "time");
    for (int64_t i = 0; i < shortlist->accepted; i++) {
        fprintf(stream, "%c %-*s" ZF_COLUMN, i == 0 ? '*' : ' ', width,
                shortlist->verdicts[i].name);
        print_plan(stream, &shortlist->verdicts[i].best, has_prices);
    }
    fputs("\n* the plan", stream);
    print_placement(stream, best->placement);
    fputs(isnan(best->speed.step_seconds) ? "\n" : "   ~ modelled, not measured\n", stream);
    bool has_legend = false;
    for (int64_t i = 0; i < shortlist->accepted; i++)
        zf_print_offload_legend(stream, &shortlist->verdicts[i].best.candidate.strategy,
                                &has_legend);
    if (shortlist->accepted < shortlist->count)
        fputs("\nRejected:\n", stream);
    zf_shortlist_print_rejections(stream, shortlist, "  ");
    zf_page_close(&page);
}

static bool share_reason(const zf_verdict *a, const zf_verdict *b) {
    return strcmp(a->reason, b->reason) == 0;
}

void zf_shortlist_print_rejections(FILE *stream, const zf_shortlist *shortlist,
                                   const char *margin) {
    for (int64_t i = shortlist->accepted; i < shortlist->count; i++) {
        const zf_verdict *verdict = &shortlist->verdicts[i];
        int64_t first = shortlist->accepted;
        while (!share_reason(&shortlist->verdicts[first], verdict))
            first++;
        if (first < i)
            continue;
        fprintf(stream, "%s%s", margin, verdict->name);
        int names = 1;
        for (int64_t other = i + 1; other < shortlist->count; other++)
            if (share_reason(&shortlist->verdicts[other], verdict) && ++names <= MOST_NAMES)
                fprintf(stream, ", %s", shortlist->verdicts[other].name);
        if (names > MOST_NAMES)
            fprintf(stream, " and %d more", names - MOST_NAMES);
        fprintf(stream, ": %s\n", verdict->reason);
    }
}

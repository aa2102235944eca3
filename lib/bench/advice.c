/* What to change about a run that stalls: a table of conditions and remedies. */
#include <string.h>

#include "base/memory.h"
#include "bench/stalls.h"

static const double negligible_stall_share = 0.02;
static const double major_share = 0.25; /* of the stall, or of the link's traffic */

static bool is_major(const zf_run_totals *run, zf_stall_cause cause) {
    return run->cause_seconds[cause] >= major_share * run->stall_seconds;
}

static bool link_is_slow(const zf_run_totals *run) {
    return is_major(run, ZF_STALL_DOWNLOAD) || is_major(run, ZF_STALL_UPLOAD);
}

static bool offloads_plainly(const zf_run_totals *run) {
    return zf_run_offloads(run, "optimizer");
}

static bool stalls_while_warming_up(const zf_run_totals *run) {
    return run->warm_up_stall_seconds > run->stall_seconds / 2;
}

static bool in_steady_zenflow(const zf_run_totals *run) {
    return zf_run_offloads(run, "zenflow") && !stalls_while_warming_up(run);
}

static bool does_not_overlap(const zf_run_totals *run) {
    return in_steady_zenflow(run) && json_is_false(zf_run_zenflow(run, "overlap_step"));
}

static bool updates_are_slow(const zf_run_totals *run) {
    return in_steady_zenflow(run) &&
           (is_major(run, ZF_STALL_HOST_UPDATE) || is_major(run, ZF_STALL_UPLOAD));
}

static bool takes_several_passes(const zf_run_totals *run) {
    return link_is_slow(run) && json_number_value(json_object_get(run->job, "passes")) > 1;
}

static bool reselects_much(const zf_run_totals *run) {
    return link_is_slow(run) && run->reselection_bytes > major_share * run->link_bytes;
}

static bool sends_fp32(const zf_run_totals *run) {
    const char *precision = json_string_value(json_object_get(run->job, "precision"));
    return link_is_slow(run) && precision && strcmp(precision, "fp32") == 0;
}

static const struct {
    bool (*applies)(const zf_run_totals *); /* NULL: to any run that stalls */
    const char *text;
} remedies[] = {
    {offloads_plainly, "Plain offload waits for the host in every step: set offload to zenflow, or "
                       "add a \"zenflow\" block to zero_optimization."},
    {stalls_while_warming_up, "Most of the stall is in the warm-up rounds, which run as plain "
                              "offload: lower full_warm_up_rounds, or judge a longer run."},
    {does_not_overlap, "Set overlap_step to true, so that the host updates during the next step."},
    {takes_several_passes, "Each extra pass sends the gradient to the host and back: turn on "
                           "recompute, or lower seq_len, so that fewer passes fit."},
    {reselects_much, "Reselection takes much of the link: set select_strategy to \"step\" with a "
                     "longer select_interval."},
    {updates_are_slow, "Raise update_interval: the host then updates and uploads less often, at "
                       "some cost in accuracy."},
    {sends_fp32, "Train in bf16, which halves the traffic on the link."},
    {NULL, "Raise the global batch: the host's work and the traffic are the same for a step of "
           "any size."},
};

json_t *zf_stalls_advice(const zf_run_totals *run) {
    json_t *advice = json_array();
    bool stalls = run->stall_seconds > negligible_stall_share * run->seconds;
    for (int64_t i = 0; stalls && i < ZF_COUNT(remedies); i++)
        if (!remedies[i].applies || remedies[i].applies(run))
            json_array_append_new(advice, json_string(remedies[i].text));
    if (run->dropped_steps > 0)
        json_array_append_new(
            advice, json_string("Steps were dropped because their gradient was not finite: lower "
                                "the learning rate."));
    return advice;
}

#include "bench/stalls/report.h"

#include <inttypes.h>
#include <math.h>

#include "base/json.h"
#include "base/text.h"

/* Sums of many steps round, and a run that is at its limit has not passed it. */
static const double rounding_percent = 1e-9;
static const double least_shown_percent = 0.05;

static const struct {
    const char *name, *words;
} outcomes[] = {
    [ZF_RUN_CUT_SHORT] = {"cut_short", "the events stop before the run's end"},
    [ZF_RUN_ENDED] = {"ended", "the run ended"},
    [ZF_RUN_STOPPED] = {"stopped", "the run was stopped by a signal"},
    [ZF_RUN_FAILED] = {"failed", "the run failed: "},
};

static const char *failure_of(const zf_run_log *run) {
    return run->outcome == ZF_RUN_FAILED ? run->failure : "";
}

static double fraction_of(const zf_step_sums *sums, double seconds) {
    return sums->seconds > 0 ? seconds / sums->seconds : NAN;
}

static void describe_time(const zf_step_sums *sums, json_t *document) {
    json_t *causes = json_object();
    for (int cause = 0; cause < ZF_CAUSE_COUNT; cause++)
        json_object_set_new(cause == ZF_STALL_CHECKPOINT ? document : causes,
                            zf_activity_of(cause).name.key, json_real(sums->cause_seconds[cause]));
    zf_set_members(document, "{s:f, s:f, s:f, s:o, s:o}", "total_seconds", sums->seconds,
                   "compute_seconds", zf_activity_seconds(sums, ZF_ACTIVITY_COMPUTE),
                   "stall_seconds", sums->stall_seconds, "stall_fraction",
                   zf_json_number(fraction_of(sums, sums->stall_seconds)), "causes", causes);
}

json_t *zf_stalls_describe(const zf_run_log *run) {
    json_t *document = zf_document_new("stalls");
    zf_set_text(document, "outcome", outcomes[run->outcome].name);
    zf_set_integer(document, "steps", run->total.steps);
    zf_set_integer(document, "dropped_steps", run->total.dropped_steps);
    describe_time(&run->total, document);
    json_object_set_new(document, "advice", zf_stalls_advice(run));
    return document;
}

json_t *zf_stalls_describe_step(const zf_step_sums *step) {
    json_t *document = zf_document_new("step");
    zf_set_text(document, "event", step->steps > 0 ? "step" : "checkpoint");
    zf_set_integer(document, "step", step->first_step);
    describe_time(step, document);
    return document;
}

char *zf_stalls_headline(const zf_run_log *run) {
    return zf_format("%" PRId64 " step%s in %s; %s%s", run->total.steps,
                     zf_plural(run->total.steps), zf_show_short_seconds(run->total.seconds).text,
                     outcomes[run->outcome].words, failure_of(run));
}

static zf_time_row time_row(const zf_step_sums *total, const char *words, int activity,
                            bool is_cause) {
    double seconds = activity < 0 ? total->stall_seconds : zf_activity_seconds(total, activity);
    return (zf_time_row){words, activity, is_cause, seconds, 100 * fraction_of(total, seconds)};
}

int zf_time_rows(const zf_step_sums *total, zf_time_row rows[ZF_MOST_TIME_ROWS]) {
    if (total->seconds <= 0)
        return 0;
    int count = 0;
    rows[count++] = time_row(total, "computing", ZF_ACTIVITY_COMPUTE, false);
    rows[count++] = time_row(total, "stalled", -1, false);
    for (int cause = 0; cause < ZF_CAUSE_COUNT; cause++) {
        zf_time_row row = time_row(total, zf_activity_of(cause).name.words, cause, true);
        if (cause != ZF_STALL_CHECKPOINT && row.percent >= least_shown_percent)
            rows[count++] = row;
    }
    if (total->checkpoints > 0)
        rows[count++] = time_row(total, "checkpoints, besides", ZF_STALL_CHECKPOINT, false);
    return count;
}

bool zf_stalls_check(const zf_run_log *run, double percent, zf_error *error) {
    if (run->outcome != ZF_RUN_ENDED)
        return zf_fail(error, ZF_MISSED, "the run did not end, so it cannot pass: %s%s",
                       outcomes[run->outcome].words, failure_of(run));
    double stalled = 100 * fraction_of(&run->total, run->total.stall_seconds);
    if (stalled > percent + rounding_percent)
        return zf_fail(error, ZF_MISSED, "stalled for %.4g%% of the time, over the limit of %g%%",
                       stalled, percent);
    return true;
}

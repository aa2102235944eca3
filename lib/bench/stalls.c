#include "bench/stalls.h"

#include <inttypes.h>
#include <math.h>

#include "base/json.h"
#include "base/units.h"

/* Sums of many steps round, and a run that is at its limit has not passed it. */
static const double rounding_percent = 1e-9;

static const struct {
    const char *name, *words;
} outcomes[] = {
    [ZF_RUN_CUT_SHORT] = {"cut_short", "the events stop before the run's end"},
    [ZF_RUN_ENDED] = {"ended", "the run ended"},
    [ZF_RUN_STOPPED] = {"stopped", "the run was stopped by a signal"},
    [ZF_RUN_FAILED] = {"failed", "the run failed: "},
};

static const char *failure_of(const zf_run_totals *run) {
    return run->outcome == ZF_RUN_FAILED ? run->failure : "";
}

static double share_of_run(const zf_run_totals *run, double seconds) {
    return run->seconds > 0 ? seconds / run->seconds : NAN;
}

json_t *zf_stalls_describe(const zf_run_totals *run) {
    json_t *causes = json_object();
    for (int cause = 0; cause < ZF_CAUSE_COUNT; cause++)
        json_object_set_new(causes, zf_cause_name(cause).key,
                            zf_json_number(run->cause_seconds[cause]));
    json_t *document = zf_document_new("stalls");
    json_object_set_new(document, "outcome", json_string(outcomes[run->outcome].name));
    json_object_set_new(document, "steps", json_integer(run->steps));
    json_object_set_new(document, "dropped_steps", json_integer(run->dropped_steps));
    json_object_set_new(document, "total_seconds", zf_json_number(run->seconds));
    json_object_set_new(document, "stall_seconds", zf_json_number(run->stall_seconds));
    json_object_set_new(document, "stall_fraction",
                        zf_json_number(share_of_run(run, run->stall_seconds)));
    json_object_set_new(document, "causes", causes);
    json_object_set_new(document, "advice", zf_stalls_advice(run));
    return document;
}

static void print_share(FILE *stream, const zf_run_totals *run, int indent, const char *words,
                        double seconds) {
    fprintf(stream, "%*s%-*s %9s %6.1f%%\n", indent, "", 20 - indent, words,
            zf_show_seconds(seconds).text, 100 * share_of_run(run, seconds));
}

void zf_stalls_print(FILE *stream, const zf_run_totals *run) {
    fprintf(stream, "%" PRId64 " step%s in %s; %s%s\n", run->steps, run->steps == 1 ? "" : "s",
            zf_show_seconds(run->seconds).text, outcomes[run->outcome].words, failure_of(run));
    if (run->seconds > 0) {
        fputc('\n', stream);
        print_share(stream, run, 0, "stalled", run->stall_seconds);
        for (int cause = 0; cause < ZF_CAUSE_COUNT; cause++)
            if (run->cause_seconds[cause] > 0)
                print_share(stream, run, 2, zf_cause_name(cause).words, run->cause_seconds[cause]);
    }
    json_t *advice = zf_stalls_advice(run);
    for (size_t i = 0; i < json_array_size(advice); i++)
        fprintf(stream, "%s- %s\n", i == 0 ? "\n" : "",
                json_string_value(json_array_get(advice, i)));
    json_decref(advice);
}

bool zf_stalls_check(const zf_run_totals *run, double percent, zf_error *error) {
    if (run->outcome != ZF_RUN_ENDED)
        return zf_fail(error, ZF_MISSED, "the run did not end, so it cannot pass: %s%s",
                       outcomes[run->outcome].words, failure_of(run));
    double stalled = 100 * share_of_run(run, run->stall_seconds);
    if (stalled > percent + rounding_percent)
        return zf_fail(error, ZF_MISSED, "stalled for %.4g%% of the time, over the limit of %g%%",
                       stalled, percent);
    return true;
}

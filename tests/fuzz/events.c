/* A run's events, through every report that zf-bench makes of them. */
#include "bench/stalls/perfetto.h"
#include "bench/stalls/report.h"
#include "fuzz.h"
#include "train/log/rewind.h"

static bool hear(void *context, const zf_run_log *run, const zf_step_sums *latest,
                 const zf_recorded_step *recorded, zf_error *error) {
    (void)error;
    zf_perfetto *trace = context;
    if (!trace->stream)
        *trace = zf_perfetto_begin(fuzz_sink, run);
    if (latest) {
        zf_perfetto_add(trace, latest, recorded);
        fuzz_print(zf_stalls_describe_step(latest));
        zf_stalls_print_step(&(zf_terminal){fuzz_sink, .columns = 80}, latest);
    }
    return true;
}

static void rewind_events(void) {
    FILE *events = fopen("events.jsonl", "r+e");
    if (!events)
        return;
    int64_t cut_lines = 0;
    zf_error error;
    zf_rewind_events(events, 1, &cut_lines, &error);
    fclose(events);
}

static bool read_events(zf_error *error) {
    zf_perfetto trace = {0};
    zf_run_log *run =
        zf_events_read("events.jsonl", (zf_events_listener){hear, &trace}, fuzz_console, error);
    if (run) {
        fuzz_print(zf_stalls_describe(run));
        zf_stalls_print(&(zf_terminal){fuzz_sink, 80, true, true}, run);
        zf_html_report(fuzz_sink, run);
        zf_stalls_check(run, 5, error);
    }
    zf_run_log_free(run);
    rewind_events();
    return run != NULL;
}

const fuzz_target event_targets[] = {{"events", {"events.jsonl"}, read_events}, {0}};

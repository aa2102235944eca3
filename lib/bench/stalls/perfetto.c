/* Slices on one thread must nest or be disjoint, so each track is a thread, and both ends of a
 * slice are rounded to microseconds from the same clock. */
#include "bench/stalls/perfetto.h"

#include <inttypes.h>
#include <math.h>

enum { STEPS_THREAD = 2, FIRST_TRACK_THREAD }; /* thread 1 would be taken for the process's own */

static void name_thread(FILE *stream, int thread, const char *name) {
    fprintf(stream,
            ",\n{\"ph\":\"M\",\"pid\":1,\"tid\":%d,\"name\":\"thread_name\",\"args\":{\"name\":\"%"
            "s\"}}",
            thread, name);
}

zf_perfetto zf_perfetto_begin(FILE *stream, const zf_run_log *run) {
    json_t *process = json_pack("{s:s, s:i, s:s, s:{s:s}}", "ph", "M", "pid", 1, "name",
                                "process_name", "args", "name", zf_logged_title(run));
    fputs("{\"displayTimeUnit\":\"ms\",\"traceEvents\":[\n", stream);
    json_dumpf(process, stream, JSON_COMPACT);
    json_decref(process);
    name_thread(stream, STEPS_THREAD, "steps");
    for (int track = 0; track < ZF_TRACK_COUNT; track++)
        name_thread(stream, FIRST_TRACK_THREAD + track, zf_track_names[track]);
    return (zf_perfetto){.stream = stream};
}

static double microseconds(const zf_perfetto *trace, double offset_seconds) {
    return round(1e6 * (trace->seconds + offset_seconds));
}

/* Leaves the slice's object open. */
static void open_slice(const zf_perfetto *trace, int thread, const char *name, double begin_seconds,
                       double end_seconds) {
    double begin = microseconds(trace, begin_seconds), end = microseconds(trace, end_seconds);
    fprintf(trace->stream,
            ",\n{\"ph\":\"X\",\"pid\":1,\"tid\":%d,\"ts\":%.0f,\"dur\":%.0f,\"name\":\"%s\"",
            thread, begin, end - begin, name);
}

static void count(const zf_perfetto *trace, const char *name, const char *unit, double value) {
    fprintf(trace->stream,
            ",\n{\"ph\":\"C\",\"pid\":1,\"ts\":%.0f,\"name\":\"%s\",\"args\":{\"%s\":%.10g}}",
            microseconds(trace, 0), name, unit, value);
}

static void add_step(const zf_perfetto *trace, const zf_step_sums *step) {
    open_slice(trace, STEPS_THREAD, "step", 0, step->seconds);
    fprintf(trace->stream, ",\"args\":{\"step\":%" PRId64 ",\"compute_seconds\":%.6g",
            step->first_step, zf_activity_seconds(step, ZF_ACTIVITY_COMPUTE));
    for (int cause = 0; cause < ZF_CAUSE_COUNT; cause++)
        if (step->cause_seconds[cause] > 0)
            fprintf(trace->stream, ",\"%s\":%.6g", zf_activity_of(cause).name.key,
                    step->cause_seconds[cause]);
    fputs("}}", trace->stream);
    if (step->losses > 0)
        count(trace, "training", "loss", step->loss);
    if (step->seconds > 0)
        count(trace, "stalled", "percent", 100 * fmin(1, step->stall_seconds / step->seconds));
    count(trace, "download", "bytes", step->d2h_bytes);
    count(trace, "upload", "bytes", step->h2d_bytes);
}

static void add_span(const zf_perfetto *trace, zf_busy_span span) {
    open_slice(trace, FIRST_TRACK_THREAD + (int)zf_activity_of(span.activity).track,
               zf_activity_words_of(span.activity).text, span.begin_seconds, span.end_seconds);
    fputc('}', trace->stream);
}

void zf_perfetto_add(zf_perfetto *trace, const zf_step_sums *latest,
                     const zf_recorded_step *recorded) {
    double saving_seconds = latest->cause_seconds[ZF_STALL_CHECKPOINT];
    if (latest->steps > 0)
        add_step(trace, latest);
    else
        add_span(trace, (zf_busy_span){ZF_STALL_CHECKPOINT, 0, saving_seconds});
    for (int64_t i = 0; recorded && i < recorded->count; i++)
        add_span(trace, recorded->spans[i]);
    trace->seconds += latest->seconds + saving_seconds;
}

void zf_perfetto_end(zf_perfetto *trace) {
    fputs("\n]}\n", trace->stream);
}

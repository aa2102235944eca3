#include "train/log/events.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio_ext.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/page.h"
#include "base/text.h"
#include "base/units.h"
#include "model/build.h"

enum { TABLE_ROWS = 20 };

/* Gives up on a stream, leaving it as if nothing had happened. */
static void abandon(zf_events *events, FILE **stream, const char *what) {
    if (errno == EPIPE)
        zf_console_note(events->console, "the reader of the events has gone; training goes on");
    else
        zf_error_set(&events->failure, ZF_FAILED, "cannot write %s: %m", what);
    __fpurge(*stream);
    clearerr(*stream);
    if (stream == &events->copy)
        fclose(*stream);
    *stream = NULL;
}

static void emit(zf_events *events, json_t *event) {
    zf_error error;
    if (events->copy && !zf_json_print(events->copy, event, false, &error))
        abandon(events, &events->copy, "events.jsonl");
    if (events->stream && !events->as_table) {
        if (isatty(fileno(events->stream)))
            zf_console_clear(events->console);
        if (!zf_json_print(events->stream, event, false, &error))
            abandon(events, &events->stream, "the events");
    }
    if (events->monitors &&
        !zf_monitors_write(events->monitors, event, events->run.records, &events->failure)) {
        zf_monitors_close(events->monitors, &(zf_error){0});
        events->monitors = NULL;
    }
    json_decref(event);
}

static ZF_PRINTF(2) void print_line(zf_events *events, const char *format, ...) {
    if (!events->stream || !events->as_table)
        return;
    zf_console_clear(events->console);
    zf_page page;
    FILE *line = zf_page_open(&page, events->stream);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(line, format, arguments);
    va_end(arguments);
    fputc('\n', line);
    zf_page_close(&page);
    if (fflush(events->stream) != 0 || ferror(events->stream))
        abandon(events, &events->stream, "the table");
}

static double speed_of(zf_tally tally) {
    return (double)tally.tokens / tally.seconds;
}

static double stall_percent(zf_tally tally) {
    return 100 * tally.stall_seconds / tally.seconds;
}

void zf_report_start(zf_events *events, const zf_job *job, zf_start_facts facts) {
    int64_t parameters = zf_shape_parameters(&job->model.shape);
    int64_t trained = zf_count_tuned(&job->model).trained;
    json_t *event = zf_document_new("events");
    zf_set_members(event, "{s:s, s:o, s:s, s:s*, s:i, s:I, s:s, s:I, s:I, s:I}", "event", "start",
                   "job", zf_job_describe(job), "device", facts.device, "gpu", facts.card, "ranks",
                   (int)job->strategy.dp, "threads", (json_int_t)facts.threads, "isa", facts.isa,
                   "parameters", (json_int_t)parameters, "records", (json_int_t)facts.records,
                   "steps", (json_int_t)events->steps);
    zf_set_integer(event, "cores", facts.cores);
    zf_set_members(event, "{s:b, s:I, s:s*}", "from_scratch", !job->model.pretrained,
                   "trainable_parameters", (json_int_t)trained, "attention", facts.attention);
    json_object_set_new(event, "origins", zf_job_origins(job));
    if (job->model.classes)
        json_object_set(event, "classes", job->model.classes);
    if (events->run.steps > 0)
        zf_set_integer(event, "resumed_step", events->run.steps);
    emit(events, event);
    print_line(events, "%s parameters in %s, offload %s, on %s%s%" PRId64 " cpu thread%s",
               zf_show_count(parameters).text, zf_dtype_name(job->precision),
               zf_offload_mode_name(job->strategy.offload), facts.card ? facts.card : "",
               facts.card ? " and " : "", facts.threads, zf_plural(facts.threads));
    if (trained < parameters)
        print_line(events, "%s are trained%s", zf_show_count(trained).text,
                   job->model.tuning.lora.rank > 0 ? ", in an adapter" : "");
    print_line(events, "%" PRId64 " steps of %" PRId64 " records, up to %" PRId64 " tokens each\n",
               events->steps, job->global_batch, job->seq_len);
}

/* Wrapped like prose, the origin would run into the value. */
static void print_origin(zf_events *events, const char *key, const char *value,
                         const char *origin) {
    char *line = zf_format("%-20s  %-28s  %s", key, value, origin);
    if (events->stream && strlen(line) > (size_t)zf_page_columns(events->stream))
        print_line(events, "%-20s  %s\n    from %s", key, value, origin);
    else
        print_line(events, "%s", line);
    free(line);
}

void zf_report_origins(zf_events *events, const zf_job *job) {
    json_t *values = zf_job_describe(job), *origins = zf_job_origins(job);
    print_line(events, "%-20s  %-28s  %s", "key", "value", "from");
    ZF_FOR_EACH_MEMBER (key, value, values) {
        char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
        print_origin(events, key, json_is_string(value) ? json_string_value(value) : text,
                     zf_string_at(origins, key));
        free(text);
    }
    json_decref(values);
    json_decref(origins);
}

static double update_seconds(const zf_step_result *result, double seconds) {
    return fmax(0, seconds - result->forward_seconds - result->backward_seconds);
}

static json_t *describe_step(int64_t step, const zf_step_result *result, double learning_rate,
                             zf_tally spent) {
    const zf_update *update = &result->update;
    json_t *event = json_pack(
        "{s:s, s:I, s:o, s:f, s:o, s:I, s:f, s:f, s:I, s:I, s:I}", "event", "step", "step",
        (json_int_t)step, "loss", zf_json_number(zf_mean_loss(result->score)), "lr", learning_rate,
        "grad_norm", zf_json_number(update->gradient_norm), "tokens", (json_int_t)result->tokens,
        "seconds", spent.seconds, "stall_seconds", spent.stall_seconds, "d2h_bytes",
        (json_int_t)result->traffic.d2h_bytes, "h2d_bytes", (json_int_t)result->traffic.h2d_bytes,
        "reselection_bytes", (json_int_t)result->traffic.reselection_bytes);
    zf_set_members(event, "{s:I, s:I}", "micro_batches", (json_int_t)result->micro_batches,
                   "passes", (json_int_t)result->passes);
    if (result->traffic.collective_bytes > 0)
        zf_set_members(event, "{s:I, s:I}", "collective_bytes",
                       (json_int_t)result->traffic.collective_bytes, "selection_bytes",
                       (json_int_t)result->traffic.selection_bytes);
    if (update->update_interval > 0) {
        zf_set_integer(event, "update_interval", update->update_interval);
        zf_set_integer(event, "reselected_columns", update->reselected_columns);
    }
    if (result->loss_scale > 0)
        json_object_set_new(event, "loss_scale", json_real(result->loss_scale));
    if (!update->applied)
        json_object_set_new(event, "dropped", json_true());
    return event;
}

static void add_to(zf_tally *tally, zf_tally more) {
    tally->steps += more.steps;
    tally->dropped_steps += more.dropped_steps;
    tally->records += more.records;
    tally->tokens += more.tokens;
    tally->seconds += more.seconds;
    tally->stall_seconds += more.stall_seconds;
    tally->score.loss += more.score.loss;
    tally->score.targets += more.score.targets;
}

static void print_row(zf_events *events) {
    if (!events->has_heading)
        print_line(events, "%8s %9s %10s %7s", "step", "loss", "tokens/s", "stall");
    events->has_heading = true;
    print_line(events, "%8" PRId64 " %9.4f %10.0f %6.1f%%", events->run.steps,
               zf_mean_loss(events->row.score), speed_of(events->row), stall_percent(events->row));
    events->row = (zf_tally){0};
}

static void note_step(zf_events *events, const zf_step_result *result, double learning_rate,
                      double seconds) {
    char times[128] = "";
    if (events->logging->wall_clock_breakdown)
        snprintf(times, sizeof times, ", forward %.1f ms, backward %.1f ms, update %.1f ms",
                 1000 * result->forward_seconds, 1000 * result->backward_seconds,
                 1000 * update_seconds(result, seconds));
    zf_console_note(events->console, "step %" PRId64 ": loss %.4f, lr %.3g, %" PRId64 " dropped%s",
                    events->run.steps, zf_mean_loss(result->score), learning_rate,
                    events->run.dropped_steps, times);
}

/* A breakdown that is asked for without steps_per_print comes with every step, as DeepSpeed's does.
 */
static bool is_noted(const zf_logging *logging, int64_t step) {
    return logging->steps_per_print > 0 ? step % logging->steps_per_print == 0
                                        : logging->wall_clock_breakdown;
}

void zf_report_step(zf_events *events, const zf_step_result *result, double learning_rate,
                    double seconds) {
    zf_tally spent = {.steps = 1,
                      .dropped_steps = !result->update.applied,
                      .records = result->records,
                      .tokens = result->tokens,
                      .seconds = seconds,
                      .score = result->score};
    for (int cause = 0; cause < ZF_STALL_CAUSES; cause++)
        spent.stall_seconds += result->update.stall_seconds[cause];
    add_to(&events->run, spent);
    add_to(&events->row, spent);

    int64_t step = events->run.steps, left = events->steps - step;
    json_t *event = describe_step(step, result, learning_rate, spent);
    if (events->logging->wall_clock_breakdown)
        zf_set_members(event, "{s:f, s:f, s:f}", "forward_seconds", result->forward_seconds,
                       "backward_seconds", result->backward_seconds, "update_seconds",
                       update_seconds(result, seconds));
    zf_profile_end_step(&events->profile, result->update.stall_seconds, seconds, event);
    emit(events, event);
    if (is_noted(events->logging, step))
        note_step(events, result, learning_rate, seconds);
    if (!events->has_heading || left == 0 || step % zf_divide_up(events->steps, TABLE_ROWS) == 0)
        print_row(events);
    zf_console_progress(events->console, (double)step / (double)events->steps,
                        "%" PRId64 "/%" PRId64 "  loss %.4f  %.0f tokens/s  stall %.0f%%  %s left",
                        step, events->steps, zf_mean_loss(result->score), speed_of(events->run),
                        stall_percent(events->run),
                        zf_show_seconds(events->run.seconds / (double)step * (double)left).text);
}

json_t *zf_evaluation_event(int64_t step, zf_score score, const zf_metrics *metrics) {
    json_t *event = json_pack("{s:s, s:I, s:o}", "event", "eval", "step", (json_int_t)step, "loss",
                              zf_json_number(zf_mean_loss(score)));
    if (!metrics)
        zf_set_number(event, "accuracy", score.correct / (double)score.targets);
    else if (metrics->are_of_values)
        zf_set_members(event, "{s:f, s:f}", "pearson_correlation", metrics->pearson_correlation,
                       "spearman_correlation", metrics->spearman_correlation);
    else
        zf_set_members(event, "{s:f, s:f, s:f}", "accuracy", metrics->accuracy, "f1", metrics->f1,
                       "matthews_correlation", metrics->matthews_correlation);
    return event;
}

char *zf_show_metrics(const json_t *event) {
    if (!json_object_get(event, "accuracy"))
        return zf_format("Pearson correlation %.3f, Spearman correlation %.3f",
                         zf_number_at(event, "pearson_correlation"),
                         zf_number_at(event, "spearman_correlation"));
    char *text = zf_format("accuracy %.1f%%", 100 * zf_number_at(event, "accuracy"));
    if (json_object_get(event, "f1"))
        zf_append(&text, ", ", "F1 %.1f%%, Matthews correlation %.3f",
                  100 * zf_number_at(event, "f1"), zf_number_at(event, "matthews_correlation"));
    return text;
}

void zf_report_evaluation(zf_events *events, zf_score score, const zf_metrics *metrics) {
    json_t *event = zf_evaluation_event(events->run.steps, score, metrics);
    char *shown = zf_show_metrics(event);
    emit(events, event);
    print_line(events, "%8s %9.4f   %s", "held out", zf_mean_loss(score), shown);
    free(shown);
}

void zf_report_checkpoint(zf_events *events, const char *path, double seconds) {
    emit(events,
         json_pack("{s:s, s:I, s:o?, s:f}", "event", "checkpoint", "step",
                   (json_int_t)events->run.steps, "path", json_string(path), "seconds", seconds));
    print_line(events, "%8s %s", "saved", path);
}

void zf_report_stop(zf_events *events, const char *signal_name, const char *checkpoint) {
    emit(events, json_pack("{s:s, s:I, s:s, s:o?}", "event", "stopped", "step",
                           (json_int_t)events->run.steps, "signal", signal_name, "path",
                           json_string(checkpoint)));
}

void zf_report_end(zf_events *events, const zf_engine *engine, const char *output, json_t *facts) {
    json_t *event = json_pack("{s:s, s:I, s:o, s:I, s:I, s:o?}", "event", "end", "steps",
                              (json_int_t)events->run.steps, "tokens_per_second",
                              zf_json_number(speed_of(events->run)), "device_peak_bytes",
                              (json_int_t)engine->device_bytes, "host_peak_bytes",
                              (json_int_t)engine->host_bytes, "output", json_string(output));
    zf_set_integer(event, "dropped_steps", events->run.dropped_steps);
    json_object_update_new(event, facts);
    struct rusage usage;
    if (getrusage(RUSAGE_SELF, &usage) == 0)
        zf_set_integer(event, "resident_peak_bytes", usage.ru_maxrss * 1024);
    zf_card_memory card = engine->device->measure_memory(engine->device);
    if (card.total_bytes > 0)
        zf_set_integer(event, "gpu_used_bytes", card.total_bytes - card.free_bytes);
    emit(events, event);
    if (events->run.seconds > 0)
        print_line(
            events, "\n%s of training at %.0f tokens/s, in %s on the device and %s on the host",
            zf_show_seconds(events->run.seconds).text, speed_of(events->run),
            zf_show_bytes(engine->device_bytes).text, zf_show_bytes(engine->host_bytes).text);
    if (output)
        print_line(events, "The model is in %s", output);
}

void zf_report_error(zf_events *events, const zf_error *error) {
    emit(events,
         json_pack("{s:s, s:o?}", "event", "error", "message", json_string(error->message)));
}

bool zf_events_close(zf_events *events, zf_error *error) {
    if (events->copy && fclose(events->copy) != 0)
        zf_error_set(&events->failure, ZF_FAILED, "cannot write events.jsonl: %m");
    events->copy = NULL;
    zf_monitors_close(events->monitors, &events->failure);
    events->monitors = NULL;
    zf_profile_close(&events->profile);
    if (events->failure.status == ZF_OK)
        return true;
    *error = events->failure;
    return false;
}

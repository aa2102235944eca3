#include "bench/stalls/events.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/json.h"
#include "base/json_text.h"
#include "base/memory.h"
#include "base/path.h"
#include "base/syntax.h"
#include "job/rule.h"

/* The numbers in single events, checked so that no sum or drawing of them can overflow. */

static const double largest = 1e15, least = 1e-15; /* anything smaller counts as 0 */

/* Events print 15 digits, so a step's causes may miss its stall by a rounding error. */
static const double rounding_seconds = 1e-9;

typedef enum { OPTIONAL, REQUIRED } presence;

static bool is_amount(const json_t *value) {
    return json_is_number(value) && json_number_value(value) >= 0 &&
           json_number_value(value) <= largest;
}

static bool read_amount(const json_t *object, const char *key, presence need, double *amount,
                        zf_error *error) {
    const json_t *value = json_object_get(object, key);
    if (!value && need == OPTIONAL)
        return true;
    if (!is_amount(value))
        return zf_refuse(error, "%s: expected a number from 0 to %g, found %s", key, largest,
                         zf_json_show(value).text);
    *amount = json_number_value(value) < least ? 0 : json_number_value(value);
    return true;
}

static bool read_loss(const json_t *event, double *loss) {
    const json_t *value = json_object_get(event, "loss");
    *loss = is_amount(value) ? json_number_value(value) : 0;
    return is_amount(value);
}

static bool read_causes(const json_t *stalls, zf_step_sums *step, zf_error *error) {
    double rest = step->stall_seconds;
    for (int cause = 0; cause < ZF_STALL_CAUSES; cause++) {
        double *seconds = &step->cause_seconds[cause];
        if (cause != ZF_STALL_CHECKPOINT &&
            !read_amount(stalls, zf_stall_names[cause].key, OPTIONAL, seconds, error))
            return false;
        rest -= *seconds;
    }
    step->cause_seconds[ZF_CAUSE_UNATTRIBUTED] = rest > rounding_seconds ? rest : 0;
    return true;
}

static bool read_paging(const json_t *paging, zf_step_sums *step, zf_error *error) {
    return (read_amount(paging, "major_faults", OPTIONAL, &step->major_faults, error) &&
            read_amount(paging, "seconds", OPTIONAL, &step->paging_seconds, error)) ||
           zf_fail_in(error, "paging");
}

/* `usual_step` is for an event that gives no number. */
static bool read_step(const json_t *event, int64_t usual_step, zf_step_sums *step,
                      zf_error *error) {
    double number = (double)usual_step;
    *step = (zf_step_sums){.steps = 1, .dropped_steps = zf_flag_at(event, "dropped")};
    step->losses = read_loss(event, &step->loss);
    if (is_amount(json_object_get(event, "lr")))
        step->learning_rate = zf_number_at(event, "lr");
    if (!read_amount(event, "step", OPTIONAL, &number, error))
        return false;
    step->first_step = step->last_step = (int64_t)number;
    return read_amount(event, "seconds", REQUIRED, &step->seconds, error) &&
           read_amount(event, "stall_seconds", REQUIRED, &step->stall_seconds, error) &&
           read_amount(event, "d2h_bytes", OPTIONAL, &step->d2h_bytes, error) &&
           read_amount(event, "h2d_bytes", OPTIONAL, &step->h2d_bytes, error) &&
           read_amount(event, "reselection_bytes", OPTIONAL, &step->reselection_bytes, error) &&
           read_causes(json_object_get(event, "stalls"), step, error) &&
           read_paging(json_object_get(event, "paging"), step, error);
}

static bool read_checkpoint(const json_t *event, int64_t after_step, zf_step_sums *checkpoint,
                            zf_error *error) {
    *checkpoint =
        (zf_step_sums){.first_step = after_step, .last_step = after_step, .checkpoints = 1};
    return read_amount(event, "seconds", OPTIONAL, &checkpoint->cause_seconds[ZF_STALL_CHECKPOINT],
                       error);
}

static zf_step_sums read_eval(const json_t *event) {
    zf_step_sums evaluation = {0};
    evaluation.was_evaluated = read_loss(event, &evaluation.held_out_loss);
    return evaluation;
}

static bool read_span(const json_t *pair, int activity, zf_recorded_step *step, zf_error *error) {
    const json_t *begin = json_array_get(pair, 0), *end = json_array_get(pair, 1);
    if (!is_amount(begin) || !is_amount(end) || json_number_value(end) < json_number_value(begin))
        return zf_refuse(error, "expected [begin, end] in seconds, found %s",
                         zf_json_show(pair).text);
    zf_busy_span span = {activity, json_number_value(begin),
                         fmin(json_number_value(end), step->seconds)};
    if (span.end_seconds > span.begin_seconds) {
        ZF_APPEND(step->spans, step->count, step->capacity, span);
    }
    return true;
}

/* Spans with unknown names are passed over. */
static bool read_timeline(json_t *timeline, zf_recorded_step *step, zf_error *error) {
    if (!json_is_object(timeline))
        return zf_refuse(error, "expected an object, found %s", zf_json_show(timeline).text);
    ZF_FOR_EACH_MEMBER (name, pairs, timeline) {
        int activity = zf_activity_named(name);
        if (activity >= 0 && !json_is_array(pairs))
            return zf_refuse(error, "%s: expected a list of spans, found %s", name,
                             zf_json_show(pairs).text);
        for (size_t i = 0; activity >= 0 && i < json_array_size(pairs); i++)
            if (!read_span(json_array_get(pairs, i), activity, step, error))
                return zf_fail_in(error, "%s", name);
    }
    return true;
}

/* A log of events */

static const struct {
    const char *event;
    zf_run_outcome outcome;
} outcomes[] = {
    {"start", ZF_RUN_CUT_SHORT}, {"step", ZF_RUN_CUT_SHORT}, {"end", ZF_RUN_ENDED},
    {"stopped", ZF_RUN_STOPPED}, {"error", ZF_RUN_FAILED},
};

const json_t *zf_logged_setting(const zf_run_log *run, const char *key) {
    return json_object_get(json_object_get(run->start, "job"), key);
}

const json_t *zf_logged_zenflow(const zf_run_log *run, const char *key) {
    return zf_value_names(zf_logged_setting(run, "offload"), "zenflow")
               ? json_object_get(zf_logged_setting(run, "zenflow"), key)
               : NULL;
}

const char *zf_logged_title(const zf_run_log *run) {
    const char *name = json_string_value(zf_logged_setting(run, "name"));
    const char *model = json_string_value(zf_logged_setting(run, "model"));
    return name ? name : model ? model : "zf-train";
}

typedef struct {
    FILE *stream;
    zf_console *console;
    zf_run_log *run;

    zf_line line;
    int64_t line_number, events;

    zf_step_sums latest;
    zf_recorded_step *recorded;
} reader;

/* Whether a step is one of ZenFlow's warm-up rounds, of which dropped steps are none. */
static bool is_warming_up(const zf_run_log *run, int64_t step) {
    const json_t *rounds = zf_logged_zenflow(run, "full_warm_up_rounds");
    return rounds && (double)(step - run->total.dropped_steps) <= json_number_value(rounds);
}

static bool take_step(reader *self, const json_t *event, zf_error *error) {
    zf_run_log *run = self->run;
    zf_step_sums *step = &self->latest;
    if (!read_step(event, run->total.last_step + 1, step, error))
        return false;
    if (is_warming_up(run, step->first_step))
        zf_step_sums_add(&run->warm_up, step);
    run->diverged_steps += step->dropped_steps > 0 && !json_object_get(event, "loss_scale");
    json_t *timeline = json_object_get(event, "timeline");
    if (!timeline)
        return true;
    self->recorded = zf_history_record(&run->history, step->first_step, step->seconds);
    return read_timeline(timeline, self->recorded, error) || zf_fail_in(error, "timeline");
}

static bool take_event(reader *self, json_t *event, zf_error *error) {
    zf_run_log *run = self->run;
    if (json_object_get(event, "schema") && !zf_document_check(event, "events", error))
        return false;
    const char *kind = zf_string_at(event, "event");
    if (!kind)
        return zf_refuse(error, "expected an event of zf-train, found %s",
                         zf_json_show(event).text);
    for (int64_t i = 0; i < ZF_COUNT(outcomes); i++)
        if (strcmp(kind, outcomes[i].event) == 0)
            run->outcome = outcomes[i].outcome;
    if (strcmp(kind, "step") == 0)
        return take_step(self, event, error);
    if (strcmp(kind, "checkpoint") == 0)
        return read_checkpoint(event, run->total.last_step, &self->latest, error);
    if (strcmp(kind, "eval") == 0) {
        self->latest = read_eval(event);
    } else if (strcmp(kind, "start") == 0) {
        json_decref(run->start);
        run->start = json_incref(event);
    } else if (strcmp(kind, "error") == 0) {
        const char *message = zf_string_at(event, "message");
        free(run->failure);
        run->failure = zf_copy_text(message ? message : "no message");
    }
    return true;
}

/* A run that is appended to a log starts in the middle of the line at which the last one died. */
static json_t *start_within_line(const reader *self) {
    static const char opening[] = "{\"schema\": \"zf.events/";
    const char *start = memmem(self->line.text, (size_t)self->line.size, opening, strlen(opening));
    return start ? zf_json_parse(start, (int64_t)strlen(start), JSON_ALLOW_NUL, NULL) : NULL;
}

/* Gives no event for a line that is left out. */
static bool parse_line(const reader *self, json_t **event, zf_error *error) {
    *event = NULL;
    if (!zf_check_size("expected one JSON event a line, but the line", self->line.size,
                       ZF_LONGEST_RECORD, error))
        return false;
    if ((int64_t)strspn(self->line.text, " \t\r\n") == self->line.size)
        return true;
    json_error_t syntax;
    *event = zf_json_parse(self->line.text, self->line.size, JSON_ALLOW_NUL, &syntax);
    if (*event)
        return true;
    *event = self->events > 0 ? start_within_line(self) : NULL;
    if (!*event && (self->events == 0 || self->line.text[self->line.size - 1] == '\n')) {
        zf_refuse(error, "expected one JSON event a line, as zf-train writes: %s", syntax.text);
        zf_hint_at_position(self->line.text, syntax.position, error);
        return false;
    }
    zf_console_note(self->console, "line %" PRId64 " is cut off, and is left out",
                    self->line_number);
    return true;
}

static bool take_line(reader *self, zf_error *error) {
    json_t *event;
    self->latest = (zf_step_sums){0};
    self->recorded = NULL;
    bool taken = parse_line(self, &event, error) && (!event || take_event(self, event, error));
    self->events += event != NULL;
    json_decref(event);
    zf_step_sums_add(&self->run->total, &self->latest);
    zf_history_add(&self->run->history, &self->latest);
    return taken;
}

static bool take_lines(reader *self, const char *name, zf_events_listener listener,
                       zf_error *error) {
    while (zf_line_read(&self->line, self->stream)) {
        self->line_number++;
        if (!take_line(self, error))
            return zf_fail_in(error, "%s: line %" PRId64, name, self->line_number);
        const zf_step_sums *latest =
            self->latest.steps + self->latest.checkpoints > 0 ? &self->latest : NULL;
        if (listener.hear && self->events > 0 &&
            !listener.hear(listener.context, self->run, latest, self->recorded, error))
            return false;
    }
    if (ferror(self->stream))
        return zf_refuse(error, "%s: cannot read: %m", name);
    return self->events > 0 || zf_refuse(error, "%s: no events; did zf-train fail to start?", name);
}

char *zf_events_path(const char *path) {
    return strcmp(path, "-") != 0 && zf_path_is_folder(path)
               ? zf_path_absolute(path, "events.jsonl")
               : zf_copy_text(path);
}

zf_run_log *zf_events_read(const char *file, zf_events_listener listener, zf_console *console,
                           zf_error *error) {
    bool is_stdin = strcmp(file, "-") == 0;
    reader self = {.stream = is_stdin ? stdin : fopen(file, "re"), .console = console};
    if (!self.stream) {
        zf_refuse(error, "%s: cannot open: %m", file);
        return NULL;
    }
    self.run = ZF_NEW(zf_run_log, 1);
    bool read = take_lines(&self, zf_path_shown(file), listener, error);
    if (!is_stdin)
        fclose(self.stream);
    free(self.line.text);
    if (read)
        return self.run;
    zf_run_log_free(self.run);
    return NULL;
}

void zf_run_log_free(zf_run_log *run) {
    if (!run)
        return;
    json_decref(run->start);
    free(run->failure);
    zf_history_free(&run->history);
    free(run);
}

#include "bench/events.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/bounds.h"
#include "base/hints.h"
#include "base/json.h"
#include "base/json_text.h"
#include "base/line.h"
#include "base/memory.h"
#include "base/path.h"
#include "base/text.h"
#include "bench/stalls/step_event.h"
#include "job/rule.h"

static const struct {
    const char *event;
    zf_run_outcome outcome;
} outcomes[] = {
    {"start", ZF_RUN_CUT_SHORT}, {"step", ZF_RUN_CUT_SHORT}, {"end", ZF_RUN_ENDED},
    {"stopped", ZF_RUN_STOPPED}, {"error", ZF_RUN_FAILED},
};

const json_t *zf_past_setting(const zf_past_run *run, const char *key) {
    return json_object_get(json_object_get(run->start, "job"), key);
}

const json_t *zf_past_zenflow(const zf_past_run *run, const char *key) {
    return zf_value_names(zf_past_setting(run, "offload"), "zenflow")
               ? json_object_get(zf_past_setting(run, "zenflow"), key)
               : NULL;
}

const char *zf_past_title(const zf_past_run *run) {
    const char *name = json_string_value(zf_past_setting(run, "name"));
    const char *model = json_string_value(zf_past_setting(run, "model"));
    return name ? name : model ? model : "zf-train";
}

typedef struct {
    FILE *stream;
    zf_console *console;
    zf_past_run *run;

    zf_line line;
    int64_t line_number, events;

    zf_stretch latest;
    zf_recorded_step *recorded;
} reader;

/* Dropped steps do not count as rounds. */
static bool is_warming_up(const zf_past_run *run, int64_t step) {
    const json_t *rounds = zf_past_zenflow(run, "full_warm_up_rounds");
    return rounds && (double)(step - run->total.dropped_steps) <= json_number_value(rounds);
}

static bool take_step(reader *self, const json_t *event, zf_error *error) {
    zf_past_run *run = self->run;
    zf_stretch *step = &self->latest;
    if (!zf_step_event_read(event, run->total.last_step + 1, step, error))
        return false;
    if (is_warming_up(run, step->first_step))
        zf_stretch_add(&run->warm_up, step);
    run->diverged_steps += step->dropped_steps > 0 && !json_object_get(event, "loss_scale");
    json_t *timeline = json_object_get(event, "timeline");
    if (!timeline)
        return true;
    self->recorded = zf_history_record(&run->history, step->first_step, step->seconds);
    return zf_step_event_read_spans(timeline, self->recorded, error) ||
           zf_fail_in(error, "timeline");
}

static bool take_event(reader *self, json_t *event, zf_error *error) {
    zf_past_run *run = self->run;
    if (json_object_get(event, "schema") && !zf_document_check(event, "events", error))
        return false;
    const char *kind = json_string_value(json_object_get(event, "event"));
    if (!kind)
        return zf_fail(error, ZF_BAD_INPUT, "expected an event of zf-train, found %s",
                       zf_json_show(event).text);
    for (int64_t i = 0; i < ZF_COUNT(outcomes); i++)
        if (strcmp(kind, outcomes[i].event) == 0)
            run->outcome = outcomes[i].outcome;
    if (strcmp(kind, "step") == 0)
        return take_step(self, event, error);
    if (strcmp(kind, "checkpoint") == 0)
        return zf_checkpoint_event_read(event, run->total.last_step, &self->latest, error);
    if (strcmp(kind, "eval") == 0) {
        self->latest = zf_eval_event_read(event);
    } else if (strcmp(kind, "start") == 0) {
        json_decref(run->start);
        run->start = json_incref(event);
    } else if (strcmp(kind, "error") == 0) {
        const char *message = json_string_value(json_object_get(event, "message"));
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
        zf_error_set(error, ZF_BAD_INPUT, "expected one JSON event a line, as zf-train writes: %s",
                     syntax.text);
        zf_hint_at_position(self->line.text, syntax.position, error);
        return false;
    }
    zf_console_note(self->console, "line %" PRId64 " is cut off, and is left out",
                    self->line_number);
    return true;
}

static bool take_line(reader *self, zf_error *error) {
    json_t *event;
    self->latest = (zf_stretch){0};
    self->recorded = NULL;
    bool taken = parse_line(self, &event, error) && (!event || take_event(self, event, error));
    self->events += event != NULL;
    json_decref(event);
    zf_stretch_add(&self->run->total, &self->latest);
    zf_history_add(&self->run->history, &self->latest);
    return taken;
}

static bool take_lines(reader *self, const char *name, zf_events_listener listener,
                       zf_error *error) {
    while (zf_line_read(&self->line, self->stream)) {
        self->line_number++;
        if (!take_line(self, error))
            return zf_fail_in(error, "%s: line %" PRId64, name, self->line_number);
        const zf_stretch *latest =
            self->latest.steps + self->latest.checkpoints > 0 ? &self->latest : NULL;
        if (listener.hear && self->events > 0 &&
            !listener.hear(listener.context, self->run, latest, self->recorded, error))
            return false;
    }
    if (ferror(self->stream))
        return zf_fail(error, ZF_BAD_INPUT, "%s: cannot read: %s", name, strerror(errno));
    return self->events > 0 ||
           zf_fail(error, ZF_BAD_INPUT, "%s: no events; did zf-train fail to start?", name);
}

char *zf_events_path(const char *path) {
    return strcmp(path, "-") != 0 && zf_path_is_folder(path)
               ? zf_path_absolute(path, "events.jsonl")
               : zf_copy_text(path);
}

zf_past_run *zf_events_read(const char *file, zf_events_listener listener, zf_console *console,
                            zf_error *error) {
    bool is_stdin = strcmp(file, "-") == 0;
    reader self = {.stream = is_stdin ? stdin : fopen(file, "re"), .console = console};
    if (!self.stream) {
        zf_error_set(error, ZF_BAD_INPUT, "%s: cannot open: %s", file, strerror(errno));
        return NULL;
    }
    self.run = ZF_NEW(zf_past_run, 1);
    bool read = take_lines(&self, zf_path_shown(file), listener, error);
    if (!is_stdin)
        fclose(self.stream);
    free(self.line.text);
    if (read)
        return self.run;
    zf_past_run_free(self.run);
    return NULL;
}

void zf_past_run_free(zf_past_run *run) {
    if (!run)
        return;
    json_decref(run->start);
    free(run->failure);
    zf_history_free(&run->history);
    free(run);
}

#include "bench/events.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/path.h"
#include "base/text.h"

zf_stall_name zf_cause_name(int cause) {
    static const zf_stall_name other = {"unattributed_seconds", "unattributed_wait",
                                        "not attributed"};
    return cause < ZF_STALL_CAUSES ? zf_stall_names[cause] : other;
}

/* Events print 15 digits, so a step's causes may miss its stall by a rounding error. */
static const double rounding_seconds = 1e-9;

static const struct {
    const char *event;
    zf_run_outcome outcome;
} outcomes[] = {
    {"start", ZF_RUN_CUT_SHORT}, {"step", ZF_RUN_CUT_SHORT}, {"end", ZF_RUN_ENDED},
    {"stopped", ZF_RUN_STOPPED}, {"error", ZF_RUN_FAILED},
};

bool zf_run_offloads(const zf_run_totals *totals, const char *mode) {
    const char *offload = json_string_value(json_object_get(totals->job, "offload"));
    return offload && strcmp(offload, mode) == 0;
}

const json_t *zf_run_zenflow(const zf_run_totals *totals, const char *key) {
    return zf_run_offloads(totals, "zenflow")
               ? json_object_get(json_object_get(totals->job, "zenflow"), key)
               : NULL;
}

typedef enum { OPTIONAL, REQUIRED } presence;

static bool add_field(const json_t *object, const char *key, presence need, double *total,
                      zf_error *error) {
    const json_t *value = json_object_get(object, key);
    if (!value && need == OPTIONAL)
        return true;
    if (!json_is_number(value) || json_number_value(value) < 0)
        return zf_fail(error, ZF_BAD_INPUT, "%s: expected a number of 0 or more, found %s", key,
                       zf_json_show(value).text);
    *total += json_number_value(value);
    return true;
}

static bool add_causes(const json_t *stalls, double stall_seconds, zf_run_totals *totals,
                       zf_error *error) {
    for (int cause = 0; cause < ZF_CAUSE_UNATTRIBUTED; cause++) {
        double seconds = 0;
        if (!add_field(stalls, zf_stall_names[cause].key, OPTIONAL, &seconds, error))
            return false;
        totals->cause_seconds[cause] += seconds;
        stall_seconds -= seconds;
    }
    if (stall_seconds > rounding_seconds)
        totals->cause_seconds[ZF_CAUSE_UNATTRIBUTED] += stall_seconds;
    return true;
}

static bool is_warming_up(const json_t *step, const zf_run_totals *totals) {
    const json_t *rounds = zf_run_zenflow(totals, "full_warm_up_rounds");
    return rounds && json_number_value(json_object_get(step, "step")) <= json_number_value(rounds);
}

static bool add_step(const json_t *step, zf_run_totals *totals, zf_error *error) {
    double stall_seconds = 0;
    if (!add_field(step, "seconds", REQUIRED, &totals->seconds, error) ||
        !add_field(step, "stall_seconds", REQUIRED, &stall_seconds, error) ||
        !add_field(step, "d2h_bytes", OPTIONAL, &totals->link_bytes, error) ||
        !add_field(step, "h2d_bytes", OPTIONAL, &totals->link_bytes, error) ||
        !add_field(step, "reselection_bytes", OPTIONAL, &totals->reselection_bytes, error))
        return false;
    totals->steps++;
    totals->dropped_steps += json_is_true(json_object_get(step, "dropped"));
    totals->stall_seconds += stall_seconds;
    if (is_warming_up(step, totals))
        totals->warm_up_stall_seconds += stall_seconds;
    return add_causes(json_object_get(step, "stalls"), stall_seconds, totals, error);
}

static bool add_event(const json_t *event, zf_run_totals *totals, zf_error *error) {
    if (json_object_get(event, "schema") && !zf_document_check(event, "events", error))
        return false;
    const char *kind = json_string_value(json_object_get(event, "event"));
    if (!kind)
        return zf_fail(error, ZF_BAD_INPUT, "expected an event of zf-train, found %s",
                       zf_json_show(event).text);
    for (int64_t i = 0; i < ZF_COUNT(outcomes); i++)
        if (strcmp(kind, outcomes[i].event) == 0)
            totals->outcome = outcomes[i].outcome;
    if (strcmp(kind, "start") == 0) {
        json_decref(totals->job);
        totals->job = json_incref(json_object_get(event, "job"));
    } else if (strcmp(kind, "error") == 0) {
        const char *message = json_string_value(json_object_get(event, "message"));
        snprintf(totals->failure, sizeof totals->failure, "%s", message ? message : "no message");
    }
    return strcmp(kind, "step") != 0 || add_step(event, totals, error);
}

static bool add_lines(FILE *stream, zf_console *console, zf_run_totals *totals, zf_error *error) {
    char *line = NULL;
    size_t capacity = 0;
    int64_t number = 0, events = 0;
    bool added = true;
    for (ssize_t length; added && (length = getline(&line, &capacity, stream)) > 0;) {
        number++;
        if ((ssize_t)strspn(line, " \t\r\n") == length)
            continue;
        json_error_t syntax;
        json_t *event = json_loadb(line, (size_t)length, JSON_ALLOW_NUL, &syntax);
        events += event != NULL;
        if (event)
            added = add_event(event, totals, error);
        else if (events > 0 && line[length - 1] != '\n')
            zf_console_note(console, "line %" PRId64 " is cut off, and is left out", number);
        else
            added = zf_fail(error, ZF_BAD_INPUT,
                            "expected one JSON event a line, as zf-train writes: %s", syntax.text);
        json_decref(event);
    }
    int cause = ferror(stream) ? errno : 0;
    free(line);
    if (!added)
        return zf_fail_in(error, "line %" PRId64, number);
    if (cause)
        return zf_fail(error, ZF_BAD_INPUT, "cannot read: %s", strerror(cause));
    return events > 0 || zf_fail(error, ZF_BAD_INPUT, "no events; did zf-train fail to start?");
}

bool zf_events_read(const char *path, zf_console *console, zf_run_totals *totals, zf_error *error) {
    bool is_stdin = strcmp(path, "-") == 0;
    char *file = !is_stdin && zf_path_is_folder(path) ? zf_path_absolute(path, "events.jsonl")
                                                      : zf_copy_text(path);
    FILE *stream = is_stdin ? stdin : fopen(file, "re");
    *totals = (zf_run_totals){0};
    bool read = stream ? add_lines(stream, console, totals, error)
                       : zf_fail(error, ZF_BAD_INPUT, "cannot open: %s", strerror(errno));
    if (stream && !is_stdin)
        fclose(stream);
    if (!read) {
        zf_error_prefix(error, "%s", zf_path_shown(file));
        zf_run_totals_free(totals);
    }
    free(file);
    return read;
}

void zf_run_totals_free(zf_run_totals *totals) {
    json_decref(totals->job);
    totals->job = NULL;
}

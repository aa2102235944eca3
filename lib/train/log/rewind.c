#include "train/log/rewind.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/json.h"
#include "base/json_text.h"
#include "job/rule.h"

/* The end of a file that is to go. */
typedef struct {
    int64_t kept_bytes, lines;
} tail;

static bool cut(FILE *file, const char *name, tail end, zf_error *error) {
    return (!ferror(file) && (end.lines == 0 || ftruncate(fileno(file), end.kept_bytes) == 0)) ||
           zf_fail(error, ZF_FAILED, "%s: cannot go back to the checkpoint: %m", name);
}

static bool is_cut_off(const zf_line *line) {
    return line->text[line->size - 1] != '\n';
}

static bool is_step_after(const zf_line *line, int64_t step) {
    json_t *event = zf_json_parse(line->text, line->size, JSON_ALLOW_NUL, NULL);
    bool is_after = event && zf_value_is(json_object_get(event, "event"), "step") &&
                    zf_integer_at(event, "step") > step;
    json_decref(event);
    return is_after;
}

bool zf_rewind_events(FILE *events, int64_t step, int64_t *cut_lines, zf_error *error) {
    zf_line line = {0};
    tail end = {0};
    while (zf_line_read(&line, events)) {
        if (step == 0 || end.lines > 0 || is_cut_off(&line) || is_step_after(&line, step))
            end.lines++;
        else
            end.kept_bytes += line.size;
    }
    free(line.text);
    *cut_lines = end.lines;
    return cut(events, "events.jsonl", end, error);
}

static tail rows_after(FILE *table, int64_t records) {
    zf_line line = {0};
    tail end = {0};
    while (zf_line_read(&line, table)) {
        if (is_cut_off(&line) || strtoll(line.text, NULL, 10) > records)
            end.lines++;
        else
            end = (tail){.kept_bytes = ftell(table)};
    }
    free(line.text);
    return end;
}

bool zf_rewind_table(const char *path, int64_t records, int64_t most_rows, zf_error *error) {
    FILE *table = fopen(path, "r+e");
    if (!table)
        return true; /* writing to it will tell if that is a fault */
    tail end = rows_after(table, records);
    bool rewound = end.lines > most_rows || cut(table, path, end, error);
    fclose(table);
    return rewound;
}

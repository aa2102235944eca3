/* The report in a terminal: where the time went, its course, a timeline, and advice. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/integers.h"
#include "base/text.h"
#include "bench/stalls.h"
#include "bench/stalls/strip.h"

enum { COURSE_ROWS = 8, TRACK_NAME_WIDTH = 9, TIME_WIDTH = 9, PERCENT_WIDTH = 8 };

static void print_paragraph(const zf_terminal *terminal, char *text) {
    zf_terminal_wrap(terminal, "", text);
    free(text);
}

static void print_shares(const zf_terminal *terminal, const zf_stretch *total) {
    zf_time_share shares[ZF_MOST_TIME_SHARES];
    for (int i = 0, count = zf_time_shares(total, shares); i < count; i++) {
        int indent = shares[i].is_cause ? 2 : 0;
        fprintf(terminal->stream, "%s%*s%-*s %9s %6.1f%%\n", i == 0 ? "\n" : "", indent, "",
                20 - indent, shares[i].words, zf_show_moment(shares[i].seconds).text,
                shares[i].percent);
    }
}

static void print_heading(const zf_terminal *terminal, int label_width, const char *label,
                          const char *time) {
    fprintf(terminal->stream, "%-*s%*s%*s\n", label_width, label, TIME_WIDTH, time, PERCENT_WIDTH,
            "stalled");
}

/* The bar fills the line if the stretch's steps take `full_seconds` each. */
static void print_row(zf_canvas *canvas, int label_width, const zf_stretch *row,
                      double full_seconds) {
    FILE *stream = canvas->terminal->stream;
    double mean = zf_stretch_whole(row) / (double)zf_max(row->steps, 1);
    fprintf(stream, "%-*s%*s", label_width, zf_label_steps(row->first_step, row->last_step).text,
            TIME_WIDTH, zf_show_moment(mean).text);
    if (row->seconds > 0)
        fprintf(stream, "%*.1f%% ", PERCENT_WIDTH - 1, 100 * row->stall_seconds / row->seconds);
    else
        fprintf(stream, "%*s ", PERCENT_WIDTH, "-");
    int room = zf_strip_width(canvas->terminal, label_width + TIME_WIDTH + PERCENT_WIDTH + 1);
    double filled = full_seconds > 0 ? fmin(1, mean / full_seconds) : 1;
    zf_draw_bar(canvas, row, (int)lround(room * filled));
}

static double longest_mean(const zf_stretch *rows, int64_t count) {
    double longest = 0;
    for (int64_t i = 0; i < count; i++)
        longest = fmax(longest, zf_stretch_whole(&rows[i]) / (double)rows[i].steps);
    return longest;
}

static void print_course(const zf_terminal *terminal, const zf_history *history) {
    zf_stretch rows[COURSE_ROWS] = {0};
    int64_t each = zf_divide_up(history->count, COURSE_ROWS),
            count = zf_divide_up(history->count, each);
    for (int64_t i = 0; i < history->count; i++)
        zf_stretch_add(&rows[i / each], &history->stretches[i]);
    size_t label_width = strlen("steps");
    for (int64_t i = 0; i < count; i++) {
        size_t width = strlen(zf_label_steps(rows[i].first_step, rows[i].last_step).text);
        label_width = width > label_width ? width : label_width;
    }
    zf_canvas canvas = {.terminal = terminal};
    fputc('\n', terminal->stream);
    print_heading(terminal, (int)label_width, "steps", "each");
    for (int64_t i = 0; i < count; i++)
        print_row(&canvas, (int)label_width, &rows[i], longest_mean(rows, count));
    zf_draw_legend(&canvas);
}

static void print_ruler(FILE *stream, zf_scene scene, int width) {
    fprintf(stream, "%-*s", TRACK_NAME_WIDTH, "step");
    double begin = 0;
    for (int64_t i = 0, column = 0; i < scene.count; i++) {
        int64_t at = lround(width * begin / scene.seconds), step = scene.steps[i].step;
        zf_stretch_label label = zf_label_steps(step, step);
        if (at >= column && at + (int64_t)strlen(label.text) < width)
            column += fprintf(stream, "%*s|%s", (int)(at - column), "", label.text);
        begin += scene.steps[i].seconds;
    }
    fputc('\n', stream);
}

static void print_timeline(const zf_terminal *terminal, zf_scene scene) {
    int width = zf_strip_width(terminal, TRACK_NAME_WIDTH);
    zf_canvas canvas = {.terminal = terminal};
    fputc('\n', terminal->stream);
    print_paragraph(terminal,
                    zf_format("Timeline of %s, at %s a column", zf_show_moment(scene.seconds).text,
                              zf_show_moment(scene.seconds / width).text));
    print_ruler(terminal->stream, scene, width);
    for (zf_track track = 0; track < ZF_TRACK_COUNT; track++)
        if (zf_scene_uses(scene, track)) {
            fprintf(terminal->stream, "%-*s", TRACK_NAME_WIDTH, zf_track_names[track]);
            zf_draw_track(&canvas, scene, track, width);
        }
    zf_draw_legend(&canvas);
}

void zf_stalls_print(const zf_terminal *terminal, const zf_past_run *run) {
    print_paragraph(terminal, zf_stalls_headline(run));
    print_shares(terminal, &run->total);
    if (run->total.seconds > 0)
        print_course(terminal, &run->history);
    zf_scene scene = zf_history_scene(&run->history, run->history.recorded_count);
    if (scene.seconds > 0)
        print_timeline(terminal, scene);
    json_t *advice = zf_stalls_advice(run);
    for (size_t i = 0; i < json_array_size(advice); i++) {
        fputs(i == 0 ? "\n" : "", terminal->stream);
        zf_terminal_wrap(terminal, "- ", json_string_value(json_array_get(advice, i)));
    }
    json_decref(advice);
}

enum { STEP_WIDTH = 7 };

void zf_stalls_print_heading(const zf_terminal *terminal) {
    zf_canvas canvas = {.terminal = terminal};
    for (int activity = 0; activity <= ZF_ACTIVITY_COMPUTE; activity++)
        canvas.shows[activity] = true;
    zf_draw_legend(&canvas);
    print_heading(terminal, STEP_WIDTH, "step", "took");
}

void zf_stalls_print_step(const zf_terminal *terminal, const zf_stretch *step) {
    print_row(&(zf_canvas){.terminal = terminal}, STEP_WIDTH, step, 0);
}

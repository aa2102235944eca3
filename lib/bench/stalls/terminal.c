/* The report in a terminal: where the time went, how that changed over the run, a timeline, and
 * advice. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/integers.h"
#include "base/json.h"
#include "base/text.h"
#include "bench/stalls/history.h"
#include "bench/stalls/report.h"

/* Time drawn as a row of characters. */

/* Remembers what has been drawn, for the legend. */
typedef struct {
    const zf_terminal *terminal;
    bool shows[ZF_ACTIVITY_COUNT], shows_trace;
} text_canvas;

enum { MOST_CELLS = 160, IDLE = ZF_ACTIVITY_COUNT };

/* How much of a cell each activity fills, and idleness. */
typedef double cell_fractions[IDLE + 1];

static const double nothing = 1e-9;

/* The cells that fit after `used` columns. */
static int strip_width(const zf_terminal *terminal, int used) {
    return (int)zf_min(zf_max(terminal->columns - used, 1), MOST_CELLS);
}

static void draw_cells(text_canvas *canvas, int index, int count) {
    const zf_terminal *terminal = canvas->terminal;
    zf_activity activity = zf_activity_of(index);
    if (count <= 0)
        return;
    canvas->shows[index] = true;
    if (terminal->has_colour)
        fprintf(terminal->stream, "\033[%s%dm", index < ZF_CAUSE_COUNT ? "7;" : "",
                activity.ansi_colour);
    for (int i = 0; i < count; i++)
        fputs(terminal->has_utf8 && activity.utf8 ? activity.utf8 : activity.ascii,
              terminal->stream);
    if (terminal->has_colour)
        fputs("\033[m", terminal->stream);
}

/* Each ends the line. */
static void draw_bar(text_canvas *canvas, const zf_step_sums *sums, int width) {
    double whole = zf_wall_seconds(sums), seconds = 0;
    for (int i = 0, drawn = 0; whole > 0 && i <= ZF_CAUSE_COUNT; i++) {
        int activity = i == 0 ? ZF_ACTIVITY_COMPUTE : i - 1;
        seconds += zf_activity_seconds(sums, activity);
        int end = (int)lround(width * seconds / whole);
        draw_cells(canvas, activity, end - drawn);
        drawn = end;
    }
    fputc('\n', canvas->terminal->stream);
}

static void cover(cell_fractions *cells, int width, int activity, double begin, double end) {
    for (int cell = (int)begin; cell < width && cell < end; cell++)
        cells[cell][activity] += fmin(end, cell + 1) - fmax(begin, cell);
}

/* A phase's span includes its waits, so their part of a cell is subtracted from it. */
static void settle(cell_fractions filled) {
    double waiting = 0, working = 0;
    for (int activity = 0; activity < ZF_ACTIVITY_COUNT; activity++)
        *(activity < ZF_CAUSE_COUNT ? &waiting : &working) += filled[activity];
    double left = fmax(0, working - waiting);
    for (int activity = ZF_CAUSE_COUNT; working > 0 && activity < ZF_ACTIVITY_COUNT; activity++)
        filled[activity] *= left / working;
    filled[IDLE] = fmax(0, 1 - waiting - left);
}

/* Picks a cell's activity by error diffusion: one that loses a cell carries its part over to later
 * cells. So many short waits show in proportion, where a majority vote would hide them all. */
static int choose(const cell_fractions filled, cell_fractions owed) {
    int chosen = -1;
    for (int activity = 0; activity <= IDLE; activity++) {
        owed[activity] += filled[activity];
        if (filled[activity] > nothing && (chosen < 0 || owed[activity] > owed[chosen]))
            chosen = activity;
    }
    chosen = chosen < 0 ? IDLE : chosen;
    owed[chosen]--;
    return chosen;
}

static void draw_track(text_canvas *canvas, zf_timeline_view view, zf_track track, int width) {
    cell_fractions cells[MOST_CELLS] = {0}, owed = {0};
    double start = 0;
    for (const zf_recorded_step *step = view.steps; step < view.steps + view.count; step++) {
        for (int64_t i = 0; i < step->count; i++) {
            zf_busy_span span = step->spans[i];
            if (zf_drawn_track(span.activity) == track)
                cover(cells, width, span.activity,
                      width * (start + span.begin_seconds) / view.seconds,
                      width * (start + span.end_seconds) / view.seconds);
        }
        start += step->seconds;
    }
    for (int cell = 0; cell < width; cell++) {
        settle(cells[cell]);
        int chosen = choose(cells[cell], owed);
        bool has_trace = chosen == IDLE && cells[cell][IDLE] < 1 - nothing;
        canvas->shows_trace |= has_trace;
        if (chosen == IDLE)
            fputc(has_trace ? '.' : ' ', canvas->terminal->stream);
        else
            draw_cells(canvas, chosen, 1);
    }
    fputc('\n', canvas->terminal->stream);
}

static int begin_entry(const zf_terminal *terminal, int column, const char *words) {
    int width = (int)(strlen("  x ") + strlen(words));
    bool breaks = column > 0 && column + width > terminal->columns;
    fputs(breaks ? "\n  " : "  ", terminal->stream);
    return (breaks ? 0 : column) + width;
}

/* A track's name says all about copies. */
static bool needs_legend(int activity) {
    zf_track track = zf_drawn_track(activity);
    return track == ZF_DEVICE_TRACK || track == ZF_HOST_TRACK;
}

static void draw_legend(text_canvas *canvas) {
    FILE *stream = canvas->terminal->stream;
    int column = 0;
    for (int i = 0; i < ZF_ACTIVITY_COUNT; i++) {
        int activity = (i + ZF_CAUSE_COUNT) % ZF_ACTIVITY_COUNT;
        if (!canvas->shows[activity] || !needs_legend(activity))
            continue;
        zf_activity_words words = zf_activity_words_of(activity);
        column = begin_entry(canvas->terminal, column, words.text);
        draw_cells(canvas, activity, 1);
        fprintf(stream, " %s", words.text);
    }
    if (canvas->shows_trace) {
        column = begin_entry(canvas->terminal, column, "briefly busy");
        fputs(". briefly busy", stream);
    }
    fputs(column > 0 ? "\n" : "", stream);
}

/* The report */

enum { HISTORY_ROWS = 8, TRACK_NAME_WIDTH = 9, TIME_WIDTH = 9, PERCENT_WIDTH = 8 };

static void print_paragraph(const zf_terminal *terminal, char *text) {
    zf_terminal_wrap(terminal, "", text);
    free(text);
}

static void print_times(const zf_terminal *terminal, const zf_step_sums *total) {
    zf_time_row rows[ZF_MOST_TIME_ROWS];
    for (int i = 0, count = zf_time_rows(total, rows); i < count; i++) {
        int indent = rows[i].is_cause ? 2 : 0;
        fprintf(terminal->stream, "%s%*s%-*s %9s %6.1f%%\n", i == 0 ? "\n" : "", indent, "",
                20 - indent, rows[i].words, zf_show_short_seconds(rows[i].seconds).text,
                rows[i].percent);
    }
}

static void print_heading(const zf_terminal *terminal, int label_width, const char *label,
                          const char *time) {
    fprintf(terminal->stream, "%-*s%*s%*s\n", label_width, label, TIME_WIDTH, time, PERCENT_WIDTH,
            "stalled");
}

/* The bar fills the line if the row's steps take `full_seconds` each. */
static void print_row(text_canvas *canvas, int label_width, const zf_step_sums *row,
                      double full_seconds) {
    FILE *stream = canvas->terminal->stream;
    double mean = zf_wall_seconds(row) / (double)zf_max(row->steps, 1);
    fprintf(stream, "%-*s%*s", label_width, zf_label_steps(row->first_step, row->last_step).text,
            TIME_WIDTH, zf_show_short_seconds(mean).text);
    if (row->seconds > 0)
        fprintf(stream, "%*.1f%% ", PERCENT_WIDTH - 1, 100 * row->stall_seconds / row->seconds);
    else
        fprintf(stream, "%*s ", PERCENT_WIDTH, "-");
    int room = strip_width(canvas->terminal, label_width + TIME_WIDTH + PERCENT_WIDTH + 1);
    double filled = full_seconds > 0 ? fmin(1, mean / full_seconds) : 1;
    draw_bar(canvas, row, (int)lround(room * filled));
}

static double longest_mean(const zf_step_sums *rows, int64_t count) {
    double longest = 0;
    for (int64_t i = 0; i < count; i++)
        longest = fmax(longest, zf_wall_seconds(&rows[i]) / (double)rows[i].steps);
    return longest;
}

static void print_history(const zf_terminal *terminal, const zf_history *history) {
    zf_step_sums rows[HISTORY_ROWS] = {0};
    int64_t each = zf_divide_up(history->count, HISTORY_ROWS),
            count = zf_divide_up(history->count, each);
    for (int64_t i = 0; i < history->count; i++)
        zf_step_sums_add(&rows[i / each], &history->buckets[i]);
    size_t label_width = strlen("steps");
    for (int64_t i = 0; i < count; i++) {
        size_t width = strlen(zf_label_steps(rows[i].first_step, rows[i].last_step).text);
        label_width = width > label_width ? width : label_width;
    }
    text_canvas canvas = {.terminal = terminal};
    fputc('\n', terminal->stream);
    print_heading(terminal, (int)label_width, "steps", "each");
    for (int64_t i = 0; i < count; i++)
        print_row(&canvas, (int)label_width, &rows[i], longest_mean(rows, count));
    draw_legend(&canvas);
}

static void print_ruler(FILE *stream, zf_timeline_view view, int width) {
    fprintf(stream, "%-*s", TRACK_NAME_WIDTH, "step");
    double begin = 0;
    for (int64_t i = 0, column = 0; i < view.count; i++) {
        int64_t at = lround(width * begin / view.seconds), step = view.steps[i].step;
        zf_steps_label label = zf_label_steps(step, step);
        if (at >= column && at + (int64_t)strlen(label.text) < width)
            column += fprintf(stream, "%*s|%s", (int)(at - column), "", label.text);
        begin += view.steps[i].seconds;
    }
    fputc('\n', stream);
}

static void print_timeline(const zf_terminal *terminal, zf_timeline_view view) {
    int width = strip_width(terminal, TRACK_NAME_WIDTH);
    text_canvas canvas = {.terminal = terminal};
    fputc('\n', terminal->stream);
    print_paragraph(terminal, zf_format("Timeline of %s, at %s a column",
                                        zf_show_short_seconds(view.seconds).text,
                                        zf_show_short_seconds(view.seconds / width).text));
    print_ruler(terminal->stream, view, width);
    for (zf_track track = 0; track < ZF_TRACK_COUNT; track++)
        if (zf_view_uses(view, track)) {
            fprintf(terminal->stream, "%-*s", TRACK_NAME_WIDTH, zf_track_names[track]);
            draw_track(&canvas, view, track, width);
        }
    draw_legend(&canvas);
}

void zf_stalls_print(const zf_terminal *terminal, const zf_run_log *run) {
    print_paragraph(terminal, zf_stalls_headline(run));
    print_times(terminal, &run->total);
    if (run->total.seconds > 0)
        print_history(terminal, &run->history);
    zf_timeline_view view = zf_history_view(&run->history, run->history.recorded_count);
    if (view.seconds > 0)
        print_timeline(terminal, view);
    json_t *advice = zf_stalls_advice(run);
    for (size_t i = 0; i < json_array_size(advice); i++) {
        fputs(i == 0 ? "\n" : "", terminal->stream);
        zf_terminal_wrap(terminal, "- ", zf_string_in(advice, i));
    }
    json_decref(advice);
}

enum { STEP_WIDTH = 7 };

void zf_stalls_print_heading(const zf_terminal *terminal) {
    text_canvas canvas = {.terminal = terminal};
    for (int activity = 0; activity <= ZF_ACTIVITY_COMPUTE; activity++)
        canvas.shows[activity] = true;
    draw_legend(&canvas);
    print_heading(terminal, STEP_WIDTH, "step", "took");
}

void zf_stalls_print_step(const zf_terminal *terminal, const zf_step_sums *step) {
    print_row(&(text_canvas){.terminal = terminal}, STEP_WIDTH, step, 0);
}

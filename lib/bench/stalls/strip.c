#include "bench/stalls/strip.h"

#include <math.h>
#include <string.h>

#include "base/integers.h"

enum { MOST_CELLS = 160, IDLE = ZF_ACTIVITY_COUNT };

/* How much of a cell each activity fills, and idleness. */
typedef double cell_shares[IDLE + 1];

static const double nothing = 1e-9;

int zf_strip_width(const zf_terminal *terminal, int used) {
    return (int)zf_min(zf_max(terminal->columns - used, 1), MOST_CELLS);
}

static void draw_cells(zf_canvas *canvas, int index, int count) {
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

void zf_draw_bar(zf_canvas *canvas, const zf_stretch *stretch, int width) {
    double whole = zf_stretch_whole(stretch), seconds = 0;
    for (int i = 0, drawn = 0; whole > 0 && i <= ZF_CAUSE_COUNT; i++) {
        int activity = i == 0 ? ZF_ACTIVITY_COMPUTE : i - 1;
        seconds += zf_stretch_part(stretch, activity);
        int end = (int)lround(width * seconds / whole);
        draw_cells(canvas, activity, end - drawn);
        drawn = end;
    }
    fputc('\n', canvas->terminal->stream);
}

static void cover(cell_shares *cells, int width, int activity, double begin, double end) {
    for (int cell = (int)begin; cell < width && cell < end; cell++)
        cells[cell][activity] += fmin(end, cell + 1) - fmax(begin, cell);
}

/* A phase includes its waits, so they take their share of a cell from it. */
static void settle(cell_shares shares) {
    double waiting = 0, working = 0;
    for (int activity = 0; activity < ZF_ACTIVITY_COUNT; activity++)
        *(activity < ZF_CAUSE_COUNT ? &waiting : &working) += shares[activity];
    double left = fmax(0, working - waiting);
    for (int activity = ZF_CAUSE_COUNT; working > 0 && activity < ZF_ACTIVITY_COUNT; activity++)
        shares[activity] *= left / working;
    shares[IDLE] = fmax(0, 1 - waiting - left);
}

/* What loses a cell is owed its share, and wins a later one that it has a part in. So many short
 * waits show in proportion, where a plain majority would hide them all. */
static int choose(const cell_shares shares, cell_shares owed) {
    int chosen = -1;
    for (int activity = 0; activity <= IDLE; activity++) {
        owed[activity] += shares[activity];
        if (shares[activity] > nothing && (chosen < 0 || owed[activity] > owed[chosen]))
            chosen = activity;
    }
    chosen = chosen < 0 ? IDLE : chosen;
    owed[chosen]--;
    return chosen;
}

void zf_draw_track(zf_canvas *canvas, zf_scene scene, zf_track track, int width) {
    cell_shares cells[MOST_CELLS] = {0}, owed = {0};
    double start = 0;
    for (const zf_recorded_step *step = scene.steps; step < scene.steps + scene.count; step++) {
        for (int64_t i = 0; i < step->count; i++) {
            zf_busy_span span = step->spans[i];
            if (zf_drawn_track(span.activity) == track)
                cover(cells, width, span.activity,
                      width * (start + span.begin_seconds) / scene.seconds,
                      width * (start + span.end_seconds) / scene.seconds);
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

void zf_draw_legend(zf_canvas *canvas) {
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

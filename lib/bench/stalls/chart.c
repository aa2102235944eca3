/* Within a plot, x counts the steps that were read and y runs from 0 at the top to 100. */
#include "bench/stalls/chart.h"

#include <inttypes.h>
#include <math.h>

#include "base/integers.h"
#include "bench/stalls.h"

enum { PLOT_PIXELS = 180, TICKS = 4, MOST_DOTTED = 32 };

static const double least_visible_share = 1e-3; /* of a plot's height */

typedef struct {
    FILE *page;
    const zf_history *history;
    double low, high, tick;
    zf_shown (*show)(double);
} plot;

void zf_chart_swatch(FILE *page, int activity) {
    fprintf(page, "<i class=\"swatch a%d\"></i>", activity);
}

void zf_chart_legend(FILE *page, const bool shows[ZF_ACTIVITY_COUNT]) {
    fputs("<p class=\"legend\">", page);
    for (int i = 0; i < ZF_ACTIVITY_COUNT; i++) {
        int activity = (i + ZF_CAUSE_COUNT) % ZF_ACTIVITY_COUNT;
        if (!shows[activity])
            continue;
        fputs("<span>", page);
        zf_chart_swatch(page, activity);
        fprintf(page, "%s</span> ", zf_activity_words_of(activity).text);
    }
    fputs("</p>\n", page);
}

void zf_chart_label_steps(FILE *page) {
    fputs("<text y=\"100%\" dx=\"-8\" dy=\"20\" text-anchor=\"end\">step</text>", page);
}

/* 1, 2 or 5 times a power of ten, so that at most TICKS of them cover `range`. */
static double round_tick(double range) {
    double least = fmax(range / TICKS, 1e-9), power = pow(10, floor(log10(least)));
    return power * (least <= power ? 1 : least <= 2 * power ? 2 : least <= 5 * power ? 5 : 10);
}

static int64_t steps_before(const zf_history *history, int64_t index) {
    return index << history->doublings;
}

static int64_t all_steps(const zf_history *history) {
    return steps_before(history, history->count - 1) + history->stretches[history->count - 1].steps;
}

static double y_of(const plot *self, double value) {
    return 100 * (self->high - value) / (self->high - self->low);
}

static void write_step_axis(const plot *self) {
    const zf_history *history = self->history;
    int64_t steps = all_steps(history), tick = zf_max(llround(round_tick((double)steps)), 1);
    for (int64_t place = tick - 1; place < steps; place += tick) {
        int64_t index = place >> history->doublings;
        fprintf(self->page,
                "<text x=\"%.2f%%\" y=\"100%%\" dy=\"20\" text-anchor=\"middle\">%" PRId64
                "</text>",
                100 * ((double)place + 0.5) / (double)steps,
                history->stretches[index].first_step + place - steps_before(history, index));
    }
    zf_chart_label_steps(self->page);
}

/* Widens the range to whole ticks, which are `unit` times a round number. */
static void open_plot(plot *self, const char *label, double unit) {
    self->tick = unit * round_tick(fmax(self->high - self->low, self->high / 1000) / unit);
    self->low = self->tick * floor(self->low / self->tick);
    int ticks = (int)fmax(1, ceil((self->high - self->low) / self->tick));
    self->high = self->low + ticks * self->tick;
    fprintf(self->page, "<figure><svg height=\"%d\" role=\"img\" aria-label=\"%s\">", PLOT_PIXELS,
            label);
    for (int i = 0; i <= ticks; i++) {
        double value = self->low + i * self->tick, y = y_of(self, value);
        fprintf(self->page,
                "<line x2=\"100%%\" y1=\"%.2f%%\" y2=\"%.2f%%\"/>"
                "<text y=\"%.2f%%\" dx=\"-8\" dy=\"4\" text-anchor=\"end\">%s</text>",
                y, y, y, self->show(value).text);
    }
    write_step_axis(self);
    fprintf(self->page, "\n<svg viewBox=\"0 0 %" PRId64 " 100\" preserveAspectRatio=\"none\">\n",
            all_steps(self->history));
}

static void close_plot(const plot *self) {
    fputs("</svg></svg></figure>\n", self->page);
}

static zf_shown show_number(double value) {
    zf_shown shown;
    snprintf(shown.text, sizeof shown.text, "%.5g", value);
    return shown;
}

static zf_shown show_size(double bytes) {
    return zf_show_bytes(llround(bytes));
}

static double mean_of(const zf_stretch *stretch, double sum) {
    return sum / (double)stretch->steps;
}

static void write_bar(const plot *self, int64_t index, bool shows[ZF_ACTIVITY_COUNT]) {
    const zf_stretch *stretch = &self->history->stretches[index];
    double top = 0, gap = self->history->count <= 2 * (int64_t)MOST_DOTTED ? 0.08 : 0;
    for (int i = 0; i <= ZF_CAUSE_COUNT; i++) {
        int activity = i == 0 ? ZF_ACTIVITY_COMPUTE : i - 1;
        double seconds = mean_of(stretch, zf_stretch_part(stretch, activity));
        top += seconds;
        if (seconds < least_visible_share * self->high)
            continue;
        shows[activity] = true;
        fprintf(self->page,
                "<rect class=\"a%d\" x=\"%.2f\" y=\"%.2f\" width=\"%.2f\" height=\"%.2f\">"
                "<title>step %s, %s: %s</title></rect>\n",
                activity, (double)steps_before(self->history, index) + gap, y_of(self, top),
                (double)stretch->steps - 2 * gap, 100 * seconds / self->high,
                zf_label_steps(stretch->first_step, stretch->last_step).text,
                zf_activity_words_of(activity).text, zf_show_moment(seconds).text);
    }
}

void zf_chart_time(FILE *page, const zf_history *history) {
    plot self = {.page = page, .history = history, .show = zf_show_moment};
    for (const zf_stretch *at = history->stretches; at < history->stretches + history->count; at++)
        self.high = fmax(self.high, mean_of(at, zf_stretch_whole(at)));
    bool shows[ZF_ACTIVITY_COUNT] = {0};
    open_plot(&self, "Time of a step, by cause", 1);
    for (int64_t i = 0; i < history->count; i++)
        write_bar(&self, i, shows);
    close_plot(&self);
    zf_chart_legend(page, shows);
}

/* NAN where a stretch has no value. */
typedef double series(const zf_stretch *);

static double training_loss(const zf_stretch *stretch) {
    return stretch->losses > 0 ? stretch->loss / (double)stretch->losses : NAN;
}

static double held_out_loss(const zf_stretch *stretch) {
    return stretch->was_evaluated ? stretch->held_out_loss : NAN;
}

static double download_bytes(const zf_stretch *stretch) {
    return mean_of(stretch, stretch->d2h_bytes);
}

static double upload_bytes(const zf_stretch *stretch) {
    return mean_of(stretch, stretch->h2d_bytes);
}

/* Returns whether the series has any value. */
static bool make_room(plot *self, series *value_of) {
    bool has_any = false;
    for (int64_t i = 0; i < self->history->count; i++) {
        double value = value_of(&self->history->stretches[i]);
        self->low = fmin(self->low, value);
        self->high = fmax(self->high, value);
        has_any |= !isnan(value);
    }
    return has_any;
}

/* A line of no length with round ends stays round when the plot is stretched. */
static void write_dot(const plot *self, const char *style, double x, double value) {
    if (!isnan(value))
        fprintf(self->page, "<path class=\"dot %s\" d=\"M%.1f %.2fh0\"><title>%s</title></path>\n",
                style, x, y_of(self, value), self->show(value).text);
}

static double middle_of(const zf_history *history, int64_t index) {
    return (double)steps_before(history, index) + (double)history->stretches[index].steps / 2;
}

static void write_line(const plot *self, const char *style, series *value_of) {
    const zf_history *history = self->history;
    fprintf(self->page, "<path class=\"%s\" d=\"", style);
    char pen = 'M';
    for (int64_t i = 0; i < history->count; i++) {
        double value = value_of(&history->stretches[i]);
        if (!isnan(value))
            fprintf(self->page, "%c%.1f %.2f", pen, middle_of(history, i), y_of(self, value));
        pen = isnan(value) ? 'M' : 'L';
    }
    fputs("\"/>\n", self->page);
    for (int64_t i = 0; history->count <= MOST_DOTTED && i < history->count; i++)
        write_dot(self, style, middle_of(history, i), value_of(&history->stretches[i]));
}

void zf_chart_loss(FILE *page, const zf_history *history) {
    double first = held_out_loss(&history->before);
    plot self = {
        .page = page, .history = history, .low = first, .high = first, .show = show_number};
    bool has_held_out = make_room(&self, held_out_loss) || !isnan(first);
    if (!make_room(&self, training_loss) && !has_held_out) {
        fputs("<p>The events hold no finite loss.</p>\n", page);
        return;
    }
    open_plot(&self, "Loss", 1);
    write_line(&self, "training", training_loss);
    write_dot(&self, "held-out", 0, first);
    for (int64_t i = 0; i < history->count; i++)
        write_dot(&self, "held-out",
                  (double)(steps_before(history, i) + history->stretches[i].steps),
                  held_out_loss(&history->stretches[i]));
    close_plot(&self);
    fprintf(page,
            "<p class=\"legend\"><span><i class=\"swatch training\"></i>training</span> %s</p>\n",
            has_held_out ? "<span><i class=\"swatch held-out\"></i>held out</span>" : "");
}

void zf_chart_traffic(FILE *page, const zf_history *history) {
    static const struct {
        const char *span;
        series *value_of;
    } directions[] = {{"download", download_bytes}, {"upload", upload_bytes}};
    plot self = {.page = page, .history = history, .high = TICKS, .show = show_size};
    bool shows[ZF_ACTIVITY_COUNT] = {0};
    make_room(&self, download_bytes);
    make_room(&self, upload_bytes);
    open_plot(&self, "Traffic of a step", pow(1024, floor(log2(self.high) / 10)));
    for (int i = 0; i < 2; i++) {
        char style[24];
        int activity = zf_activity_named(directions[i].span);
        snprintf(style, sizeof style, "a%d%s", activity, i > 0 ? " dashed" : "");
        write_line(&self, style, directions[i].value_of);
        shows[activity] = true;
    }
    close_plot(&self);
    zf_chart_legend(page, shows);
}

/* The report as one web page. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/integers.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "bench/stalls/history.h"
#include "bench/stalls/report.h"

/* Pictures of a run, as SVG within HTML. They stretch to the page's width while their text keeps
 * its size, and take their style from the page. */

enum { PLOT_PIXELS = 180, TICKS = 4, MOST_DOTTED = 32 };

/* Within a plot, x counts the steps that were read and y runs from 0 at the top to 100. */

static const double least_visible_height = 1e-3; /* of a plot's height */

typedef struct {
    FILE *page;
    const zf_history *history;
    double low, high, tick;
    zf_shown (*show)(double);
} plot;

/* A small square in an activity's colour. */
static void write_swatch(FILE *page, int activity) {
    fprintf(page, "<i class=\"swatch a%d\"></i>", activity);
}

static void write_legend(FILE *page, const bool shows[ZF_ACTIVITY_COUNT]) {
    fputs("<p class=\"legend\">", page);
    for (int i = 0; i < ZF_ACTIVITY_COUNT; i++) {
        int activity = (i + ZF_CAUSE_COUNT) % ZF_ACTIVITY_COUNT;
        if (!shows[activity])
            continue;
        fputs("<span>", page);
        write_swatch(page, activity);
        fprintf(page, "%s</span> ", zf_activity_words_of(activity).text);
    }
    fputs("</p>\n", page);
}

/* The word beside the step numbers under a picture. */
static void label_step_axis(FILE *page) {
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
    return steps_before(history, history->count - 1) + history->buckets[history->count - 1].steps;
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
                history->buckets[index].first_step + place - steps_before(history, index));
    }
    label_step_axis(self->page);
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

static double mean_of(const zf_step_sums *sums, double sum) {
    return sum / (double)sums->steps;
}

static void write_bar(const plot *self, int64_t index, bool shows[ZF_ACTIVITY_COUNT]) {
    const zf_step_sums *sums = &self->history->buckets[index];
    double top = 0, gap = self->history->count <= 2 * (int64_t)MOST_DOTTED ? 0.08 : 0;
    for (int i = 0; i <= ZF_CAUSE_COUNT; i++) {
        int activity = i == 0 ? ZF_ACTIVITY_COMPUTE : i - 1;
        double seconds = mean_of(sums, zf_activity_seconds(sums, activity));
        top += seconds;
        if (seconds < least_visible_height * self->high)
            continue;
        shows[activity] = true;
        fprintf(self->page,
                "<rect class=\"a%d\" x=\"%.2f\" y=\"%.2f\" width=\"%.2f\" height=\"%.2f\">"
                "<title>step %s, %s: %s</title></rect>\n",
                activity, (double)steps_before(self->history, index) + gap, y_of(self, top),
                (double)sums->steps - 2 * gap, 100 * seconds / self->high,
                zf_label_steps(sums->first_step, sums->last_step).text,
                zf_activity_words_of(activity).text, zf_show_short_seconds(seconds).text);
    }
}

static void chart_time(FILE *page, const zf_history *history) {
    plot self = {.page = page, .history = history, .show = zf_show_short_seconds};
    for (const zf_step_sums *at = history->buckets; at < history->buckets + history->count; at++)
        self.high = fmax(self.high, mean_of(at, zf_wall_seconds(at)));
    bool shows[ZF_ACTIVITY_COUNT] = {0};
    open_plot(&self, "Time of a step, by cause", 1);
    for (int64_t i = 0; i < history->count; i++)
        write_bar(&self, i, shows);
    close_plot(&self);
    write_legend(page, shows);
}

/* NAN where a bucket has no value. */
typedef double series(const zf_step_sums *);

static double training_loss(const zf_step_sums *sums) {
    return sums->losses > 0 ? sums->loss / (double)sums->losses : NAN;
}

static double held_out_loss(const zf_step_sums *sums) {
    return sums->was_evaluated ? sums->held_out_loss : NAN;
}

static double learning_rate(const zf_step_sums *sums) {
    return mean_of(sums, sums->learning_rate);
}

static double download_bytes(const zf_step_sums *sums) {
    return mean_of(sums, sums->d2h_bytes);
}

static double upload_bytes(const zf_step_sums *sums) {
    return mean_of(sums, sums->h2d_bytes);
}

/* Returns whether the series has any value. */
static bool make_room(plot *self, series *value_of) {
    bool has_any = false;
    for (int64_t i = 0; i < self->history->count; i++) {
        double value = value_of(&self->history->buckets[i]);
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
    return (double)steps_before(history, index) + (double)history->buckets[index].steps / 2;
}

static void write_line(const plot *self, const char *style, series *value_of) {
    const zf_history *history = self->history;
    fprintf(self->page, "<path class=\"%s\" d=\"", style);
    char pen = 'M';
    for (int64_t i = 0; i < history->count; i++) {
        double value = value_of(&history->buckets[i]);
        if (!isnan(value))
            fprintf(self->page, "%c%.1f %.2f", pen, middle_of(history, i), y_of(self, value));
        pen = isnan(value) ? 'M' : 'L';
    }
    fputs("\"/>\n", self->page);
    for (int64_t i = 0; history->count <= MOST_DOTTED && i < history->count; i++)
        write_dot(self, style, middle_of(history, i), value_of(&history->buckets[i]));
}

static void chart_loss(FILE *page, const zf_history *history) {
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
        write_dot(&self, "held-out", (double)(steps_before(history, i) + history->buckets[i].steps),
                  held_out_loss(&history->buckets[i]));
    close_plot(&self);
    fprintf(page,
            "<p class=\"legend\"><span><i class=\"swatch training\"></i>training</span> %s</p>\n",
            has_held_out ? "<span><i class=\"swatch held-out\"></i>held out</span>" : "");
}

static void chart_learning_rate(FILE *page, const zf_history *history) {
    plot self = {.page = page, .history = history, .show = show_number};
    make_room(&self, learning_rate);
    if (self.high == 0) {
        fputs("<p>The events hold no learning rate above 0.</p>\n", page);
        return;
    }
    open_plot(&self, "Learning rate", 1);
    write_line(&self, "rate", learning_rate);
    close_plot(&self);
}

static void chart_traffic(FILE *page, const zf_history *history) {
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
    write_legend(page, shows);
}

/* Recorded steps side by side, a row for each track. */

enum { TRACK_PIXELS = 24 };

static const double least_visible_width = 5e-5; /* of the width */

static void write_spans(FILE *page, zf_timeline_view view, zf_track track, int y,
                        bool shows[ZF_ACTIVITY_COUNT]) {
    double start = 0;
    for (const zf_recorded_step *step = view.steps; step < view.steps + view.count; step++) {
        for (int64_t i = 0; i < step->count; i++) {
            zf_busy_span span = step->spans[i];
            double seconds = span.end_seconds - span.begin_seconds;
            if (zf_activity_of(span.activity).track != track ||
                seconds < least_visible_width * view.seconds)
                continue;
            shows[span.activity] = true;
            fprintf(page,
                    "<rect class=\"a%d\" x=\"%.3f%%\" y=\"%d\" width=\"%.3f%%\" height=\"%d\">"
                    "<title>%s: %s</title></rect>\n",
                    span.activity, 100 * (start + span.begin_seconds) / view.seconds, y + 3,
                    100 * seconds / view.seconds, TRACK_PIXELS - 6,
                    zf_activity_words_of(span.activity).text, zf_show_short_seconds(seconds).text);
        }
        start += step->seconds;
    }
}

/* The view's `seconds` must be above 0. */
static void chart_timeline(FILE *page, zf_timeline_view view) {
    int height = 0, y = 0;
    for (zf_track track = 0; track < ZF_TRACK_COUNT; track++)
        height += zf_view_uses(view, track) ? TRACK_PIXELS : 0;
    fprintf(page,
            "<figure><svg class=\"timeline\" height=\"%d\" role=\"img\" aria-label=\"Timeline\">\n",
            height);
    double start = 0;
    for (int64_t i = 0; i < view.count; i++) {
        double x = 100 * start / view.seconds;
        fprintf(page,
                "<line x1=\"%.2f%%\" x2=\"%.2f%%\" y2=\"%d\"/><text x=\"%.2f%%\" y=\"100%%\" "
                "dx=\"4\" dy=\"20\">%" PRId64 "</text>\n",
                x, x, height + 22, x, view.steps[i].step);
        start += view.steps[i].seconds;
    }
    label_step_axis(page);
    bool shows[ZF_ACTIVITY_COUNT] = {0};
    for (zf_track track = 0; track < ZF_TRACK_COUNT; track++) {
        if (!zf_view_uses(view, track))
            continue;
        fprintf(page, "<text y=\"%d\" dx=\"-8\" dy=\"16\" text-anchor=\"end\">%s</text>\n", y,
                zf_track_names[track]);
        write_spans(page, view, track, y, shows);
        if (track == ZF_DEVICE_TRACK)
            write_spans(page, view, ZF_WAIT_TRACK, y, shows);
        y += TRACK_PIXELS;
    }
    fputs("</svg></figure>\n", page);
    write_legend(page, shows);
}

/* The page */

static const char HEAD[] =
    "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src "
    "'unsafe-inline'\">\n"
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n";

static const char STYLE[] =
    ":root{color-scheme:light dark;--paper:#fff;--ink:#1c2128;--faint:#59636e;--rule:#dde1e6}\n"
    "@media(prefers-color-scheme:dark){:root{--paper:#14181d;--ink:#e4e8ec;--faint:#9aa4af;--rule:#"
    "333a42}}\n"
    "body{font:15px/1.5 system-ui,sans-serif;max-width:60rem;margin:0 auto;padding:1rem;"
    "background:var(--paper);color:var(--ink);overflow-wrap:anywhere}\n"
    "h1{font-size:1.5rem;margin:.5rem 0 0}h2{font-size:1.1rem;margin:2rem 0 .25rem}\n"
    "p,ul{margin:.25rem 0}ul{padding-left:1.25rem}li{margin:.25rem 0}\n"
    ".note,.legend,summary{color:var(--faint)}summary{cursor:pointer;margin:.25rem 0}\n"
    "table{border-collapse:collapse;font-variant-numeric:tabular-nums}\n"
    "th,td{padding:.15rem 1rem .15rem 0;text-align:left;vertical-align:top;border-bottom:1px solid "
    "var(--rule)}\n"
    "th{font-weight:400;white-space:pre-wrap;min-width:11em}.cause{padding-left:1.3rem}\n"
    ".number{text-align:right;white-space:nowrap}td:last-child{padding-right:0}\n"
    "figure{margin:1rem 1.5rem 2.1rem "
    "4.6rem}figure>svg{display:block;width:100%}svg{overflow:visible}\n"
    "text{font-size:12px;fill:var(--faint)}line{stroke:var(--rule)}\n"
    "rect{fill:var(--c);shape-rendering:crispEdges}.timeline rect{shape-rendering:auto}\n"
    "path{fill:none;stroke:var(--c);stroke-width:2;stroke-linecap:round;stroke-linejoin:round;"
    "vector-effect:non-scaling-stroke}\n"
    ".dashed{stroke-dasharray:6 "
    "7}.dot{stroke-width:8;stroke-dasharray:none}.dot.dashed{stroke-width:4}\n"
    ".legend{font-size:13px}.legend span{display:inline-block;margin-right:.75rem}\n"
    ".swatch{display:inline-block;width:.75em;height:.75em;margin-right:.4em;background:var(--c);"
    "print-color-adjust:exact}\n"
    ".training{--c:#4a86c8}.held-out{--c:#f28a24}.rate{--c:var(--faint)}\n";

/* All text that came from the events goes through here. */
static void write_text(FILE *page, const char *text) {
    for (; *text; text++) {
        unsigned char c = (unsigned char)*text;
        if (c == '<' || c == '>' || c == '&' || c == '"' || c == '\'')
            fprintf(page, "&#%d;", c);
        else if ((c < ' ' && c != '\n' && c != '\t') || c == 0x7f)
            fputs("&#xfffd;", page);
        else
            fputc(c, page);
    }
}

static void write_element(FILE *page, const char *tag, const char *text) {
    fprintf(page, "<%s>", tag);
    write_text(page, text);
    fprintf(page, "</%s>\n", tag);
}

static void write_head(FILE *page, const zf_run_log *run) {
    fputs(HEAD, page);
    write_element(page, "title", zf_logged_title(run));
    fprintf(page, "<style>\n%s", STYLE);
    for (int activity = 0; activity < ZF_ACTIVITY_COUNT; activity++)
        fprintf(page, ".a%d{--c:%s}", activity, zf_activity_of(activity).css_colour);
    fputs("\n</style>\n</head>\n", page);
}

static void write_times(FILE *page, const zf_step_sums *total) {
    zf_time_row rows[ZF_MOST_TIME_ROWS];
    fputs("<h2>Where the time went</h2>\n<table>\n", page);
    for (int i = 0, count = zf_time_rows(total, rows); i < count; i++) {
        fputs(rows[i].is_cause ? "<tr><th class=\"cause\">" : "<tr><th>", page);
        if (rows[i].activity >= 0)
            write_swatch(page, rows[i].activity);
        fprintf(page, "%s</th><td class=\"number\">%s</td><td class=\"number\">%.1f%%</td></tr>\n",
                rows[i].words, zf_show_short_seconds(rows[i].seconds).text, rows[i].percent);
    }
    fputs("</table>\n", page);
}

static void write_advice(FILE *page, const zf_run_log *run) {
    json_t *advice = zf_stalls_advice(run);
    if (json_array_size(advice) > 0) {
        fputs("<h2>What to change</h2>\n<ul>\n", page);
        ZF_FOR_EACH_TEXT (sentence, advice)
            write_element(page, "li", sentence);
        fputs("</ul>\n", page);
    }
    json_decref(advice);
}

static void write_timelines(FILE *page, const zf_history *history) {
    fputs("<h2>Timeline</h2>\n", page);
    if (history->recorded_count == 0)
        fputs("<p class=\"note\">None of these steps' events has a timeline.</p>\n", page);
    for (int64_t end = history->recorded_count; end > 0;) {
        zf_timeline_view view = zf_history_view(history, end);
        if (view.seconds > 0) {
            fprintf(page, "<details%s><summary>Step%s %s, in %s</summary>\n",
                    end == history->recorded_count ? " open" : "", view.count > 1 ? "s" : "",
                    zf_label_steps(view.steps->step, view.steps[view.count - 1].step).text,
                    zf_show_short_seconds(view.seconds).text);
            chart_timeline(page, view);
            fputs("</details>\n", page);
        }
        end -= view.count;
    }
}

static void write_chart(FILE *page, const zf_history *history, const char *heading,
                        void (*draw)(FILE *, const zf_history *)) {
    write_element(page, "h2", heading);
    if (history->doublings > 0)
        fprintf(page, "<p class=\"note\">Means over %" PRId64 " steps</p>\n",
                INT64_C(1) << history->doublings);
    draw(page, history);
}

static void write_settings(FILE *page, json_t *settings, bool with_objects) {
    ZF_FOR_EACH_MEMBER (key, value, settings) {
        if (zf_is_one_of(key, "schema|event") || (json_is_object(value) && !with_objects))
            continue;
        char *spelt = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
        fputs("<tr>", page);
        write_element(page, "th", key);
        write_element(page, "td", json_is_string(value) ? json_string_value(value) : spelt);
        fputs("</tr>", page);
        free(spelt);
    }
}

static void write_run(FILE *page, json_t *start) {
    fputs("<h2>The run</h2>\n<table>\n", page);
    write_settings(page, start, false);
    fputs("</table>\n<details><summary>The job</summary><table>\n", page);
    write_settings(page, json_object_get(start, "job"), true);
    fputs("</table></details>\n", page);
}

void zf_html_report(FILE *page, const zf_run_log *run) {
    char *headline = zf_stalls_headline(run);
    write_head(page, run);
    fputs("<body>\n", page);
    write_element(page, "h1", zf_logged_title(run));
    write_element(page, "p", headline);
    free(headline);
    if (run->total.seconds > 0) {
        write_chart(page, &run->history, "Loss", chart_loss);
        write_chart(page, &run->history, "Learning rate", chart_learning_rate);
        write_times(page, &run->total);
        write_advice(page, run);
        write_timelines(page, &run->history);
        write_chart(page, &run->history, "Time of a step", chart_time);
        write_chart(page, &run->history, "Traffic of a step", chart_traffic);
    }
    if (run->start)
        write_run(page, run->start);
    fputs("</body>\n</html>\n", page);
}

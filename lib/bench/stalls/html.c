#include "bench/stalls/html.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/text.h"
#include "bench/stalls.h"
#include "bench/stalls/chart.h"

static const char head[] =
    "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src "
    "'unsafe-inline'\">\n"
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n";

static const char style[] =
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
    ".training{--c:#4a86c8}.held-out{--c:#f28a24}\n";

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

static void write_head(FILE *page, const zf_past_run *run) {
    fputs(head, page);
    write_element(page, "title", zf_past_title(run));
    fprintf(page, "<style>\n%s", style);
    for (int activity = 0; activity < ZF_ACTIVITY_COUNT; activity++)
        fprintf(page, ".a%d{--c:%s}", activity, zf_activity_of(activity).css_colour);
    fputs("\n</style>\n</head>\n", page);
}

static void write_shares(FILE *page, const zf_stretch *total) {
    zf_time_share shares[ZF_MOST_TIME_SHARES];
    fputs("<h2>Where the time went</h2>\n<table>\n", page);
    for (int i = 0, count = zf_time_shares(total, shares); i < count; i++) {
        fputs(shares[i].is_cause ? "<tr><th class=\"cause\">" : "<tr><th>", page);
        if (shares[i].activity >= 0)
            zf_chart_swatch(page, shares[i].activity);
        fprintf(page, "%s</th><td class=\"number\">%s</td><td class=\"number\">%.1f%%</td></tr>\n",
                shares[i].words, zf_show_moment(shares[i].seconds).text, shares[i].percent);
    }
    fputs("</table>\n", page);
}

static void write_advice(FILE *page, const zf_past_run *run) {
    json_t *advice = zf_stalls_advice(run);
    if (json_array_size(advice) > 0) {
        fputs("<h2>What to change</h2>\n<ul>\n", page);
        for (size_t i = 0; i < json_array_size(advice); i++)
            write_element(page, "li", json_string_value(json_array_get(advice, i)));
        fputs("</ul>\n", page);
    }
    json_decref(advice);
}

static void write_timelines(FILE *page, const zf_history *history) {
    fputs("<h2>Timeline</h2>\n", page);
    if (history->recorded_count == 0)
        fputs("<p class=\"note\">None of these steps' events has a timeline.</p>\n", page);
    for (int64_t end = history->recorded_count; end > 0;) {
        zf_scene scene = zf_history_scene(history, end);
        if (scene.seconds > 0) {
            fprintf(page, "<details%s><summary>Step%s %s, in %s</summary>\n",
                    end == history->recorded_count ? " open" : "", scene.count > 1 ? "s" : "",
                    zf_label_steps(scene.steps->step, scene.steps[scene.count - 1].step).text,
                    zf_show_moment(scene.seconds).text);
            zf_chart_timeline(page, scene);
            fputs("</details>\n", page);
        }
        end -= scene.count;
    }
}

static void write_course(FILE *page, const zf_history *history) {
    static const struct {
        const char *heading;
        void (*draw)(FILE *, const zf_history *);
    } charts[] = {{"Time of a step", zf_chart_time},
                  {"Loss", zf_chart_loss},
                  {"Traffic of a step", zf_chart_traffic}};
    for (int64_t i = 0; i < ZF_COUNT(charts); i++) {
        write_element(page, "h2", charts[i].heading);
        if (history->doublings > 0)
            fprintf(page, "<p class=\"note\">Means over %" PRId64 " steps</p>\n",
                    INT64_C(1) << history->doublings);
        charts[i].draw(page, history);
    }
}

static void write_settings(FILE *page, json_t *settings, bool with_objects) {
    const char *key;
    json_t *value;
    json_object_foreach(settings, key, value) {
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

void zf_html_report(FILE *page, const zf_past_run *run) {
    char *headline = zf_stalls_headline(run);
    write_head(page, run);
    fputs("<body>\n", page);
    write_element(page, "h1", zf_past_title(run));
    write_element(page, "p", headline);
    free(headline);
    if (run->total.seconds > 0) {
        write_shares(page, &run->total);
        write_advice(page, run);
        write_timelines(page, &run->history);
        write_course(page, &run->history);
    }
    if (run->start)
        write_run(page, run->start);
    fputs("</body>\n</html>\n", page);
}

/* Recorded steps side by side, a row for each track. */
#include <inttypes.h>

#include "bench/stalls.h"
#include "bench/stalls/chart.h"

enum { TRACK_PIXELS = 24 };

static const double least_visible_share = 5e-5; /* of the width */

static void write_spans(FILE *page, zf_scene scene, zf_track track, int y,
                        bool shows[ZF_ACTIVITY_COUNT]) {
    double start = 0;
    for (const zf_recorded_step *step = scene.steps; step < scene.steps + scene.count; step++) {
        for (int64_t i = 0; i < step->count; i++) {
            zf_busy_span span = step->spans[i];
            double seconds = span.end_seconds - span.begin_seconds;
            if (zf_activity_of(span.activity).track != track ||
                seconds < least_visible_share * scene.seconds)
                continue;
            shows[span.activity] = true;
            fprintf(page,
                    "<rect class=\"a%d\" x=\"%.3f%%\" y=\"%d\" width=\"%.3f%%\" height=\"%d\">"
                    "<title>%s: %s</title></rect>\n",
                    span.activity, 100 * (start + span.begin_seconds) / scene.seconds, y + 3,
                    100 * seconds / scene.seconds, TRACK_PIXELS - 6,
                    zf_activity_words_of(span.activity).text, zf_show_moment(seconds).text);
        }
        start += step->seconds;
    }
}

void zf_chart_timeline(FILE *page, zf_scene scene) {
    int height = 0, y = 0;
    for (zf_track track = 0; track < ZF_TRACK_COUNT; track++)
        height += zf_scene_uses(scene, track) ? TRACK_PIXELS : 0;
    fprintf(page,
            "<figure><svg class=\"timeline\" height=\"%d\" role=\"img\" aria-label=\"Timeline\">\n",
            height);
    double start = 0;
    for (int64_t i = 0; i < scene.count; i++) {
        double x = 100 * start / scene.seconds;
        fprintf(page,
                "<line x1=\"%.2f%%\" x2=\"%.2f%%\" y2=\"%d\"/><text x=\"%.2f%%\" y=\"100%%\" "
                "dx=\"4\" dy=\"20\">%" PRId64 "</text>\n",
                x, x, height + 22, x, scene.steps[i].step);
        start += scene.steps[i].seconds;
    }
    zf_chart_label_steps(page);
    bool shows[ZF_ACTIVITY_COUNT] = {0};
    for (zf_track track = 0; track < ZF_TRACK_COUNT; track++) {
        if (!zf_scene_uses(scene, track))
            continue;
        fprintf(page, "<text y=\"%d\" dx=\"-8\" dy=\"16\" text-anchor=\"end\">%s</text>\n", y,
                zf_track_names[track]);
        write_spans(page, scene, track, y, shows);
        if (track == ZF_DEVICE_TRACK)
            write_spans(page, scene, ZF_WAIT_TRACK, y, shows);
        y += TRACK_PIXELS;
    }
    fputs("</svg></figure>\n", page);
    zf_chart_legend(page, shows);
}

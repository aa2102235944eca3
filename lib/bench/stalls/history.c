#include "bench/stalls/history.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_STEPS_IN_A_SCENE = 4 };

void zf_stretch_add(zf_stretch *sum, const zf_stretch *later) {
    if (sum->steps == 0)
        sum->first_step = later->first_step;
    if (later->steps > 0)
        sum->last_step = later->last_step;
    sum->steps += later->steps;
    sum->dropped_steps += later->dropped_steps;
    sum->checkpoints += later->checkpoints;
    sum->losses += later->losses;
    sum->seconds += later->seconds;
    sum->stall_seconds += later->stall_seconds;
    for (int cause = 0; cause < ZF_CAUSE_COUNT; cause++)
        sum->cause_seconds[cause] += later->cause_seconds[cause];
    sum->loss += later->loss;
    sum->d2h_bytes += later->d2h_bytes;
    sum->h2d_bytes += later->h2d_bytes;
    sum->reselection_bytes += later->reselection_bytes;
    sum->major_faults += later->major_faults;
    sum->paging_seconds += later->paging_seconds;
    sum->was_evaluated |= later->was_evaluated;
    if (later->was_evaluated)
        sum->held_out_loss = later->held_out_loss;
}

double zf_stretch_part(const zf_stretch *stretch, int activity) {
    return activity == ZF_ACTIVITY_COMPUTE ? fmax(0, stretch->seconds - stretch->stall_seconds)
                                           : stretch->cause_seconds[activity];
}

double zf_stretch_whole(const zf_stretch *stretch) {
    double whole = 0;
    for (int activity = 0; activity <= ZF_ACTIVITY_COMPUTE; activity++)
        whole += zf_stretch_part(stretch, activity);
    return whole;
}

zf_stretch_label zf_label_steps(int64_t first, int64_t last) {
    zf_stretch_label label;
    if (first == last)
        snprintf(label.text, sizeof label.text, "%" PRId64, first);
    else
        snprintf(label.text, sizeof label.text, "%" PRId64 "-%" PRId64, first, last);
    return label;
}

static void merge_pairs(zf_history *history) {
    history->count /= 2;
    history->doublings++;
    for (int64_t i = 0; i < history->count; i++) {
        history->stretches[i] = history->stretches[2 * i];
        zf_stretch_add(&history->stretches[i], &history->stretches[2 * i + 1]);
    }
}

void zf_history_add(zf_history *history, const zf_stretch *latest) {
    zf_stretch *last =
        history->count > 0 ? &history->stretches[history->count - 1] : &history->before;
    bool has_room = history->count > 0 && last->steps < INT64_C(1) << history->doublings;
    if (latest->steps == 0 || has_room) {
        zf_stretch_add(last, latest);
        return;
    }
    if (history->count == ZF_MOST_STRETCHES)
        merge_pairs(history);
    history->stretches[history->count++] = *latest;
}

zf_recorded_step *zf_history_record(zf_history *history, int64_t step, double seconds) {
    zf_recorded_step *recorded = history->recorded;
    if (history->recorded_count == ZF_MOST_RECORDED_STEPS) {
        free(recorded->spans);
        memmove(recorded, recorded + 1, (size_t)--history->recorded_count * sizeof *recorded);
    }
    recorded[history->recorded_count] = (zf_recorded_step){.step = step, .seconds = seconds};
    return &recorded[history->recorded_count++];
}

zf_scene zf_history_scene(const zf_history *history, int64_t end) {
    zf_scene scene = {.steps = history->recorded + end};
    while (scene.count < end && scene.count < MOST_STEPS_IN_A_SCENE &&
           (scene.count == 0 || scene.steps[-1].step + 1 == scene.steps->step)) {
        scene.steps--;
        scene.count++;
        scene.seconds += scene.steps->seconds;
    }
    return scene;
}

bool zf_scene_uses(zf_scene scene, zf_track track) {
    for (const zf_recorded_step *step = scene.steps; step < scene.steps + scene.count; step++)
        for (int64_t i = 0; i < step->count; i++)
            if (zf_drawn_track(step->spans[i].activity) == track)
                return true;
    return false;
}

void zf_history_free(zf_history *history) {
    for (int64_t i = 0; i < history->recorded_count; i++)
        free(history->recorded[i].spans);
}

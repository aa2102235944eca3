#include "bench/stalls/history.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_STEPS_IN_A_VIEW = 4 };

void zf_step_sums_add(zf_step_sums *sum, const zf_step_sums *later) {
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

double zf_activity_seconds(const zf_step_sums *sums, int activity) {
    return activity == ZF_ACTIVITY_COMPUTE ? fmax(0, sums->seconds - sums->stall_seconds)
                                           : sums->cause_seconds[activity];
}

double zf_wall_seconds(const zf_step_sums *sums) {
    double whole = 0;
    for (int activity = 0; activity <= ZF_ACTIVITY_COMPUTE; activity++)
        whole += zf_activity_seconds(sums, activity);
    return whole;
}

zf_steps_label zf_label_steps(int64_t first, int64_t last) {
    zf_steps_label label;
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
        history->buckets[i] = history->buckets[2 * i];
        zf_step_sums_add(&history->buckets[i], &history->buckets[2 * i + 1]);
    }
}

void zf_history_add(zf_history *history, const zf_step_sums *latest) {
    zf_step_sums *last =
        history->count > 0 ? &history->buckets[history->count - 1] : &history->before;
    bool has_room = history->count > 0 && last->steps < INT64_C(1) << history->doublings;
    if (latest->steps == 0 || has_room) {
        zf_step_sums_add(last, latest);
        return;
    }
    if (history->count == ZF_MOST_BUCKETS)
        merge_pairs(history);
    history->buckets[history->count++] = *latest;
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

zf_timeline_view zf_history_view(const zf_history *history, int64_t end) {
    zf_timeline_view view = {.steps = history->recorded + end};
    while (view.count < end && view.count < MOST_STEPS_IN_A_VIEW &&
           (view.count == 0 || view.steps[-1].step + 1 == view.steps->step)) {
        view.steps--;
        view.count++;
        view.seconds += view.steps->seconds;
    }
    return view;
}

bool zf_view_uses(zf_timeline_view view, zf_track track) {
    for (const zf_recorded_step *step = view.steps; step < view.steps + view.count; step++)
        for (int64_t i = 0; i < step->count; i++)
            if (zf_drawn_track(step->spans[i].activity) == track)
                return true;
    return false;
}

void zf_history_free(zf_history *history) {
    for (int64_t i = 0; i < history->recorded_count; i++)
        free(history->recorded[i].spans);
}

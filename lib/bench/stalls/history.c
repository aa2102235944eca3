#include "bench/stalls/history.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

/* What a timeline can show, and how each thing looks in every kind of report */

enum { RED = 31, GREEN, YELLOW, BLUE, MAGENTA, CYAN };

const char *const zf_track_names[] = {
    [ZF_DEVICE_TRACK] = "device", [ZF_WAIT_TRACK] = "waits",  [ZF_DOWNLOAD_TRACK] = "download",
    [ZF_UPLOAD_TRACK] = "upload", [ZF_RANKS_TRACK] = "ranks", [ZF_HOST_TRACK] = "host",
};

/* Waits are letters in warm colours and work is not, so neither needs colour to be told apart. */
// clang-format off
static const zf_activity activities[] = {
    [ZF_STALL_DOWNLOAD]    = {{0}, ZF_WAIT_TRACK, "G", NULL, YELLOW,  "#f2c230"},
    [ZF_STALL_HOST_UPDATE] = {{0}, ZF_WAIT_TRACK, "H", NULL, RED,     "#dd3b35"},
    [ZF_STALL_UPLOAD]      = {{0}, ZF_WAIT_TRACK, "U", NULL, YELLOW,  "#f28a24"},
    [ZF_STALL_COLLECTIVES] = {{0}, ZF_WAIT_TRACK, "R", NULL, MAGENTA, "#a04fd0"},
    [ZF_STALL_DATA]        = {{0}, ZF_WAIT_TRACK, "D", NULL, MAGENTA, "#f59ac4"},
    [ZF_STALL_CHECKPOINT]  = {{0}, ZF_WAIT_TRACK, "C", NULL, MAGENTA, "#a9744f"},
    [ZF_STALL_SWAPPING]    = {{0}, ZF_WAIT_TRACK, "S", NULL, RED,     "#b81d72"},
    [ZF_STALL_BOOKKEEPING] = {{0}, ZF_WAIT_TRACK, "B", NULL, YELLOW,  "#b8a23a"},
    {{"unattributed_seconds", "unattributed_wait", "not attributed"},
                                                   ZF_WAIT_TRACK,     "?", NULL, RED,   "#8d8d8d"},
    {{NULL, "compute", "compute"},                 ZF_DEVICE_TRACK,   "#", "█",  BLUE,  "#4a86c8"},
    {{NULL, "forward", "forward"},                 ZF_DEVICE_TRACK,   ">", "▒",  BLUE,  "#8dbbe8"},
    {{NULL, "backward", "backward"},               ZF_DEVICE_TRACK,   "<", "█",  BLUE,  "#4a86c8"},
    {{NULL, "update", "update"},                   ZF_DEVICE_TRACK,   "*", "░",  BLUE,  "#3d52a8"},
    {{NULL, "download", "to the host"},            ZF_DOWNLOAD_TRACK, "=", "━",  CYAN,  "#1fa3a3"},
    {{NULL, "upload", "to the device"},            ZF_UPLOAD_TRACK,   "=", "━",  CYAN,  "#8a8fe0"},
    {{NULL, "collective", "between ranks"},        ZF_RANKS_TRACK,    "=", "━",  CYAN,  "#6f8fa0"},
    {{NULL, "host_accumulate", "host accumulates"}, ZF_HOST_TRACK,    "+", "▂",  GREEN, "#97cf8a"},
    {{NULL, "host_update", "host updates"},        ZF_HOST_TRACK,     "#", "▆",  GREEN, "#35944a"},
};
// clang-format on

_Static_assert(ZF_COUNT(activities) == ZF_ACTIVITY_COUNT, "each activity has a row");

zf_activity zf_activity_of(int index) {
    zf_activity activity = activities[index];
    if (index < ZF_STALL_CAUSES)
        activity.name = zf_stall_names[index];
    return activity;
}

zf_activity_words zf_activity_words_of(int index) {
    zf_activity_words words;
    snprintf(words.text, sizeof words.text, "%s%s", index < ZF_CAUSE_COUNT ? "wait: " : "",
             zf_activity_of(index).name.words);
    return words;
}

int zf_activity_named(const char *span) {
    for (int index = 0; index < ZF_ACTIVITY_COUNT; index++)
        if (strcmp(zf_activity_of(index).name.span, span) == 0)
            return index;
    return -1;
}

zf_track zf_drawn_track(int index) {
    return index < ZF_CAUSE_COUNT ? ZF_DEVICE_TRACK : activities[index].track;
}

/* Sums over steps, and the recorded timelines */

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
    sum->learning_rate += later->learning_rate;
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

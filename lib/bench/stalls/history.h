/* A run's steps over time, in memory of a fixed size: the longer the run, the more steps go into
 * each bucket. */
#ifndef ZF_BENCH_STALLS_HISTORY_H
#define ZF_BENCH_STALLS_HISTORY_H

#include "device/stalls.h"

/* The waits come first, numbered as their causes. A report has one cause more than a run: what a
 * step's "stalls" does not account for. */
enum {
    ZF_CAUSE_UNATTRIBUTED = ZF_STALL_CAUSES,
    ZF_CAUSE_COUNT,
    ZF_ACTIVITY_COMPUTE = ZF_CAUSE_COUNT, /* of any phase */
    ZF_ACTIVITY_COUNT = ZF_ACTIVITY_COMPUTE + 9
};

typedef enum {
    ZF_DEVICE_TRACK,
    ZF_WAIT_TRACK, /* lies over the device's, whose phases include their waits */
    ZF_DOWNLOAD_TRACK,
    ZF_UPLOAD_TRACK,
    ZF_RANKS_TRACK,
    ZF_HOST_TRACK,
    ZF_TRACK_COUNT
} zf_track;

extern const char *const zf_track_names[ZF_TRACK_COUNT];

typedef struct {
    zf_stall_name name; /* only a cause has a key */
    zf_track track;
    const char *ascii, *utf8; /* a cell in a terminal; no UTF-8 one if it is the same */
    int ansi_colour;
    const char *css_colour;
} zf_activity;

zf_activity zf_activity_of(int index);

typedef struct {
    char text[40];
} zf_activity_words;

/* "forward", or "wait: data". */
zf_activity_words zf_activity_words_of(int index);

/* The activity whose spans have this name in the events, or -1. */
int zf_activity_named(const char *span);

/* The track that an activity is drawn on, where waits cover the device's phases. */
zf_track zf_drawn_track(int index);

/* Sums over consecutive steps. Checkpoints are taken between steps, so their time is in
 * `cause_seconds` alone, and not in `seconds` or `stall_seconds`. */
typedef struct {
    int64_t first_step, last_step;
    int64_t steps, dropped_steps, checkpoints, losses;
    double seconds, stall_seconds, cause_seconds[ZF_CAUSE_COUNT];
    double loss; /* of the `losses` steps that had a finite one */
    double learning_rate;
    double d2h_bytes, h2d_bytes, reselection_bytes;
    double major_faults, paging_seconds;
    bool was_evaluated;
    double held_out_loss; /* the latest */
} zf_step_sums;

void zf_step_sums_add(zf_step_sums *sum, const zf_step_sums *later);

/* The time of one cause of stalls or of ZF_ACTIVITY_COMPUTE, and the sum of all those. */
double zf_activity_seconds(const zf_step_sums *sums, int activity);
double zf_wall_seconds(const zf_step_sums *sums);

typedef struct {
    char text[48];
} zf_steps_label;

zf_steps_label zf_label_steps(int64_t first, int64_t last); /* "7", or "5-8" */

typedef struct {
    int activity;
    double begin_seconds, end_seconds; /* within the step */
} zf_busy_span;

/* A step whose event has a timeline. */
typedef struct {
    int64_t step;
    double seconds;
    zf_busy_span *spans;
    int64_t count, capacity;
} zf_recorded_step;

enum { ZF_MOST_BUCKETS = 256, ZF_MOST_RECORDED_STEPS = 32 };

/* It starts as zeros. */
typedef struct {
    zf_step_sums before; /* what came before the first step */
    zf_step_sums buckets[ZF_MOST_BUCKETS];
    int64_t count, doublings; /* all but the last hold 2^doublings steps */

    zf_recorded_step recorded[ZF_MOST_RECORDED_STEPS]; /* the latest ones, in order */
    int64_t recorded_count;
} zf_history;

/* Takes one step, or what followed the last one. */
void zf_history_add(zf_history *history, const zf_step_sums *latest);

/* Room for another step's spans, which may push the oldest out. */
zf_recorded_step *zf_history_record(zf_history *history, int64_t step, double seconds);

/* Recorded steps that follow each other, few enough to be drawn side by side. */
typedef struct {
    const zf_recorded_step *steps;
    int64_t count;
    double seconds;
} zf_timeline_view;

/* The view that ends just before the recorded step `end`. It is empty if `end` is 0. */
zf_timeline_view zf_history_view(const zf_history *history, int64_t end);

/* Whether anything is drawn on the track. */
bool zf_view_uses(zf_timeline_view view, zf_track track);

void zf_history_free(zf_history *history);

#endif

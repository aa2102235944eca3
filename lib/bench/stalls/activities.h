/* What a timeline can show, and how each thing looks in every kind of report. */
#ifndef ZF_BENCH_STALLS_ACTIVITIES_H
#define ZF_BENCH_STALLS_ACTIVITIES_H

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

#endif

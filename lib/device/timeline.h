/* What ran when, on the device's streams and on the host, in the steps that are being recorded.
 * It never waits for anything, and while it is off it only tests a flag. */
#ifndef ZF_DEVICE_TIMELINE_H
#define ZF_DEVICE_TIMELINE_H

#include "device/device.h"
#include "device/pool.h"

/* `name` is a literal, and the span's key in the events. Seconds count from the step's start. */
typedef struct {
    const char *name;
    double begin_seconds, end_seconds;
} zf_timed_span;

typedef struct zf_open_span zf_open_span;

/* It starts as zeros but for the device. */
typedef struct {
    zf_device *device;
    bool is_on;
    zf_event *origin;
    double started_seconds, origin_seconds; /* on the host's clock */
    zf_open_span *open, *spare, *phase;
    zf_timed_span *spans;
    int64_t count, capacity;
} zf_timeline;

void zf_timeline_begin_step(zf_timeline *timeline, bool is_recorded);

/* The step began earlier than that call, at this time of zf_clock_seconds. */
static inline void zf_timeline_backdate(zf_timeline *timeline, double started_seconds) {
    timeline->started_seconds = started_seconds;
}

/* Leaves in `spans` all that has run since the step began. Work that is still under way is cut
 * here, and goes on in the next step. */
void zf_timeline_end_step(zf_timeline *timeline, double step_seconds);

/* A span holds what is given to a stream, or to the pool's host lane, until it is ended. */
zf_open_span *zf_span_on_stream(zf_timeline *timeline, const char *name, zf_stream stream);
zf_open_span *zf_span_on_host(zf_timeline *timeline, const char *name, zf_pool *pool);
void zf_span_end(zf_timeline *timeline, zf_open_span *span);

/* Ends the compute stream's last phase, and begins another unless `name` is NULL. The device is
 * told too, for its profiler. */
void zf_timeline_enter_phase(zf_timeline *timeline, const char *name);

/* A span between two events of the compute stream, which have happened. */
void zf_timeline_add(zf_timeline *timeline, const char *name, const zf_event *begin,
                     const zf_event *end);

/* After the pool has stopped. */
void zf_timeline_free(zf_timeline *timeline);

#endif

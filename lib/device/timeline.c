/* Until a step ends, its spans count from the `origin` event. No event happens before it is issued,
 * and one on an idle stream happens at once, so the latest time that any event implies for the
 * origin is its time on the host's clock. */
#include "device/timeline.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/memory.h"

typedef struct {
    zf_event *event; /* on a stream */
    double issued_seconds;
    zf_ticket ticket; /* on the host */
    double stamp_seconds;
} edge;

struct zf_open_span {
    zf_open_span *next;
    const char *name;
    zf_stream stream;
    zf_pool *pool; /* NULL on a stream */
    edge begin, end;
};

static void place(zf_device *device, const zf_open_span *span, edge *at) {
    if (span->pool) {
        zf_pool_stamp(span->pool, ZF_HOST_LANE, &at->stamp_seconds);
        at->ticket = zf_pool_ticket(span->pool, ZF_HOST_LANE);
        return;
    }
    if (!at->event)
        at->event = device->new_timed_event(device);
    at->issued_seconds = zf_clock_seconds();
    device->record(device, span->stream, at->event);
}

static zf_open_span *begin(zf_timeline *timeline, const char *name, zf_stream stream,
                           zf_pool *pool) {
    if (!timeline->is_on)
        return NULL;
    zf_open_span *span = timeline->spare ? timeline->spare : ZF_NEW(zf_open_span, 1);
    timeline->spare = span->next;
    span->next = timeline->open;
    span->name = name;
    span->stream = stream;
    span->pool = pool;
    place(timeline->device, span, &span->begin);
    return timeline->open = span;
}

zf_open_span *zf_span_on_stream(zf_timeline *timeline, const char *name, zf_stream stream) {
    return begin(timeline, name, stream, NULL);
}

zf_open_span *zf_span_on_host(zf_timeline *timeline, const char *name, zf_pool *pool) {
    return begin(timeline, name, ZF_COMPUTE_STREAM, pool);
}

void zf_span_end(zf_timeline *timeline, zf_open_span *span) {
    if (span)
        place(timeline->device, span, &span->end);
}

void zf_timeline_enter_phase(zf_timeline *timeline, const char *name) {
    zf_span_end(timeline, timeline->phase);
    timeline->phase = name ? zf_span_on_stream(timeline, name, ZF_COMPUTE_STREAM) : NULL;
    timeline->device->enter_phase(timeline->device, name);
}

static void keep(zf_timeline *timeline, zf_timed_span span) {
    ZF_APPEND(timeline->spans, timeline->count, timeline->capacity, span);
}

static double since_origin(const zf_timeline *timeline, const zf_event *event) {
    return timeline->device->seconds_between(timeline->device, timeline->origin, event);
}

void zf_timeline_add(zf_timeline *timeline, const char *name, const zf_event *begin,
                     const zf_event *end) {
    if (timeline->is_on && timeline->device->has_happened(timeline->device, timeline->origin))
        keep(timeline,
             (zf_timed_span){name, since_origin(timeline, begin), since_origin(timeline, end)});
}

void zf_timeline_begin_step(zf_timeline *timeline, bool is_recorded) {
    zf_device *device = timeline->device;
    timeline->is_on = is_recorded;
    timeline->count = 0;
    if (!is_recorded)
        return;
    if (!timeline->origin)
        timeline->origin = device->new_timed_event(device);
    timeline->origin_seconds = timeline->started_seconds = zf_clock_seconds();
    device->record(device, ZF_COMPUTE_STREAM, timeline->origin);
}

static bool is_past(zf_device *device, const zf_open_span *span, const edge *at) {
    return span->pool ? zf_pool_has_reached(span->pool, at->ticket)
                      : device->has_happened(device, at->event);
}

static void place_origin(zf_timeline *timeline) {
    for (const zf_open_span *span = timeline->open; span; span = span->next)
        if (!span->pool && is_past(timeline->device, span, &span->begin))
            timeline->origin_seconds =
                fmax(timeline->origin_seconds,
                     span->begin.issued_seconds - since_origin(timeline, span->begin.event));
}

static double time_of(const zf_timeline *timeline, const zf_open_span *span, const edge *at) {
    return span->pool ? at->stamp_seconds - timeline->origin_seconds
                      : since_origin(timeline, at->event);
}

static void gather(zf_timeline *timeline) {
    for (zf_open_span **link = &timeline->open, *span; (span = *link);) {
        bool is_over = is_past(timeline->device, span, &span->end);
        if (timeline->is_on && is_past(timeline->device, span, &span->begin))
            keep(timeline,
                 (zf_timed_span){span->name, time_of(timeline, span, &span->begin),
                                 is_over ? time_of(timeline, span, &span->end) : INFINITY});
        if (is_over) {
            *link = span->next;
            span->next = timeline->spare;
            timeline->spare = span;
        } else {
            link = &span->next;
        }
    }
}

void zf_timeline_end_step(zf_timeline *timeline, double step_seconds) {
    if (timeline->is_on)
        place_origin(timeline);
    gather(timeline);
    timeline->is_on = false;
    double shift = timeline->origin_seconds - timeline->started_seconds;
    for (int64_t i = 0; i < timeline->count; i++) {
        zf_timed_span *span = &timeline->spans[i];
        span->begin_seconds = fmin(fmax(span->begin_seconds + shift, 0), step_seconds);
        span->end_seconds = fmin(fmax(span->end_seconds + shift, 0), step_seconds);
    }
}

static void free_spans(zf_open_span *span) {
    for (zf_open_span *next; span; span = next) {
        next = span->next;
        free(span);
    }
}

void zf_timeline_free(zf_timeline *timeline) {
    free_spans(timeline->open);
    free_spans(timeline->spare);
    free(timeline->spans);
}

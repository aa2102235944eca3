/* Which of a machine's slots, and how much of its memory, are spoken for at each time to come. */
#ifndef ZF_SCHED_LOCAL_CALENDAR_H
#define ZF_SCHED_LOCAL_CALENDAR_H

#include "sched/local/claims.h"

/* It lasts until the next one, and the last for ever. */
typedef struct {
    double from_seconds;
    zf_set busy;
    int64_t host_bytes;
} zf_period;

typedef struct {
    int64_t host_bytes; /* of the machine */
    zf_period *periods; /* the first begins now */
    int64_t count, capacity;
} zf_calendar;

typedef struct {
    double start_seconds; /* INFINITY if there is no room at any time */
    zf_set slots;
} zf_opening;

/* An empty calendar. The caller frees `periods`. */
zf_calendar zf_calendar_start(int64_t host_bytes, double now_seconds);

void zf_calendar_book(zf_calendar *calendar, zf_opening opening, int64_t host_bytes,
                      double end_seconds);

/* The first opening in which a claim could run for `seconds`, if that starts by `latest_seconds`.
 */
zf_opening zf_calendar_find(const zf_calendar *calendar, const zf_claim *claim, double seconds,
                            double latest_seconds);

/* So many of the `usable` slots, as far as possible from `preferred`. */
zf_set zf_pick_slots(zf_set usable, zf_set preferred, int64_t count);

#endif

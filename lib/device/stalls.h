/* Measures, on the device's own timeline, how long its compute stream stands waiting, and for what.
 * Call zf_stalls_start before a wait, whether the stream's or the issuing thread's, and
 * zf_stalls_blame after it. Work that the device still had queued is not counted. */
#ifndef ZF_DEVICE_STALLS_H
#define ZF_DEVICE_STALLS_H

#include "device/timeline.h"

typedef enum {
    ZF_STALL_DOWNLOAD,
    ZF_STALL_HOST_UPDATE,
    ZF_STALL_UPLOAD,
    ZF_STALL_COLLECTIVES, /* which includes waiting for a slower rank */
    ZF_STALL_DATA,
    ZF_STALL_CHECKPOINT,  /* between steps, so no mark is blamed on it: its own event times it */
    ZF_STALL_SWAPPING,    /* of state that is kept on disk, or by the system */
    ZF_STALL_BOOKKEEPING, /* the host's own sums: the norm, the selection, the log */
    ZF_STALL_CAUSES
} zf_stall_cause;

/* A cause's key in events and reports, its spans' name in a timeline, and its words for people. */
typedef struct {
    const char *key, *span, *words;
} zf_stall_name;

extern const zf_stall_name zf_stall_names[ZF_STALL_CAUSES];

typedef struct {
    zf_event *event;
    zf_stall_cause cause; /* of the time since the mark before; ZF_STALL_CAUSES for none */
} zf_stall_mark;

typedef struct {
    zf_device *device;
    zf_stall_mark *marks;
    int64_t count, created, capacity;
    zf_timeline timeline; /* gets each stall as a span */
} zf_stalls;

zf_stalls zf_stalls_on(zf_device *device);

void zf_stalls_start(zf_stalls *stalls);

/* Charges the time since the last start or blame to `cause`. */
void zf_stalls_blame(zf_stalls *stalls, zf_stall_cause cause);

/* Waits for the last mark, adds the time charged to `seconds`, and forgets the marks. */
void zf_stalls_collect(zf_stalls *stalls, double seconds[ZF_STALL_CAUSES]);

void zf_stalls_free(zf_stalls *stalls);

#endif

#include "device/stalls.h"

#include <stdlib.h>

#include "base/memory.h"

const zf_stall_name zf_stall_names[] = {
    [ZF_STALL_DOWNLOAD] = {"download_seconds", "download_wait", "gradient download"},
    [ZF_STALL_HOST_UPDATE] = {"host_update_seconds", "host_update_wait", "host update"},
    [ZF_STALL_UPLOAD] = {"upload_seconds", "upload_wait", "weight upload"},
    [ZF_STALL_COLLECTIVES] = {"collectives_seconds", "collectives_wait", "collectives"},
    [ZF_STALL_DATA] = {"data_seconds", "data_wait", "data"},
    [ZF_STALL_CHECKPOINT] = {"checkpoint_seconds", "checkpoint_wait", "checkpoint"},
    [ZF_STALL_SWAPPING] = {"swapping_seconds", "swapping_wait", "swapping"},
    [ZF_STALL_BOOKKEEPING] = {"bookkeeping_seconds", "bookkeeping_wait", "bookkeeping"},
};

zf_stalls zf_stalls_on(zf_device *device) {
    return (zf_stalls){.device = device, .timeline.device = device};
}

void zf_stalls_blame(zf_stalls *stalls, zf_stall_cause cause) {
    zf_device *device = stalls->device;
    if (stalls->count == stalls->created) {
        ZF_GROW(stalls->marks, stalls->capacity, stalls->count + 1);
        stalls->marks[stalls->created++].event = device->new_timed_event(device);
    }
    zf_stall_mark *mark = &stalls->marks[stalls->count++];
    mark->cause = cause;
    device->record(device, ZF_COMPUTE_STREAM, mark->event);
}

void zf_stalls_start(zf_stalls *stalls) {
    zf_stalls_blame(stalls, ZF_STALL_CAUSES);
}

void zf_stalls_collect(zf_stalls *stalls, double seconds[ZF_STALL_CAUSES]) {
    zf_device *device = stalls->device;
    const zf_stall_mark *marks = stalls->marks;
    if (stalls->count > 0)
        device->await(device, marks[stalls->count - 1].event);
    for (int64_t i = 1; i < stalls->count; i++) {
        zf_stall_cause cause = marks[i].cause;
        if (cause == ZF_STALL_CAUSES)
            continue;
        seconds[cause] += device->seconds_between(device, marks[i - 1].event, marks[i].event);
        zf_timeline_add(&stalls->timeline, zf_stall_names[cause].span, marks[i - 1].event,
                        marks[i].event);
    }
    stalls->count = 0;
}

void zf_stalls_free(zf_stalls *stalls) {
    free(stalls->marks);
    zf_timeline_free(&stalls->timeline);
}

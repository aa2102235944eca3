/* Waits that the library's headers promise, and that no whole run depends on: in a run an earlier
 * wait has always covered them. */
#include "check.h"
#include "device/transfers.h"

PASSES("the link uploads what was sent only once it has landed") {
    zf_device *device = new_device();
    zf_layout layout = {.link_slot_count = ZF_LINK_SLOT_COUNT, .link_slot_bytes = 4};
    zf_memory memory = {0};
    memory.at[ZF_LINK_SLOTS] = on_card(ZF_LINK_SLOT_COUNT);
    zf_transfers link = zf_transfers_open(device, &layout, &memory);
    zf_event *landed = device->new_event(device);
    float *home = pinned(1), *seen = pinned(1);
    ZF_LAUNCH(device, zero, .to = zf_bounce_reserve(&link), .bytes = 4);
    zf_bounce_send(&link, home, 4, landed);
    zf_download(&link, seen, zf_bounce_receive(&link, home, 4, landed), 4);
    device->drain(device, ZF_COMPUTE_STREAM);
    EXPECT(*seen == 0);
}

PASSES("collecting the stalls waits for their last mark") {
    zf_stalls stalls = {.device = new_device()};
    double seconds[ZF_STALL_CAUSES] = {0};
    zf_error error;
    zf_stalls_start(&stalls);
    zf_stalls_blame(&stalls, ZF_STALL_UPLOAD);
    zf_stalls_collect(&stalls, seconds);
    EXPECT(stalls.device->check(stalls.device, &error));
}

PASSES("the CUDA device's events carry no timing unless they are asked to") {
    zf_device *device = new_device();
    zf_event *timed = device->new_timed_event(device), *plain = device->new_event(device);
    zf_error error;
    device->record(device, ZF_COMPUTE_STREAM, timed);
    device->record(device, ZF_COMPUTE_STREAM, plain);
    device->await(device, plain);
    EXPECT(device->seconds_between(device, timed, timed) == 0 && device->check(device, &error));
    device->seconds_between(device, timed, plain);
    EXPECT(!device->check(device, &error));
}

/* Waits that the library's headers promise, and that no whole run depends on: in a run an earlier
 * wait has always covered them. */
#include "check.h"
#include "device/transfers.h"

PASSES("a bounce buffer is uploaded only once its source has been written") {
    zf_device *device = new_device();
    zf_transfers transfers = zf_transfers_open(device, on_card(2), 2, 4);
    zf_event *arrived = device->new_event(device);
    float *home = pinned(1), *seen = pinned(1);
    ZF_LAUNCH(device, zero, .to = zf_bounce_acquire(&transfers), .bytes = 4);
    zf_bounce_download(&transfers, home, 4, arrived);
    zf_download(&transfers, seen, zf_bounce_upload(&transfers, home, 4, arrived), 4);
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

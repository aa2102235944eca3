#include "device/transfers.h"

#include "base/integers.h"

zf_transfers zf_transfers_open(zf_device *device, void *buffers, int64_t count,
                               int64_t bytes_each) {
    ZF_REQUIRE(count <= ZF_MOST_BOUNCE_BUFFERS);
    zf_transfers transfers = {.device = device,
                              .stalls = zf_stalls_on(device),
                              .buffers = buffers,
                              .buffer_count = count,
                              .buffer_bytes = bytes_each,
                              .filled = device->new_event(device)};
    for (int i = 0; i < count; i++) {
        transfers.emptied[i] = device->new_event(device);
        device->record(device, ZF_COMPUTE_STREAM, transfers.emptied[i]);
    }
    return transfers;
}

static void *held_buffer(const zf_transfers *transfers) {
    return transfers->buffers + transfers->held * transfers->buffer_bytes;
}

static void take_buffers(zf_transfers *transfers, int64_t count) {
    ZF_REQUIRE(count <= transfers->buffer_count);
    bool wraps = transfers->held_end + count > transfers->buffer_count;
    transfers->held = wraps ? 0 : transfers->held_end;
    transfers->held_end = transfers->held + count;
}

static void give_up_buffers(zf_transfers *transfers, zf_stream after) {
    for (int64_t i = transfers->held; i < transfers->held_end; i++)
        transfers->device->record(transfers->device, after, transfers->emptied[i]);
}

void zf_stall_until(zf_transfers *transfers, const zf_event *event, zf_stall_cause cause) {
    zf_stalls_start(&transfers->stalls);
    transfers->device->wait(transfers->device, ZF_COMPUTE_STREAM, event);
    zf_stalls_blame(&transfers->stalls, cause);
}

void *zf_bounce_acquire(zf_transfers *transfers) {
    take_buffers(transfers, 1);
    zf_stall_until(transfers, transfers->emptied[transfers->held], ZF_STALL_DOWNLOAD);
    return held_buffer(transfers);
}

static void upload(zf_transfers *transfers, void *to, const void *host, int64_t bytes) {
    zf_open_span *span = zf_span_on_stream(&transfers->stalls.timeline, "upload", ZF_UPLOAD_STREAM);
    transfers->device->upload(transfers->device, ZF_UPLOAD_STREAM, to, host, bytes);
    zf_span_end(&transfers->stalls.timeline, span);
    transfers->traffic.h2d_bytes += bytes;
}

void *zf_bounce_upload(zf_transfers *transfers, const void *host, int64_t bytes,
                       const zf_event *written) {
    zf_device *device = transfers->device;
    take_buffers(transfers, zf_max(zf_divide_up(bytes, transfers->buffer_bytes), 1));
    for (int64_t i = transfers->held; i < transfers->held_end; i++)
        device->wait(device, ZF_UPLOAD_STREAM, transfers->emptied[i]);
    if (written)
        device->wait(device, ZF_UPLOAD_STREAM, written);
    upload(transfers, held_buffer(transfers), host, bytes);
    device->record(device, ZF_UPLOAD_STREAM, transfers->filled);
    zf_stall_until(transfers, transfers->filled, ZF_STALL_UPLOAD);
    return held_buffer(transfers);
}

static void follow_compute(zf_transfers *transfers, zf_stream stream) {
    transfers->device->record(transfers->device, ZF_COMPUTE_STREAM, transfers->filled);
    transfers->device->wait(transfers->device, stream, transfers->filled);
}

void zf_start_upload(zf_transfers *transfers, void *to, const void *host, int64_t bytes,
                     zf_event *done) {
    follow_compute(transfers, ZF_UPLOAD_STREAM);
    upload(transfers, to, host, bytes);
    transfers->device->record(transfers->device, ZF_UPLOAD_STREAM, done);
}

void zf_start_download(zf_transfers *transfers, void *host, const void *from, int64_t bytes,
                       zf_event *done) {
    zf_device *device = transfers->device;
    follow_compute(transfers, ZF_DOWNLOAD_STREAM);
    zf_open_span *span =
        zf_span_on_stream(&transfers->stalls.timeline, "download", ZF_DOWNLOAD_STREAM);
    device->download(device, ZF_DOWNLOAD_STREAM, host, from, bytes);
    zf_span_end(&transfers->stalls.timeline, span);
    device->record(device, ZF_DOWNLOAD_STREAM, done);
    transfers->traffic.d2h_bytes += bytes;
}

void zf_bounce_download(zf_transfers *transfers, void *host, int64_t bytes, zf_event *done) {
    ZF_REQUIRE(bytes <= (transfers->held_end - transfers->held) * transfers->buffer_bytes);
    zf_start_download(transfers, host, held_buffer(transfers), bytes, done);
    give_up_buffers(transfers, ZF_DOWNLOAD_STREAM);
}

void zf_bounce_release(zf_transfers *transfers) {
    give_up_buffers(transfers, ZF_COMPUTE_STREAM);
}

void zf_upload(zf_transfers *transfers, void *to, const void *host, int64_t bytes) {
    transfers->device->upload(transfers->device, ZF_COMPUTE_STREAM, to, host, bytes);
    transfers->traffic.h2d_bytes += bytes;
}

void zf_download(zf_transfers *transfers, void *host, const void *from, int64_t bytes) {
    transfers->device->download(transfers->device, ZF_COMPUTE_STREAM, host, from, bytes);
    transfers->traffic.d2h_bytes += bytes;
}

#include "offload/link.h"

zf_link zf_link_open(zf_device *device, const zf_layout *layout, const zf_memory *memory) {
    zf_link link = {.device = device,
                    .stalls = zf_stalls_on(device),
                    .slots = memory->at[ZF_LINK_SLOTS],
                    .slot_count = layout->link_slot_count,
                    .slot_bytes = layout->link_slot_bytes,
                    .filled = device->new_event(device)};
    for (int i = 0; i < ZF_LINK_SLOT_COUNT; i++) {
        link.emptied[i] = device->new_event(device);
        device->record(device, ZF_COMPUTE_STREAM, link.emptied[i]);
    }
    return link;
}

void zf_link_close(zf_link *link) {
    zf_stalls_free(&link->stalls);
}

static void *slot_of(const zf_link *link) {
    return link->slots + link->open_slot * link->slot_bytes;
}

static const zf_event *open_next_slot(zf_link *link) {
    link->open_slot = (link->open_slot + 1) % link->slot_count;
    return link->emptied[link->open_slot];
}

void zf_link_stall_until(zf_link *link, const zf_event *event, zf_stall_cause cause) {
    zf_stalls_start(&link->stalls);
    link->device->wait(link->device, ZF_COMPUTE_STREAM, event);
    zf_stalls_blame(&link->stalls, cause);
}

void *zf_link_reserve(zf_link *link) {
    zf_link_stall_until(link, open_next_slot(link), ZF_STALL_DOWNLOAD);
    return slot_of(link);
}

static void upload(zf_link *link, void *to, const void *host, int64_t bytes) {
    zf_open_span *span = zf_span_on_stream(&link->stalls.timeline, "upload", ZF_UPLOAD_STREAM);
    link->device->upload(link->device, ZF_UPLOAD_STREAM, to, host, bytes);
    zf_span_end(&link->stalls.timeline, span);
    link->traffic.h2d_bytes += bytes;
}

void *zf_link_receive(zf_link *link, const void *host, int64_t bytes, const zf_event *written) {
    zf_device *device = link->device;
    ZF_REQUIRE(bytes <= link->slot_bytes);
    device->wait(device, ZF_UPLOAD_STREAM, open_next_slot(link));
    device->wait(device, ZF_UPLOAD_STREAM, written);
    upload(link, slot_of(link), host, bytes);
    device->record(device, ZF_UPLOAD_STREAM, link->filled);
    zf_link_stall_until(link, link->filled, ZF_STALL_UPLOAD);
    return slot_of(link);
}

static void follow_compute(zf_link *link, zf_stream stream) {
    link->device->record(link->device, ZF_COMPUTE_STREAM, link->filled);
    link->device->wait(link->device, stream, link->filled);
}

void zf_link_upload(zf_link *link, void *to, const void *host, int64_t bytes, zf_event *done) {
    follow_compute(link, ZF_UPLOAD_STREAM);
    upload(link, to, host, bytes);
    link->device->record(link->device, ZF_UPLOAD_STREAM, done);
}

void zf_link_download(zf_link *link, void *host, const void *from, int64_t bytes, zf_event *done) {
    zf_device *device = link->device;
    follow_compute(link, ZF_DOWNLOAD_STREAM);
    zf_open_span *span = zf_span_on_stream(&link->stalls.timeline, "download", ZF_DOWNLOAD_STREAM);
    device->download(device, ZF_DOWNLOAD_STREAM, host, from, bytes);
    zf_span_end(&link->stalls.timeline, span);
    device->record(device, ZF_DOWNLOAD_STREAM, done);
    link->traffic.d2h_bytes += bytes;
}

void zf_link_send(zf_link *link, void *host, int64_t bytes, zf_event *landed) {
    ZF_REQUIRE(bytes <= link->slot_bytes);
    zf_link_download(link, host, slot_of(link), bytes, link->emptied[link->open_slot]);
    link->device->record(link->device, ZF_DOWNLOAD_STREAM, landed);
}

void zf_link_release(zf_link *link) {
    link->device->record(link->device, ZF_COMPUTE_STREAM, link->emptied[link->open_slot]);
}

void zf_link_put(zf_link *link, void *to, const void *host, int64_t bytes) {
    link->device->upload(link->device, ZF_COMPUTE_STREAM, to, host, bytes);
    link->traffic.h2d_bytes += bytes;
}

void zf_link_get(zf_link *link, void *host, const void *from, int64_t bytes) {
    link->device->download(link->device, ZF_COMPUTE_STREAM, host, from, bytes);
    link->traffic.d2h_bytes += bytes;
}

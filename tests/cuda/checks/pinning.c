/* How the CUDA device pins host memory under drivers that refuse some of it. */
#include <unistd.h>

#include "check.h"
#include "device/cuda.h"

enum { LARGE = 1000001, SMALL = 1000, SKIPPED = 77 };

/* Sends all but the first bytes of a buffer to the card and back, and releases it. Returns whether
 * the upload left its stream's earlier work queued. */
static bool overlaps(zf_device *device, int64_t bytes) {
    unsigned char *host = device->allocate(device, bytes, true);
    void *card = device->allocate(device, bytes, false);
    EXPECT(host && (uintptr_t)host % (uintptr_t)getpagesize() == 0);
    for (int64_t i = 0; i < bytes; i++)
        host[i] = (unsigned char)(i % 251);
    zf_event *earlier = device->new_event(device);
    device->record(device, ZF_UPLOAD_STREAM, earlier);
    device->upload(device, ZF_UPLOAD_STREAM, card, host + SKIPPED, bytes - SKIPPED);
    bool is_queued = !device->has_happened(device, earlier);
    device->download(device, ZF_UPLOAD_STREAM, host, card, bytes - SKIPPED);
    device->drain(device, ZF_UPLOAD_STREAM);
    for (int64_t i = 0; i < bytes - SKIPPED; i++)
        EXPECT(host[i] == (i + SKIPPED) % 251);
    device->release(device, host, bytes, true);
    device->release(device, card, bytes, false);
    return is_queued;
}

static void expect_a_clean_end(zf_device *device) {
    zf_error error;
    EXPECT(device->check(device, &error));
    device->close(device);
    EXPECT(standin_count.live == 0);
}

PASSES("where one registration is limited, a buffer gets several, and its copies are split") {
    MACHINE("registrable=200000,pinnable=1000001"); /* which leaves cudaHostAlloc no room */
    zf_device *device = new_device();
    EXPECT(overlaps(device, LARGE) && standin_count.pageable_copies == 0);
    expect_a_clean_end(device);
}

PASSES("where nothing can be registered, the driver allocates the buffer") {
    MACHINE("registrable=0");
    zf_device *device = new_device();
    EXPECT(overlaps(device, LARGE) && zf_cuda_location_of(device).pins);
    expect_a_clean_end(device);
}

PASSES("a buffer past the limit on pinning gives its part back, and slows no other") {
    MACHINE("registrable=131072,pinnable=524288");
    zf_device *device = new_device();
    void *refused = device->allocate(device, LARGE, true);
    EXPECT(overlaps(device, SMALL) && standin_count.pageable_copies == 0);
    EXPECT(!overlaps(device, LARGE) && !zf_cuda_location_of(device).pins);
    device->release(device, refused, LARGE, true);
    expect_a_clean_end(device);
}

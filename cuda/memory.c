/* The CUDA device's memory, and the copies between it and the host's. */
#include "base/integers.h"
#include "pinned.h"

static void *allocate(zf_device *device, int64_t bytes, bool pinned) {
    zf_cuda_device *self = zf_cuda(device);
    if (zf_cuda_has_failed(self))
        return NULL;
    if (pinned)
        return zf_pinned_allocate(self, bytes);
    void *memory = NULL;
    cudaError_t status = cudaMalloc(&memory, (size_t)bytes);
    if (status == cudaErrorMemoryAllocation) {
        cudaGetLastError(); /* the caller's to report: the device is sound */
        return NULL;
    }
    return zf_cuda_succeeded(status, "cudaMalloc", &self->failure) ? memory : NULL;
}

/* Freeing fails only on a card that has failed already. */
static void release(zf_device *device, void *memory, int64_t bytes, bool pinned) {
    (void)bytes;
    if (memory && pinned)
        zf_pinned_release(zf_cuda(device), memory);
    else if (memory)
        cudaFree(memory);
}

/* Where the memory is the host's, the driver does not count the file cache as free, though the
 * kernel gives it up on demand. */
static zf_card_memory measure_memory(zf_device *device) {
    zf_cuda_device *self = zf_cuda(device);
    size_t free_bytes = 0, total_bytes = 0;
    ZF_CUDA_TRY(self, cudaMemGetInfo, &free_bytes, &total_bytes);
    zf_card_memory memory = {(int64_t)free_bytes, (int64_t)total_bytes};
    if (self->card.is_unified)
        memory.free_bytes = zf_min(zf_host_available_bytes(self->host), memory.total_bytes);
    return memory;
}

static void copy(zf_cuda_device *self, zf_stream stream, char *to, const char *from, int64_t bytes,
                 enum cudaMemcpyKind kind) {
    const char *on_host = kind == cudaMemcpyHostToDevice ? from : to;
    for (int64_t done = 0, part; done < bytes; done += part) {
        part = zf_pinned_extent(self, on_host + done, bytes - done);
        ZF_CUDA_TRY(self, cudaMemcpyAsync, to + done, from + done, (size_t)part, kind,
                    self->streams[stream]);
    }
}

/* The driver may read pageable memory during the call, ahead of the stream's earlier work, which
 * may be what writes that memory. */
static void upload(zf_device *device, zf_stream stream, void *to, const void *from, int64_t bytes) {
    if (zf_pinning_was_refused(zf_cuda(device), from))
        device->drain(device, stream);
    copy(zf_cuda(device), stream, to, from, bytes, cudaMemcpyHostToDevice);
}

static void download(zf_device *device, zf_stream stream, void *to, const void *from,
                     int64_t bytes) {
    copy(zf_cuda(device), stream, to, from, bytes, cudaMemcpyDeviceToHost);
}

zf_cuda_location zf_cuda_location_of(zf_device *device) {
    const zf_cuda_device *self = zf_cuda(device);
    return (zf_cuda_location){self->card.pci_address, self->node, !self->pinning_failed,
                              self->card.is_unified};
}

void zf_cuda_pin_on(zf_device *device, int node) {
    zf_cuda(device)->node = node;
}

void zf_cuda_offer_memory(zf_device *device) {
    device->allocate = allocate;
    device->release = release;
    device->measure_memory = measure_memory;
    device->upload = upload;
    device->download = download;
}

/* The CUDA device's memory, and the copies between it and the host's. */
#include "base/units.h"
#include "state.h"

/* cudaHostAlloc would leave the pages' node to the calling thread's policy, so they are mapped and
 * placed first, and pinned afterwards. */
static void *allocate_pinned(zf_cuda_device *self, int64_t bytes) {
    void *memory = zf_host_allocate_on(self->host, self->node, bytes);
    if (!memory)
        return NULL;
    cudaError_t status = cudaHostRegister(memory, (size_t)bytes, cudaHostRegisterDefault);
    if (status == cudaSuccess)
        return memory;
    cudaGetLastError(); /* forgets it */
    if (!self->pinning_failed)
        zf_console_note(self->console,
                        "cannot pin %s of host memory (%s); copies will be slower, and will not "
                        "overlap with computing",
                        zf_show_bytes(bytes).text, cudaGetErrorString(status));
    self->pinning_failed = true;
    return memory;
}

static void *allocate(zf_device *device, int64_t bytes, bool pinned) {
    zf_cuda_device *self = zf_cuda(device);
    if (zf_cuda_has_failed(self))
        return NULL;
    if (pinned)
        return allocate_pinned(self, bytes);
    void *memory = NULL;
    cudaError_t status = cudaMalloc(&memory, (size_t)bytes);
    if (status == cudaErrorMemoryAllocation) {
        cudaGetLastError(); /* the caller's to report: the device is sound */
        return NULL;
    }
    return zf_cuda_succeeded(status, "cudaMalloc", &self->failure) ? memory : NULL;
}

/* Releasing fails only for a buffer that could not be pinned, or on a card that has failed. */
static void release(zf_device *device, void *memory, int64_t bytes, bool pinned) {
    if (!memory)
        return;
    if ((pinned ? cudaHostUnregister(memory) : cudaFree(memory)) != cudaSuccess)
        cudaGetLastError();
    if (pinned)
        zf_host_release(zf_cuda(device)->host, memory, bytes);
}

static zf_card_memory measure_memory(zf_device *device) {
    size_t free_bytes = 0, total_bytes = 0;
    ZF_CUDA_TRY(zf_cuda(device), cudaMemGetInfo, &free_bytes, &total_bytes);
    return (zf_card_memory){(int64_t)free_bytes, (int64_t)total_bytes};
}

static void copy(zf_cuda_device *self, zf_stream stream, void *to, const void *from, int64_t bytes,
                 enum cudaMemcpyKind kind) {
    if (bytes > 0)
        ZF_CUDA_TRY(self, cudaMemcpyAsync, to, from, (size_t)bytes, kind, self->streams[stream]);
}

/* The driver may read pageable memory during the call, ahead of the stream's earlier work, which
 * may be what writes that memory. */
static void upload(zf_device *device, zf_stream stream, void *to, const void *from, int64_t bytes) {
    if (zf_cuda(device)->pinning_failed)
        device->drain(device, stream);
    copy(zf_cuda(device), stream, to, from, bytes, cudaMemcpyHostToDevice);
}

static void download(zf_device *device, zf_stream stream, void *to, const void *from,
                     int64_t bytes) {
    copy(zf_cuda(device), stream, to, from, bytes, cudaMemcpyDeviceToHost);
}

zf_cuda_seat zf_cuda_seat_of(zf_device *device) {
    const zf_cuda_device *self = zf_cuda(device);
    return (zf_cuda_seat){self->card.pci_address, self->node, !self->pinning_failed};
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

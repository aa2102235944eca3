/* What the parts of the CUDA device share. */
#ifndef ZF_CUDA_STATE_H
#define ZF_CUDA_STATE_H

#include "blas.h"
#include "card.h"
#include "device/cuda.h"
#include "dist/collectives.h"

typedef struct zf_pinned_buffer zf_pinned_buffer;

typedef struct {
    zf_device device;
    const zf_host *host;
    zf_console *console;
    zf_card card;
    int node; /* the NUMA node beside the card */

    cudaStream_t streams[ZF_STREAM_COUNT];
    zf_event *events;
    zf_cublas blas;
    zf_pinned_buffer *pinned;
    zf_collectives *collectives; /* NULL unless they are open */

    bool pinning_failed, in_phase;
    zf_error failure; /* the first */
} zf_cuda_device;

static inline zf_cuda_device *zf_cuda(zf_device *device) {
    return (zf_cuda_device *)device;
}

static inline bool zf_cuda_has_failed(const zf_cuda_device *self) {
    return self->failure.status != ZF_OK;
}

/* Makes a runtime call unless the device has failed, and keeps its error. */
#define ZF_CUDA_TRY(self, ...)                                                                     \
    (void)(zf_cuda_has_failed(self) || ZF_CUDA_CALL(&(self)->failure, __VA_ARGS__))

/* Each fills in its part of the device's functions. */
void zf_cuda_offer_attention(zf_device *device);
void zf_cuda_offer_memory(zf_device *device);
void zf_cuda_offer_streams(zf_device *device);

bool zf_cuda_open_streams(zf_cuda_device *self, zf_error *error);

/* These two also take a device that was opened only in part. */
void zf_cuda_finish_streams(zf_cuda_device *self);
void zf_cuda_close_streams(zf_cuda_device *self); /* and the events */

#endif

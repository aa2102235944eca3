/* Opens and closes the CUDA device, and runs its operations. */
#include <nvtx3/nvToolsExt.h>
#include <stdlib.h>

#include "base/memory.h"
#include "launch.h"
#include "machine/catalog.h"
#include "state.h"

enum { TRIAL_BYTES = 256 };

static void lend_workspace(zf_device *device, void *memory, int64_t bytes) {
    zf_cuda_device *self = zf_cuda(device);
    if (!zf_cuda_has_failed(self))
        zf_cublas_set_workspace(&self->blas, memory, bytes, &self->failure);
}

static void launch(zf_device *device, const zf_op *op) {
    zf_cuda_device *self = zf_cuda(device);
    bool has_noted = self->blas.lacked_epilogue;
    if (!zf_cuda_has_failed(self))
        zf_cuda_launch(&self->blas, self->streams[ZF_COMPUTE_STREAM], op, &self->failure);
    if (self->blas.lacked_epilogue && !has_noted)
        zf_console_note(self->console,
                        "on the %s, cublasLt cannot add a bias or a residual to some GEMMs, so "
                        "those take a kernel more; see zf-cuda(7)",
                        self->card.name);
}

static void enter_phase(zf_device *device, const char *name) {
    zf_cuda_device *self = zf_cuda(device);
    if (self->in_phase)
        nvtxRangePop();
    if (name)
        nvtxRangePushA(name);
    self->in_phase = name != NULL;
}

/* Whatever its cause, a failure in the middle of work is one "while running". */
static bool check(zf_device *device, zf_error *error) {
    const zf_cuda_device *self = zf_cuda(device);
    return !zf_cuda_has_failed(self) ||
           zf_fail(error, ZF_FAILED, "the %s failed: %s", self->card.name, self->failure.message);
}

static void close_device(zf_device *device) {
    zf_cuda_device *self = zf_cuda(device);
    enter_phase(device, NULL);
    if (self->collectives)
        self->collectives->close(self->collectives);
    zf_cuda_finish_streams(self);
    zf_cublas_close(&self->blas);
    zf_cuda_close_streams(self);
    free(self);
}

static bool blame_trial(zf_cuda_device *self, cudaError_t status, zf_error *error) {
    const char *card = self->card.name, *cause = self->failure.message;
    switch (status) {
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorInvalidDeviceFunction:
    case cudaErrorUnsupportedPtxVersion:
    case cudaErrorJitCompilerNotFound:
    case cudaErrorJitCompilationDisabled:
        return zf_fail(error, ZF_BAD_INPUT,
                       "the %s cannot run this build's kernels (%s); it needs a build with "
                       "CUDA_ARCHS=%d",
                       card, cause, self->card.architecture);
    case cudaErrorMemoryAllocation:
        return zf_fail(error, ZF_NO_FIT, "the %s has no free memory to load a kernel (%s)", card,
                       cause);
    default:
        return zf_fail(error, ZF_FAILED,
                       "the %s failed in a first, trivial kernel (%s); look for the card's or the "
                       "driver's fault with nvidia-smi and dmesg",
                       card, cause);
    }
}

/* Only a launch shows whether this build holds code that the card and its driver can run. */
static bool try_a_kernel(zf_cuda_device *self, zf_error *error) {
    zf_device *device = &self->device;
    void *values = device->allocate(device, TRIAL_BYTES, false);
    if (!values)
        return check(device, error) &&
               zf_fail(error, ZF_NO_FIT, "the %s has no free memory", self->card.name);
    ZF_LAUNCH(device, zero, .to = values, .bytes = TRIAL_BYTES);
    ZF_LAUNCH(device, activate, .type = ZF_FP32, .rows = 1, .width = 1, .in = values,
              .out = (char *)values + TRIAL_BYTES / 2);
    device->drain(device, ZF_COMPUTE_STREAM);
    cudaError_t status = cudaGetLastError();
    device->release(device, values, TRIAL_BYTES, false);
    return !zf_cuda_has_failed(self) || blame_trial(self, status, error);
}

zf_device *zf_cuda_device_open(const zf_host *host, int index, zf_console *console,
                               zf_error *error) {
    zf_card card;
    if (!zf_card_take(index, &card, error))
        return NULL;
    zf_cuda_device *self = ZF_NEW(zf_cuda_device, 1);
    *self = (zf_cuda_device){
        .device = {.name = "cuda",
                   .card = self->card.name,
                   .has_bf16 = card.architecture >= ZF_AMPERE,
                   .lend_workspace = lend_workspace,
                   .launch = launch,
                   .enter_phase = enter_phase,
                   .check = check,
                   .close = close_device},
        .host = host,
        .console = console,
        .card = card,
        .node = zf_host_node_near(host, card.pci_address),
    };
    zf_cuda_offer_attention(&self->device);
    zf_cuda_offer_memory(&self->device);
    zf_cuda_offer_streams(&self->device);
    if (zf_cuda_open_streams(self, error) && try_a_kernel(self, error) &&
        zf_cublas_open(&self->blas, self->streams[ZF_COMPUTE_STREAM], error))
        return &self->device;
    close_device(&self->device);
    return NULL;
}

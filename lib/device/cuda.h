/* The device on an NVIDIA GPU. Its sources are in cuda/; see zf-cuda(7). */
#ifndef ZF_DEVICE_CUDA_H
#define ZF_DEVICE_CUDA_H

#include "base/console.h"
#include "device/device.h"
#include "machine/host.h"

/* Opens a card for the calling thread: number `index` of those that CUDA_VISIBLE_DEVICES leaves,
 * counting on from the first after the last. The others stay visible, since NCCL takes it on trust
 * that it can reach a hidden card's memory, and on most consumer cards it cannot.
 *
 * The error says what is missing: CUDA in this build, the driver, a newer driver, a card, cuBLAS,
 * or memory. The host and the console must outlive the device. */
zf_device *zf_cuda_device_open(const zf_host *host, int index, zf_console *console,
                               zf_error *error);

/* Whether the driver shows this process a card, usable or not. */
bool zf_cuda_finds_card(void);

/* Where a CUDA device's card is in the machine, and how it reaches host memory. */
typedef struct {
    const char *pci_address;
    int node;        /* the NUMA node that gets its pinned memory, or ZF_ANY_NODE */
    bool pins;       /* no pinning has failed so far */
    bool is_unified; /* its memory is the host's */
} zf_cuda_location;

zf_cuda_location zf_cuda_location_of(zf_device *device);

/* Puts later pinned memory on another node than the card's own. */
void zf_cuda_pin_on(zf_device *device, int node);

#endif

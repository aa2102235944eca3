/* A device that computes and copies nothing, and takes as long over it as a GPU is modelled to.
 *
 * Its memory is addresses alone, which fault if they are touched. Pinned memory is real, and keeps
 * what it held when something is downloaded to it. */
#ifndef ZF_DEVICE_MODELLED_DEVICE_H
#define ZF_DEVICE_MODELLED_DEVICE_H

#include "device/device.h"
#include "graph/costs.h"
#include "machine/host.h"

typedef struct {
    const char *card;
    int64_t memory_bytes;
    zf_kernel_rates kernels;
    double link_bytes_per_second; /* in each direction */

    /* NULL for real time. Otherwise the time is this number, which waiting moves on at once. */
    double *clock_seconds;
} zf_modelled_gpu;

/* The host, the card's name and the clock must outlive the device. */
zf_device *zf_modelled_device_open(const zf_host *host, zf_modelled_gpu gpu);

#endif

/* The device that runs where there is no GPU. Its streams are lanes of a thread pool. */
#ifndef ZF_DEVICE_CPU_DEVICE_H
#define ZF_DEVICE_CPU_DEVICE_H

#include "device/cpu/isa.h"
#include "device/device.h"
#include "device/pool.h"

/* The host and the pool must outlive the device. */
zf_device *zf_cpu_device_open(const zf_host *host, zf_pool *pool, zf_isa isa);

zf_lane zf_cpu_lane(zf_stream stream);

#endif

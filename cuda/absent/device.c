/* Takes the device's place in a build without the CUDA toolkit. */
#include "device/cuda.h"

zf_device *zf_cuda_device_open(const zf_host *host, int index, zf_console *console,
                               zf_error *error) {
    (void)host, (void)index, (void)console;
    zf_error_set(error, ZF_BAD_INPUT, "this zf was built without CUDA; see zf-cuda(7)");
    return NULL;
}

bool zf_cuda_finds_card(void) {
    return false;
}

/* These take an open device, and there can be none. */

zf_cuda_location zf_cuda_location_of(zf_device *device) {
    ZF_REQUIRE(!device);
    return (zf_cuda_location){"", .node = ZF_ANY_NODE};
}

void zf_cuda_pin_on(zf_device *device, int node) {
    (void)node;
    ZF_REQUIRE(!device);
}

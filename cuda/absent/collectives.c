/* Takes the collectives' place in a build without nccl.h, which is not part of the toolkit. */
#include "dist/collectives.h"

zf_collectives *zf_cuda_collectives_open(zf_device *device, zf_group *group, zf_error *error) {
    (void)device, (void)group;
    zf_error_set(error, ZF_BAD_INPUT, "this zf was built without NCCL; see zf-cuda(7)");
    return NULL;
}

/* Takes the collectives' place in a build without nccl.h, which is not part of the toolkit. */
#include "device/cuda.h"
#include "dist/group.h"

bool zf_cuda_new_group_key(zf_group_key *key, zf_error *error) {
    (void)key;
    return zf_fail(error, ZF_BAD_INPUT, "this zf was built without NCCL; see zf-cuda(7)");
}

zf_collectives *zf_cuda_collectives_open(zf_device *device, const zf_group_key *key, int rank,
                                         int ranks, zf_error *error) {
    (void)device, (void)key, (void)rank, (void)ranks;
    zf_cuda_new_group_key(NULL, error);
    return NULL;
}

zf_collectives *zf_cuda_collectives_join(zf_device *device, zf_group *group, zf_error *error) {
    (void)group;
    return zf_cuda_collectives_open(device, NULL, 0, 0, error);
}

/* AdamW for the hot columns, and their state, which is kept by slot. */
#ifndef ZF_OPTIM_DEVICE_ADAM_H
#define ZF_OPTIM_DEVICE_ADAM_H

#include "runtime/weights.h"

/* A plane of this rank's slots of a piece, [slots][length]. The layout's `device_planes` are on the
 * device, and the others on the host. NULL where fp32 weights are their own master. */
void *zf_hot_plane(const zf_piece_shard *own, zf_plane plane);

static inline zf_dtype zf_hot_plane_type(const zf_layout *layout, zf_plane plane) {
    return plane == ZF_MASTER_PLANE ? ZF_FP32 : layout->moments_type;
}

/* Updates a unit from `clip` times ZF_HOT_GRADIENT, and commits its new weights. `dither_key` is
 * the step's, for moments in bf16. */
void zf_device_adam(zf_weight_store *weights, const zf_unit_shard *unit, float clip,
                    zf_adam_constants adam, uint64_t dither_key);

#endif

#include "optim/device_adam.h"

/* A unit's, [2][slots][length]. */
static float *moments_of(const zf_unit_shard *unit) {
    bool is_offloaded = unit->sharding->layout->device_planes < ZF_PLANES;
    return zf_floats_at(unit->sharding, is_offloaded ? ZF_OFFLOADED_MOMENTS : ZF_HOT_MOMENTS,
                        2 * unit->whole->shard_start.hot_parameters);
}

float *zf_hot_plane(const zf_piece_shard *own, zf_plane plane) {
    if (plane == ZF_MASTER_PLANE)
        return zf_floats_at(own->sharding, ZF_HOT_MASTER, own->piece->shard_start.hot_parameters);
    return moments_of(own->unit) + own->slot_offset +
           (plane == ZF_SECOND_MOMENTS_PLANE ? own->unit->whole->shard.hot_parameters : 0);
}

void zf_device_adam(zf_weight_store *weights, const zf_unit_shard *unit, float clip,
                    zf_adam_constants adam) {
    const zf_sharding *sharding = unit->sharding;
    bool is_offloaded = sharding->layout->device_planes < ZF_PLANES;
    int64_t count = unit->whole->shard.hot_parameters, bytes = 2 * count * (int64_t)sizeof(float);
    float *moments = moments_of(unit);
    if (is_offloaded)
        moments = zf_bounce_upload(sharding->transfers, moments, bytes, unit->downloaded);
    for (const zf_piece_shard *own = unit->pieces; own < unit->end; own++) {
        zf_columns target = zf_weight_store_hot_target(weights, own);
        float *master = zf_hot_plane(own, ZF_MASTER_PLANE);
        if (own->slots.count > 0)
            ZF_LAUNCH(sharding->device, adamw, .type = sharding->type, .columns = own->slots.count,
                      .length = own->length, .adam = adam, .clip = clip,
                      .gradient = zf_elements_at(sharding, ZF_HOT_GRADIENT,
                                                 own->piece->shard_start.hot_parameters),
                      .master = master ? master : target.address,
                      .master_stride = master ? 0 : target.stride,
                      .first_moments = moments + own->slot_offset,
                      .second_moments = moments + count + own->slot_offset,
                      .weights = target.address, .weight_stride = target.stride,
                      .order = target.index);
    }
    if (is_offloaded)
        zf_bounce_download(sharding->transfers, moments_of(unit), bytes, unit->downloaded);
    zf_weight_store_commit_hot(weights, unit);
}

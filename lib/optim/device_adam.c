#include "optim/device_adam.h"

/* A unit's, [2][slots][length]. */
static void *moments_of(const zf_unit_shard *unit) {
    const zf_layout *layout = unit->sharding->layout;
    zf_buffer_id id = layout->device_planes < ZF_PLANES ? ZF_OFFLOADED_MOMENTS : ZF_HOT_MOMENTS;
    return zf_element(unit->sharding->memory->at[id], layout->moments_type,
                      2 * unit->whole->shard_start.hot_parameters);
}

/* A piece's part of one plane of those, or of a copy. */
static void *moments_in(void *moments, const zf_piece_shard *own, zf_plane plane) {
    int64_t before = plane == ZF_SECOND_MOMENTS_PLANE ? own->unit->whole->shard.hot_parameters : 0;
    return zf_element(moments, own->sharding->layout->moments_type, before + own->slot_offset);
}

void *zf_hot_plane(const zf_piece_shard *own, zf_plane plane) {
    if (plane == ZF_MASTER_PLANE)
        return zf_floats_at(own->sharding, ZF_HOT_MASTER, own->piece->shard_start.hot_parameters);
    return moments_in(moments_of(own->unit), own, plane);
}

void zf_device_adam(zf_weight_store *weights, const zf_unit_shard *unit, float clip,
                    zf_adam_constants adam, uint64_t dither_key) {
    const zf_sharding *sharding = unit->sharding;
    bool is_offloaded = sharding->layout->device_planes < ZF_PLANES;
    zf_dtype moments_type = sharding->layout->moments_type;
    int64_t bytes = 2 * unit->whole->shard.hot_parameters * zf_dtype_bytes(moments_type);
    void *moments = moments_of(unit);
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
                      .first_moments = moments_in(moments, own, ZF_FIRST_MOMENTS_PLANE),
                      .second_moments = moments_in(moments, own, ZF_SECOND_MOMENTS_PLANE),
                      .weights = target.address, .weight_stride = target.stride,
                      .order = target.index, .moments_type = moments_type, .dither_key = dither_key,
                      .first_place = own->piece->start.columns,
                      .places = own->device.order + own->slots.first);
    }
    if (is_offloaded)
        zf_bounce_download(sharding->transfers, moments_of(unit), bytes, unit->downloaded);
    zf_weight_store_commit_hot(weights, unit);
}

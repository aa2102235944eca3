/* Offloaded weights need no copy of their own. A hot column is rounded from the device's master
 * weights at each use, and the cold ones stay where their host pass wrote them.
 *
 * In exact steps that is the landing buffer, which the gradient overwrites once backward is done
 * with them. ZenFlow's weights outlast several gradients, so the landing buffer has a twin, and at
 * a window's end a unit's parts of the two change roles. */
#include "optim/residence.h"

#include "optim/state.h"

void *zf_device_weights(const zf_offload *offload, const zf_piece *piece) {
    return zf_numbers_at(offload, ZF_WEIGHTS, zf_weights_offset(offload->layout, piece));
}

void *zf_own_weights(const zf_offload *offload, const zf_piece *piece) {
    if (offload->layout->weight_placement == ZF_SHARDED_WEIGHTS)
        return zf_numbers_at(offload, ZF_WEIGHT_SHARD, piece->shard_start.parameters);
    return zf_element(zf_device_weights(offload, piece), offload->job->precision,
                      zf_own_columns(offload, piece).first * piece->length);
}

static bool landing_holds_weights(const zf_offload *offload) {
    return zf_zenflow_step(offload) < 1;
}

void *zf_host_weights(const zf_offload *offload, const zf_unit *unit, const zf_piece *piece) {
    bool in_twin = !landing_holds_weights(offload) && !zf_state_of(offload, unit)->lands_in_twin;
    return zf_numbers_at(offload, in_twin ? ZF_SECOND_STAGING : ZF_STAGING,
                         zf_cold_start(offload, unit, piece));
}

void zf_keep_landed_weights(zf_offload *offload, const zf_unit *unit) {
    if (!landing_holds_weights(offload))
        zf_state_of(offload, unit)->lands_in_twin ^= true;
}

void zf_note_dropped_step(zf_offload *offload) {
    offload->lacks_weights |= landing_holds_weights(offload);
}

void zf_restore_weights(zf_offload *offload) {
    if (!offload->lacks_weights || !zf_weights_are_offloaded(offload))
        return;
    offload->lacks_weights = false;
    offload->device->drain(offload->device, ZF_DOWNLOAD_STREAM); /* a dropped step's gradients */
    const zf_partition *partition = offload->partition;
    for (int64_t i = 0; i < partition->unit_count; i++) {
        const zf_unit *unit = &partition->units[i];
        /* The first selection needs a gradient. Until then any will do, and brings its weights. */
        if (zf_zenflow_step(offload) == 1 && unit->size.hot_columns > 0) {
            zf_stalls_start(&offload->transfers->stalls);
            zf_select_by_last_norms(offload, unit);
        } else {
            zf_round_cold_weights(offload, unit);
        }
    }
}

void zf_put_weights(zf_offload *offload, const zf_piece *piece, const void *values) {
    offload->lacks_weights = true;
    bool is_sharded = offload->layout->weight_placement == ZF_SHARDED_WEIGHTS;
    zf_range kept =
        is_sharded ? zf_own_columns(offload, piece) : (zf_range){0, piece->size.columns};
    if (zf_weights_are_offloaded(offload) || kept.count == 0)
        return;
    int64_t column_bytes = zf_column_bytes(offload, piece);
    zf_upload(offload->transfers, (is_sharded ? zf_own_weights : zf_device_weights)(offload, piece),
              (const char *)values + kept.first * column_bytes, kept.count * column_bytes);
    offload->device->drain(offload->device, ZF_COMPUTE_STREAM);
}

/* The caller's values may lie over offloaded weights, so those are rounded again unit by unit. */
static void fetch_unit_that_starts(zf_offload *offload, int64_t parameter) {
    const zf_partition *partition = offload->partition;
    for (int64_t index = 0; index < partition->unit_count; index++) {
        if (partition->units[index].start.parameters != parameter)
            continue;
        zf_round_cold_weights(offload, &partition->units[index]);
        zf_fetch_along(offload, &index, 1);
        zf_fetch_next(offload);
    }
}

void zf_get_weights(zf_offload *offload, const zf_piece *piece, void *values) {
    int64_t start = piece->start.parameters, count = piece->size.parameters;
    fetch_unit_that_starts(offload, start);
    zf_download(offload->transfers, values, zf_device_weights(offload, piece),
                count * zf_dtype_bytes(offload->job->precision));
    offload->device->drain(offload->device, ZF_COMPUTE_STREAM);
    offload->lacks_weights = start + count == offload->partition->total.parameters;
}

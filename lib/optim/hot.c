/* The device's side of the optimizer. */
#include "optim/residence.h"
#include "optim/state.h"

static bool moments_are_parked(const zf_offload *offload) {
    return offload->layout->device_planes < ZF_PLANES;
}

float *zf_hot_moments(const zf_offload *offload, const zf_unit *unit) {
    return zf_floats_at(offload,
                        moments_are_parked(offload) ? ZF_OFFLOADED_MOMENTS : ZF_HOT_MOMENTS,
                        2 * unit->shard_start.hot_parameters);
}

float *zf_hot_plane(const zf_offload *offload, const zf_unit *unit, const zf_piece *piece,
                    float *moments, int plane) {
    if (plane == ZF_MASTER_PLANE)
        return offload->memory->at[ZF_HOT_MASTER]
                   ? zf_floats_at(offload, ZF_HOT_MASTER, piece->shard_start.hot_parameters)
                   : zf_device_weights(offload, piece);
    return moments + (plane - 1) * unit->shard.hot_parameters + piece->shard_start.hot_parameters -
           unit->shard_start.hot_parameters;
}

/* A piece's part of a slot that holds this rank's cold columns of its unit. */
static void *cold_part(const zf_offload *offload, const zf_piece *piece, void *slot) {
    return zf_element(slot, offload->job->precision, zf_holding_of(offload, piece)->cold_start);
}

/* Where all is hot, a column's slot is its index, so it has one owner. */
static bool slots_are_elsewhere(const zf_offload *offload, const zf_unit *unit) {
    return zf_is_sharded(offload) && unit->size.hot_parameters > 0 &&
           unit->size.cold_parameters > 0;
}

static void split(zf_offload *offload, const zf_unit *unit, bool keep_hot, void *slot) {
    ZF_FOR_EACH_PIECE (piece, unit) {
        int64_t columns = zf_own_columns(offload, piece).count;
        void *hot =
            slots_are_elsewhere(offload, unit)
                ? zf_outgoing_hot_gradient(offload, unit, piece)
                : zf_numbers_at(offload, ZF_HOT_GRADIENT, piece->shard_start.hot_parameters);
        if (columns > 0)
            ZF_LAUNCH(offload->device, split_columns, .type = offload->job->precision,
                      .columns = columns, .hot_columns = zf_holding_of(offload, piece)->hot_columns,
                      .length = piece->length, .gradient = zf_own_gradient(offload, unit, piece),
                      .order = zf_own_order(offload, piece, true),
                      .norms = zf_floats_at(offload, ZF_NORMS, piece->shard_start.columns),
                      .hot = keep_hot ? hot : NULL,
                      .cold = slot ? cold_part(offload, piece, slot) : NULL);
    }
}

void zf_measure_columns(zf_offload *offload, const zf_unit *unit) {
    split(offload, unit, false, NULL);
}

void zf_keep_hot_send_cold(zf_offload *offload, const zf_unit *unit) {
    int64_t bytes = zf_cold_bytes(offload, unit);
    split(offload, unit, true, bytes > 0 ? zf_bounce_acquire(offload->transfers) : NULL);
    if (bytes > 0)
        zf_bounce_download(offload->transfers, zf_landing_of(offload, unit, unit->pieces), bytes,
                           zf_state_of(offload, unit)->landed);
    if (slots_are_elsewhere(offload, unit))
        zf_hand_over_hot_gradient(offload, unit);
}

/* Among ranks that keep whole weights, or with slots elsewhere in stage 3. Offloaded hot weights
 * are rounded at each use instead, and what the update writes is not read. */
static bool spreads_hot_weights(const zf_offload *offload, const zf_unit *unit) {
    if (offload->layout->weight_placement == ZF_SHARDED_WEIGHTS)
        return slots_are_elsewhere(offload, unit);
    return zf_is_sharded(offload) && !zf_weights_are_offloaded(offload);
}

static void update_piece(zf_offload *offload, const zf_unit *unit, const zf_piece *piece,
                         float *moments, float clip, zf_adam_constants adam) {
    bool spreads = spreads_hot_weights(offload, unit);
    ZF_LAUNCH(
        offload->device, adamw, .type = offload->job->precision,
        .columns = zf_own_slots(offload, piece).count, .length = piece->length, .adam = adam,
        .clip = clip,
        .gradient = zf_numbers_at(offload, ZF_HOT_GRADIENT, piece->shard_start.hot_parameters),
        .order =
            zf_is_sharded(offload) ? NULL : zf_indices_at(offload, ZF_ORDER, piece->start.columns),
        .master = zf_hot_plane(offload, unit, piece, moments, ZF_MASTER_PLANE),
        .first_moments = zf_hot_plane(offload, unit, piece, moments, ZF_FIRST_MOMENTS_PLANE),
        .second_moments = zf_hot_plane(offload, unit, piece, moments, ZF_SECOND_MOMENTS_PLANE),
        .weights = spreads ? zf_outgoing_hot_weights(offload, unit, piece)
                           : zf_own_weights(offload, piece));
}

void zf_update_hot_columns(zf_offload *offload, const zf_unit *unit, float clip,
                           zf_adam_constants adam) {
    if (unit->size.hot_parameters == 0)
        return;
    zf_event *landed = zf_state_of(offload, unit)->landed;
    int64_t bytes = 2 * unit->shard.hot_parameters * (int64_t)sizeof(float);
    float *home = zf_hot_moments(offload, unit), *moments = home;
    if (moments_are_parked(offload))
        moments = zf_bounce_upload(offload->transfers, home, bytes, landed);
    ZF_FOR_EACH_PIECE (piece, unit)
        if (zf_own_slots(offload, piece).count > 0)
            update_piece(offload, unit, piece, moments, clip, adam);
    if (moments_are_parked(offload))
        zf_bounce_download(offload->transfers, home, bytes, landed);
    if (spreads_hot_weights(offload, unit))
        zf_spread_hot_weights(offload, unit);
}

void zf_place_cold_columns(zf_offload *offload, const zf_piece *piece, void *packed,
                           void *columns) {
    const zf_holding *own = zf_holding_of(offload, piece);
    if (own->cold_columns > 0)
        ZF_LAUNCH(offload->device, move_columns, .columns = own->cold_columns,
                  .column_bytes = zf_column_bytes(offload, piece),
                  .from = cold_part(offload, piece, packed),
                  .to_index = zf_own_order(offload, piece, true) + own->hot_columns, .to = columns);
}

static void merge_own_columns(zf_offload *offload, const zf_unit *unit) {
    void *slot = zf_bounce_upload(offload->transfers, zf_landing_of(offload, unit, unit->pieces),
                                  zf_cold_bytes(offload, unit), zf_state_of(offload, unit)->landed);
    ZF_FOR_EACH_PIECE (piece, unit)
        zf_place_cold_columns(offload, piece, slot, zf_own_weights(offload, piece));
    zf_bounce_release(offload->transfers);
}

void zf_merge_cold_columns(zf_offload *offload, const zf_unit *unit) {
    if (zf_weights_are_offloaded(offload))
        zf_keep_landed_weights(offload, unit);
    else if (zf_cold_bytes(offload, unit) > 0)
        merge_own_columns(offload, unit);
    if (zf_is_sharded(offload) && offload->layout->weight_placement == ZF_RESIDENT_WEIGHTS)
        zf_spread_weights(offload, unit);
}

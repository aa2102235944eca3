/* The device's side of the optimizer. */
#include "offload/residence.h"
#include "offload/state.h"

static bool moments_are_parked(const zf_offload *offload) {
    return offload->layout->exchanged_planes < ZF_PLANES;
}

float *zf_hot_moments(const zf_offload *offload, const zf_unit *unit) {
    return zf_floats_at(offload, moments_are_parked(offload) ? ZF_PARKED_MOMENTS : ZF_HOT_MOMENTS,
                        2 * unit->start.hot_parameters);
}

float *zf_hot_plane(const zf_offload *offload, const zf_unit *unit, const zf_piece *piece,
                    float *moments, int plane) {
    if (plane == ZF_MASTER_PLANE)
        return offload->memory->at[ZF_HOT_MASTER]
                   ? zf_floats_at(offload, ZF_HOT_MASTER, piece->start.hot_parameters)
                   : zf_device_weights(offload, piece);
    return moments + (plane - 1) * unit->size.hot_parameters + piece->start.hot_parameters -
           unit->start.hot_parameters;
}

/* A piece's part of a slot that holds its unit's cold columns. */
static void *cold_part(const zf_offload *offload, const zf_unit *unit, const zf_piece *piece,
                       void *slot) {
    return zf_element(slot, offload->job->precision,
                      zf_cold_parameters(piece->start) - zf_cold_parameters(unit->start));
}

static void *landing_of(const zf_offload *offload, const zf_unit *unit) {
    return zf_numbers_at(offload, ZF_LANDING, zf_cold_parameters(unit->start));
}

static int64_t cold_bytes(const zf_offload *offload, const zf_unit *unit) {
    return zf_cold_parameters(unit->size) * zf_dtype_bytes(offload->job->precision);
}

static void split(zf_offload *offload, const zf_unit *unit, bool keep_hot, void *slot) {
    int64_t offset = zf_gradient_offset(offload->layout, unit) - unit->start.parameters;
    ZF_FOR_EACH_PIECE (piece, unit) {
        void *hot = zf_numbers_at(offload, ZF_HOT_GRADIENT, piece->start.hot_parameters);
        ZF_LAUNCH(offload->device, split_columns, .type = offload->job->precision,
                  .columns = piece->size.columns, .hot_columns = piece->size.hot_columns,
                  .length = piece->length,
                  .gradient = zf_floats_at(offload, ZF_GRADIENT, offset + piece->start.parameters),
                  .order = zf_indices_at(offload, ZF_ORDER, piece->start.columns),
                  .norms = zf_floats_at(offload, ZF_NORMS, piece->start.columns),
                  .hot = keep_hot ? hot : NULL,
                  .cold = slot ? cold_part(offload, unit, piece, slot) : NULL);
    }
}

void zf_measure_columns(zf_offload *offload, const zf_unit *unit) {
    split(offload, unit, false, NULL);
}

void zf_keep_hot_send_cold(zf_offload *offload, const zf_unit *unit) {
    int64_t bytes = cold_bytes(offload, unit);
    split(offload, unit, true, bytes > 0 ? zf_link_reserve(offload->link) : NULL);
    if (bytes > 0)
        zf_link_send(offload->link, landing_of(offload, unit), bytes,
                     zf_state_of(offload, unit)->landed);
}

static void update_piece(zf_offload *offload, const zf_unit *unit, const zf_piece *piece,
                         float *moments, float clip, zf_adam_constants adam) {
    ZF_LAUNCH(
        offload->device, adamw, .type = offload->job->precision, .columns = piece->size.hot_columns,
        .length = piece->length, .adam = adam, .clip = clip,
        .gradient = zf_numbers_at(offload, ZF_HOT_GRADIENT, piece->start.hot_parameters),
        .order = zf_indices_at(offload, ZF_ORDER, piece->start.columns),
        .master = zf_hot_plane(offload, unit, piece, moments, ZF_MASTER_PLANE),
        .first_moments = zf_hot_plane(offload, unit, piece, moments, ZF_FIRST_MOMENTS_PLANE),
        .second_moments = zf_hot_plane(offload, unit, piece, moments, ZF_SECOND_MOMENTS_PLANE),
        .weights = zf_device_weights(offload, piece));
}

void zf_update_hot_columns(zf_offload *offload, const zf_unit *unit, float clip,
                           zf_adam_constants adam) {
    if (unit->size.hot_parameters == 0)
        return;
    zf_event *landed = zf_state_of(offload, unit)->landed;
    int64_t bytes = 2 * unit->size.hot_parameters * (int64_t)sizeof(float);
    float *home = zf_hot_moments(offload, unit), *moments = home;
    if (moments_are_parked(offload))
        moments = zf_link_receive(offload->link, home, bytes, landed);
    ZF_FOR_EACH_PIECE (piece, unit)
        if (piece->size.hot_columns > 0)
            update_piece(offload, unit, piece, moments, clip, adam);
    if (moments_are_parked(offload))
        zf_link_send(offload->link, home, bytes, landed);
}

void zf_merge_cold_columns(zf_offload *offload, const zf_unit *unit) {
    void *slot = zf_link_receive(offload->link, landing_of(offload, unit),
                                 cold_bytes(offload, unit), zf_state_of(offload, unit)->landed);
    ZF_FOR_EACH_PIECE (piece, unit)
        if (zf_cold_columns(piece->size) > 0)
            ZF_LAUNCH(offload->device, move_columns, .columns = zf_cold_columns(piece->size),
                      .column_bytes = piece->length * zf_dtype_bytes(offload->job->precision),
                      .from = cold_part(offload, unit, piece, slot),
                      .to_index = zf_indices_at(offload, ZF_ORDER,
                                                piece->start.columns + piece->size.hot_columns),
                      .to = zf_device_weights(offload, piece));
    zf_link_release(offload->link);
}

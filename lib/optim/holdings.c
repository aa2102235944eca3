/* What this rank holds of each piece: a run of its columns, and a run of its hot slots.
 *
 * Its own order lists its columns, counted from its first: the hot ones by slot, then the cold. For
 * a sole owner that is the piece's order itself. */
#include "optim/state.h"

const int32_t *zf_own_order(const zf_offload *offload, const zf_piece *piece, bool on_device) {
    if (!zf_is_sharded(offload))
        return zf_indices_at(offload, on_device ? ZF_ORDER : ZF_HOST_ORDER, piece->start.columns);
    return zf_indices_at(offload, on_device ? ZF_OWN_ORDER : ZF_HOST_OWN_ORDER,
                         2 * piece->shard_start.columns);
}

const int32_t *zf_slots_of_own_columns(const zf_offload *offload, const zf_piece *piece) {
    return zf_own_order(offload, piece, true) + piece->shard.columns;
}

/* Returns how many of them are hot. */
static int64_t list_own_columns(zf_offload *offload, const zf_piece *piece) {
    zf_selection selection = zf_selection_of(offload, piece);
    zf_range own = zf_own_columns(offload, piece);
    int32_t *order = zf_indices_at(offload, ZF_HOST_OWN_ORDER, 2 * piece->shard_start.columns);
    int32_t *slots = order + piece->shard.columns;
    int64_t listed = 0, hot = 0;
    for (int32_t position = 0; position < selection.columns; position++) {
        int64_t column = selection.order[position] - own.first;
        if (column < 0 || column >= own.count)
            continue;
        order[listed++] = (int32_t)column;
        if (position < selection.hot_columns)
            slots[hot++] = position;
    }
    return hot;
}

void zf_put_indices(zf_offload *offload, zf_buffer_id to, zf_buffer_id from, zf_range which) {
    int64_t bytes = which.count * (int64_t)sizeof(int32_t);
    zf_upload(offload->transfers, zf_indices_at(offload, to, which.first),
              zf_indices_at(offload, from, which.first), bytes);
    offload->transfers->traffic.reselection_bytes += bytes;
}

void zf_adopt_order(zf_offload *offload, const zf_unit *unit) {
    int64_t cold_parameters = 0;
    ZF_FOR_EACH_PIECE (piece, unit) {
        int64_t hot =
            zf_is_sharded(offload) ? list_own_columns(offload, piece) : piece->size.hot_columns;
        int64_t cold = zf_own_columns(offload, piece).count - hot;
        *zf_holding_of(offload, piece) = (zf_holding){hot, cold, cold_parameters};
        cold_parameters += cold * piece->length;
    }
    zf_state_of(offload, unit)->cold_parameters = cold_parameters;
    zf_put_indices(offload, ZF_ORDER, ZF_HOST_ORDER,
                   (zf_range){unit->start.columns, unit->size.columns});
    if (zf_is_sharded(offload))
        zf_put_indices(offload, ZF_OWN_ORDER, ZF_HOST_OWN_ORDER,
                       (zf_range){2 * unit->shard_start.columns, 2 * unit->shard.columns});
}

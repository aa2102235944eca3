/* Puts a unit's weights together on the device, while the units after it are on their way.
 *
 *     offloaded, one rank     upload, then place in ZF_WEIGHTS
 *     offloaded, several      upload, then place in this rank's share and gather, then deal out
 *     sharded                 gather, then deal out
 *
 * Each stage works on another unit and has one buffer, which the compute stream empties at once. */
#include "optim/residence.h"
#include "optim/state.h"

/* NULL past the route's end. */
static const zf_unit *unit_ahead(const zf_offload *offload, int64_t distance) {
    const zf_route *route = &offload->route;
    return distance < route->length ? &offload->partition->units[route->units[distance]] : NULL;
}

static int64_t uploaded_bytes(const zf_offload *offload, const zf_unit *unit) {
    if (!unit || !zf_weights_are_offloaded(offload))
        return 0;
    return zf_cold_bytes(offload, unit);
}

static void start_upload(zf_offload *offload, const zf_unit *unit) {
    if (uploaded_bytes(offload, unit) == 0)
        return;
    zf_await_cold_weights(offload, unit);
    zf_start_upload(offload->transfers, offload->memory->at[ZF_UPLOADED_WEIGHTS],
                    zf_host_weights(offload, unit, unit->pieces), uploaded_bytes(offload, unit),
                    offload->uploaded);
}

static void finish_upload(zf_offload *offload, const zf_unit *unit) {
    if (uploaded_bytes(offload, unit) > 0)
        zf_stall_until(offload->transfers, offload->uploaded, ZF_STALL_UPLOAD);
}

static void round_own_slots(zf_offload *offload, const zf_piece *piece, const int32_t *to_index,
                            void *to) {
    int64_t slots = zf_own_slots(offload, piece).count;
    if (slots > 0)
        ZF_LAUNCH(offload->device, round_columns, .type = offload->job->precision, .columns = slots,
                  .length = piece->length,
                  .from = zf_floats_at(offload, ZF_HOT_MASTER, piece->shard_start.hot_parameters),
                  .to_index = to_index, .to = to);
}

static void place_whole_unit(zf_offload *offload, const zf_unit *unit) {
    finish_upload(offload, unit);
    ZF_FOR_EACH_PIECE (piece, unit) {
        void *weights = zf_device_weights(offload, piece);
        zf_place_cold_columns(offload, piece, offload->memory->at[ZF_UPLOADED_WEIGHTS], weights);
        round_own_slots(offload, piece, zf_own_order(offload, piece, true), weights);
    }
}

/* A piece's columns and hot slots in an owner's share of ZF_GATHERED_WEIGHTS. */
typedef struct {
    void *columns, *slots;
} gathered;

static gathered gathered_from(const zf_offload *offload, int64_t owner, const zf_unit *unit,
                              const zf_piece *piece) {
    int64_t count = zf_gathered_parameters(offload->layout, unit);
    int64_t column = piece->shard_start.parameters - unit->shard_start.parameters;
    int64_t slot = count - unit->shard.hot_parameters + piece->shard_start.hot_parameters -
                   unit->shard_start.hot_parameters;
    return (gathered){zf_numbers_at(offload, ZF_GATHERED_WEIGHTS, owner * count + column),
                      zf_numbers_at(offload, ZF_GATHERED_WEIGHTS, owner * count + slot)};
}

static const void *place_own_share(zf_offload *offload, const zf_unit *unit) {
    finish_upload(offload, unit);
    ZF_FOR_EACH_PIECE (piece, unit) {
        gathered own = gathered_from(offload, offload->owner, unit, piece);
        zf_place_cold_columns(offload, piece, offload->memory->at[ZF_UPLOADED_WEIGHTS],
                              own.columns);
        round_own_slots(offload, piece, NULL, own.slots);
    }
    return gathered_from(offload, offload->owner, unit, unit->pieces).columns;
}

static void start_gather(zf_offload *offload, const zf_unit *unit) {
    if (!unit)
        return;
    const void *own = zf_weights_are_offloaded(offload) ? place_own_share(offload, unit)
                                                        : zf_own_weights(offload, unit->pieces);
    zf_peers_start(&offload->peers,
                   (zf_collective){ZF_ALL_GATHER, offload->memory->at[ZF_GATHERED_WEIGHTS], own,
                                   zf_gathered_parameters(offload->layout, unit),
                                   offload->job->precision},
                   offload->gathered);
}

/* Among offloaded weights the hot columns are gaps, which the slots then fill. */
static void deal_out(zf_offload *offload, const zf_unit *unit) {
    bool has_slots = zf_weights_are_offloaded(offload);
    int64_t stride_bytes =
        zf_gathered_parameters(offload->layout, unit) * zf_dtype_bytes(offload->job->precision);
    zf_peers_wait(&offload->peers, offload->gathered);
    ZF_FOR_EACH_PIECE (piece, unit) {
        gathered from = gathered_from(offload, 0, unit, piece);
        zf_move_columns_op move = {.columns = piece->size.columns,
                                   .column_bytes = zf_column_bytes(offload, piece),
                                   .from = from.columns,
                                   .from_shards = {piece->shard.columns, stride_bytes},
                                   .to = zf_device_weights(offload, piece)};
        if (!has_slots || zf_cold_columns(piece->size) > 0)
            zf_move(offload, move);
        move.columns = has_slots ? piece->size.hot_columns : 0;
        move.from = from.slots;
        move.from_shards.columns = piece->shard.hot_columns;
        move.to_index = zf_indices_at(offload, ZF_ORDER, piece->start.columns);
        zf_move(offload, move);
    }
}

/* Moves every stage but the last on to its next unit. */
static void work_ahead(zf_offload *offload) {
    if (zf_is_sharded(offload))
        start_gather(offload, unit_ahead(offload, 0));
    start_upload(offload, unit_ahead(offload, zf_is_sharded(offload) ? 1 : 0));
}

void zf_fetch_along(zf_offload *offload, const int64_t *route, int64_t length) {
    if (offload->layout->weight_placement == ZF_RESIDENT_WEIGHTS)
        return;
    ZF_REQUIRE(offload->route.length == 0);
    zf_restore_weights(offload);
    offload->route = (zf_route){route, length};
    if (zf_is_sharded(offload))
        start_upload(offload, unit_ahead(offload, 0));
    work_ahead(offload);
}

void zf_fetch_next(zf_offload *offload) {
    if (offload->layout->weight_placement == ZF_RESIDENT_WEIGHTS)
        return;
    (zf_is_sharded(offload) ? deal_out : place_whole_unit)(offload, unit_ahead(offload, 0));
    offload->route = (zf_route){offload->route.units + 1, offload->route.length - 1};
    work_ahead(offload);
}

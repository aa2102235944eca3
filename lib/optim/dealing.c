/* A unit's numbers between the ranks' devices, with one collective for the whole unit.
 *
 * They pass through ZF_BUCKET, which holds a share for each owner, and in a share a part for each
 * piece. Gradients are dealt by column, in the columns' natural order, so that no sum depends on
 * which columns are hot or on which slots they have. */
#include "optim/residence.h"
#include "optim/state.h"

/* A piece's columns, or its hot slots, in ZF_BUCKET. */
typedef struct {
    char *at;
    zf_column_shards shares;
} dealt;

static dealt by_column(const zf_offload *offload, const zf_unit *unit, const zf_piece *piece,
                       zf_dtype type) {
    void *buffer = offload->memory->at[zf_is_sharded(offload) ? ZF_BUCKET : ZF_REDUCED_GRADIENT];
    return (dealt){
        zf_element(buffer, type, piece->shard_start.parameters - unit->shard_start.parameters),
        {piece->shard.columns, unit->shard.parameters * zf_dtype_bytes(type)}};
}

static dealt by_slot(const zf_offload *offload, const zf_unit *unit, const zf_piece *piece) {
    return (dealt){
        zf_numbers_at(offload, ZF_BUCKET,
                      piece->shard_start.hot_parameters - unit->shard_start.hot_parameters),
        {piece->shard.hot_columns,
         unit->shard.hot_parameters * zf_dtype_bytes(offload->job->precision)}};
}

static void *own_part(const zf_offload *offload, dealt place) {
    return place.at + offload->owner * place.shares.stride_bytes;
}

static void exchange_and_wait(zf_offload *offload, zf_collective collective) {
    zf_peers_start(&offload->peers, collective, offload->exchanged);
    zf_peers_wait(&offload->peers, offload->exchanged);
}

/* Every owner has filled its share, of `count` numbers. */
static void gather_shares(zf_offload *offload, int64_t count) {
    exchange_and_wait(offload,
                      (zf_collective){ZF_ALL_GATHER, offload->memory->at[ZF_BUCKET],
                                      zf_numbers_at(offload, ZF_BUCKET, offload->owner * count),
                                      count, offload->job->precision});
}

void zf_start_sum(zf_offload *offload, const zf_unit *unit) {
    ZF_FOR_EACH_PIECE (piece, unit) {
        dealt to = by_column(offload, unit, piece, ZF_FP32);
        ZF_LAUNCH(offload->device, move_columns, .columns = piece->size.columns,
                  .column_bytes = piece->length * (int64_t)sizeof(float),
                  .from = zf_local_gradient(offload, unit, piece), .to = to.at,
                  .to_shards = to.shares);
    }
    zf_peers_start(&offload->peers,
                   (zf_collective){zf_is_sharded(offload) ? ZF_REDUCE_SCATTER : ZF_ALL_REDUCE,
                                   offload->memory->at[ZF_REDUCED_GRADIENT],
                                   by_column(offload, unit, unit->pieces, ZF_FP32).at,
                                   unit->shard.parameters, ZF_FP32},
                   offload->summed);
}

void *zf_outgoing_hot_gradient(const zf_offload *offload, const zf_unit *unit,
                               const zf_piece *piece) {
    return zf_numbers_at(offload, ZF_BUCKET,
                         offload->partition->shard_count * unit->shard.hot_parameters +
                             piece->shard_start.parameters - unit->shard_start.parameters);
}

/* One rank has each slot's gradient and the others add zeros, so the sum is exact. */
void zf_hand_over_hot_gradient(zf_offload *offload, const zf_unit *unit) {
    zf_dtype type = offload->job->precision;
    int64_t count = unit->shard.hot_parameters;
    ZF_LAUNCH(offload->device, zero, .to = offload->memory->at[ZF_BUCKET],
              .bytes = offload->partition->shard_count * count * zf_dtype_bytes(type));
    ZF_FOR_EACH_PIECE (piece, unit) {
        dealt to = by_slot(offload, unit, piece);
        zf_move(offload,
                (zf_move_columns_op){.columns = zf_holding_of(offload, piece)->hot_columns,
                                     .column_bytes = zf_column_bytes(offload, piece),
                                     .from = zf_outgoing_hot_gradient(offload, unit, piece),
                                     .to_index = zf_slots_of_own_columns(offload, piece),
                                     .to = to.at,
                                     .to_shards = to.shares});
    }
    void *own_slots = zf_numbers_at(offload, ZF_HOT_GRADIENT, unit->shard_start.hot_parameters);
    exchange_and_wait(offload, (zf_collective){ZF_REDUCE_SCATTER, own_slots,
                                               offload->memory->at[ZF_BUCKET], count, type});
}

void *zf_outgoing_hot_weights(const zf_offload *offload, const zf_unit *unit,
                              const zf_piece *piece) {
    return own_part(offload, by_slot(offload, unit, piece));
}

void zf_spread_hot_weights(zf_offload *offload, const zf_unit *unit) {
    gather_shares(offload, unit->shard.hot_parameters);
    ZF_FOR_EACH_PIECE (piece, unit) {
        dealt from = by_slot(offload, unit, piece);
        zf_move_columns_op move = {.columns = piece->size.hot_columns,
                                   .column_bytes = zf_column_bytes(offload, piece),
                                   .from = from.at,
                                   .from_shards = from.shares,
                                   .to_index =
                                       zf_indices_at(offload, ZF_ORDER, piece->start.columns),
                                   .to = zf_device_weights(offload, piece)};
        if (offload->layout->weight_placement == ZF_SHARDED_WEIGHTS) {
            move.columns = zf_holding_of(offload, piece)->hot_columns;
            move.from_index = zf_slots_of_own_columns(offload, piece);
            move.to_index = zf_own_order(offload, piece, true);
            move.to = zf_own_weights(offload, piece);
        }
        zf_move(offload, move);
    }
}

void zf_spread_weights(zf_offload *offload, const zf_unit *unit) {
    zf_dtype type = offload->job->precision;
    ZF_FOR_EACH_PIECE (piece, unit)
        zf_move(offload, (zf_move_columns_op){
                             .columns = zf_own_columns(offload, piece).count,
                             .column_bytes = zf_column_bytes(offload, piece),
                             .from = zf_own_weights(offload, piece),
                             .to = own_part(offload, by_column(offload, unit, piece, type))});
    gather_shares(offload, unit->shard.parameters);
    ZF_FOR_EACH_PIECE (piece, unit) {
        dealt from = by_column(offload, unit, piece, type);
        zf_move(offload, (zf_move_columns_op){.columns = piece->size.columns,
                                              .column_bytes = zf_column_bytes(offload, piece),
                                              .from = from.at,
                                              .from_shards = from.shares,
                                              .to = zf_device_weights(offload, piece)});
    }
}

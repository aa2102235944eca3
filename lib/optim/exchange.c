/* A column that changes sides takes its master weights and moments along, so nothing is reset.
 *
 * The leaving columns' state is packed, piece by piece and plane by plane, into the unit's exchange
 * buffer. The host trades it there for the arriving columns' state, which goes back to the same
 * slots. Moments that are parked on the host are traded where they are. A rank packs its own slots,
 * and its host trades with the ranks that own the columns. */
#include <stdlib.h>

#include "base/memory.h"
#include "optim/state.h"

/* Slots are listed in ascending order, so this rank's are a run of the list. */
static zf_range own_swaps(const zf_offload *offload, const zf_piece *piece) {
    zf_range slots = zf_own_slots(offload, piece), own = {0};
    for (int64_t i = 0; i < *zf_swap_count_of(offload, piece); i++) {
        int64_t slot = zf_swaps_of(offload, piece).slots[i] - slots.first;
        own.first += slot < 0;
        own.count += slot >= 0 && slot < slots.count;
    }
    return own;
}

static int64_t packed_floats(const zf_offload *offload, const zf_piece *piece) {
    return own_swaps(offload, piece).count * piece->length;
}

static int64_t packed_bytes(const zf_offload *offload, const zf_unit *unit) {
    int64_t floats = 0;
    ZF_FOR_EACH_PIECE (piece, unit)
        floats += packed_floats(offload, piece);
    return floats * offload->layout->device_planes * (int64_t)sizeof(float);
}

static float *exchange_of(const zf_offload *offload, const zf_unit *unit) {
    return zf_floats_at(offload, ZF_MIGRATING_STATE,
                        offload->layout->device_planes * unit->shard_start.hot_parameters);
}

bool zf_has_swaps(const zf_offload *offload, const zf_unit *unit) {
    ZF_FOR_EACH_PIECE (piece, unit)
        if (*zf_swap_count_of(offload, piece) > 0)
            return true;
    return false;
}

void zf_put_moved_slots(zf_offload *offload, const zf_unit *unit) {
    zf_put_indices(offload, ZF_MIGRATING_SLOTS, ZF_HOST_MIGRATING_SLOTS,
                   (zf_range){unit->start.hot_columns, unit->size.hot_columns});
}

typedef enum { PACK, UNPACK } direction;

static void move_plane(zf_offload *offload, const zf_piece *piece, float *hot, float *packed,
                       direction way) {
    zf_range own = own_swaps(offload, piece);
    const int32_t *slots =
        zf_indices_at(offload, ZF_MIGRATING_SLOTS, piece->start.hot_columns + own.first);
    zf_column_shards every_share_is_ours = {piece->shard.hot_columns, 0};
    int64_t bytes = piece->length * (int64_t)sizeof(float);
    if (way == PACK)
        zf_move(offload, (zf_move_columns_op){own.count, bytes, .from = hot, .from_index = slots,
                                              .from_shards = every_share_is_ours, .to = packed});
    else
        zf_move(offload, (zf_move_columns_op){own.count, bytes, .from = packed, .to = hot,
                                              .to_index = slots, .to_shards = every_share_is_ours});
}

static void move_state(zf_offload *offload, const zf_unit *unit, float *packed, direction way) {
    ZF_FOR_EACH_PIECE (piece, unit)
        for (int plane = 0; plane < offload->layout->device_planes; plane++) {
            move_plane(offload, piece,
                       zf_hot_plane(offload, unit, piece, zf_hot_moments(offload, unit), plane),
                       packed, way);
            packed += packed_floats(offload, piece);
        }
    offload->transfers->traffic.reselection_bytes += packed_bytes(offload, unit);
}

void zf_send_leaving_state(zf_offload *offload, const zf_unit *unit) {
    int64_t bytes = packed_bytes(offload, unit);
    if (bytes == 0)
        return;
    zf_put_moved_slots(offload, unit);
    move_state(offload, unit, zf_bounce_acquire(offload->transfers), PACK);
    zf_bounce_download(offload->transfers, exchange_of(offload, unit), bytes,
                       zf_state_of(offload, unit)->landed);
}

/* One plane of one piece. */
typedef struct {
    const zf_offload *offload;
    const zf_piece *piece;
    int plane;
    zf_swaps swaps;
    int64_t first_own_swap;
    bool any_leave;
    float *hot; /* packed, or parked by slot */
    bool is_packed;
    float *passing; /* room for a column of another rank's slot */
} trade;

/* A column's state goes from the rank that has it to the one that needs it, if this is either. */
static void relay(const trade *deal, int64_t from, int64_t to, float *values) {
    const zf_offload *offload = deal->offload;
    int64_t bytes = deal->piece->length * (int64_t)sizeof *values;
    if (from == to || (offload->owner != from && offload->owner != to))
        return;
    if (offload->owner == from)
        zf_group_send(offload->peers.group, (int)to, values, bytes);
    else
        zf_group_receive(offload->peers.group, (int)from, values, bytes);
    offload->transfers->traffic.collective_bytes += bytes;
}

static void trade_slot(const trade *deal, int64_t swap) {
    const zf_offload *offload = deal->offload;
    const zf_piece *piece = deal->piece;
    const int32_t *order = zf_selection_of(offload, piece).order;
    int64_t slot = deal->swaps.slots[swap], share = piece->shard.columns;
    int64_t leaving = order[slot], arriving = order[deal->swaps.partners[swap]];
    int64_t keeper = slot / piece->shard.hot_columns;
    int64_t place = deal->is_packed ? swap - deal->first_own_swap : slot % piece->shard.hot_columns;
    float *values = keeper == offload->owner ? deal->hot + place * piece->length : deal->passing;
    if (deal->any_leave)
        relay(deal, keeper, leaving / share, values);
    if (deal->any_leave && leaving / share == offload->owner)
        zf_write_rows(offload, piece, deal->plane, (zf_range){leaving % share, 1}, values);
    if (arriving / share == offload->owner)
        zf_read_rows(offload, piece, deal->plane, (zf_range){arriving % share, 1}, values);
    relay(deal, arriving / share, keeper, values);
}

static void trade_slots(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)scratch;
    for (int64_t swap = begin; swap < end; swap++)
        trade_slot(arguments, swap);
}

/* All ranks go through the swaps in one order, so none waits for another that waits for it. */
static void trade_with_peers(zf_offload *offload, trade deal) {
    deal.passing = ZF_NEW(float, deal.piece->length);
    zf_stalls_start(&offload->transfers->stalls);
    offload->device->drain(offload->device, ZF_COLLECTIVE_STREAM);
    trade_slots(&deal, 0, deal.swaps.count, NULL);
    zf_stalls_blame(&offload->transfers->stalls,
                    offload->drive ? ZF_STALL_SWAPPING : ZF_STALL_COLLECTIVES);
    free(deal.passing);
}

/* A drive takes single rows in turn, so more threads would only wait for it. */
static void trade_in_pool(zf_offload *offload, trade deal) {
    int64_t grain = offload->drive ? deal.swaps.count : zf_grain(deal.piece->length);
    zf_pool_submit(offload->pool, ZF_HOST_LANE, (zf_work){trade_slots, deal.swaps.count, grain},
                   &deal, sizeof deal);
    if (offload->drive)
        zf_drive_charge(offload->drive);
}

void zf_trade_state_on_host(zf_offload *offload, const zf_unit *unit, bool any_leave) {
    float *packed = exchange_of(offload, unit);
    ZF_FOR_EACH_PIECE (piece, unit) {
        for (int plane = 0; *zf_swap_count_of(offload, piece) > 0 && plane < ZF_PLANES; plane++) {
            bool is_packed = plane < offload->layout->device_planes;
            float *parked =
                zf_hot_plane(offload, unit, piece, zf_hot_moments(offload, unit), plane);
            trade deal = {.offload = offload,
                          .piece = piece,
                          .plane = plane,
                          .swaps = zf_swaps_of(offload, piece),
                          .first_own_swap = own_swaps(offload, piece).first,
                          .any_leave = any_leave,
                          .hot = is_packed ? packed : parked,
                          .is_packed = is_packed};
            if (zf_is_sharded(offload))
                trade_with_peers(offload, deal);
            else
                trade_in_pool(offload, deal);
            packed += is_packed ? packed_floats(offload, piece) : 0;
        }
    }
}

void zf_receive_arriving_state(zf_offload *offload, const zf_unit *unit) {
    if (!zf_has_swaps(offload, unit))
        return;
    int64_t bytes = packed_bytes(offload, unit);
    if (bytes > 0) {
        float *slot = zf_bounce_upload(offload->transfers, exchange_of(offload, unit), bytes,
                                       zf_state_of(offload, unit)->landed);
        move_state(offload, unit, slot, UNPACK);
        zf_bounce_release(offload->transfers);
    }
    ZF_FOR_EACH_PIECE (piece, unit) {
        zf_swaps swaps = zf_swaps_of(offload, piece);
        zf_apply_swaps(zf_selection_of(offload, piece), &swaps);
        *zf_swap_count_of(offload, piece) = 0;
    }
    zf_adopt_order(offload, unit);
    zf_round_cold_weights(offload, unit);
}

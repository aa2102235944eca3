/* Unless the weights are resident, a unit reaches ZF_WEIGHTS through a pipeline:
 *
 *     sharded                 all-gather, unpack
 *     streamed, one rank      upload, unpack
 *     streamed, several       upload, pack into this rank's shard and all-gather, unpack
 *
 * Each stage works on another unit and has one buffer, which the compute stream empties at once.
 *
 * Streamed weights need no copy of their own. With compact state they are the master's 16 bits (see
 * host_weights.h). Otherwise the cold columns stay in the staging buffer where they were committed,
 * and where there are two such buffers, they change roles at each commit. */
#include "runtime/weights.h"

#include <stdlib.h>

#include "base/memory.h"

typedef struct {
    bool stages_in_second;
    zf_ticket written; /* see zf_weight_store_commit_streamed */
} streamed_unit;

struct zf_weight_store {
    const zf_sharding *sharding;
    zf_weight_placement placement;
    zf_pool *pool;
    zf_host_weights *on_host; /* NULL unless the state is compact */
    zf_embedding_rows *rows;
    streamed_unit *units;
    const int64_t *coming; /* what is left of the prefetch order */
    int64_t coming_count;
    zf_event *uploaded, *gathered;
};

zf_weight_store *zf_weight_store_new(const zf_sharding *sharding, zf_pool *pool) {
    zf_device *device = sharding->device;
    zf_weight_store *store = ZF_NEW(zf_weight_store, 1);
    *store = (zf_weight_store){.sharding = sharding,
                               .placement = sharding->layout->weight_placement,
                               .pool = pool,
                               .units = ZF_NEW(streamed_unit, sharding->end - sharding->units),
                               .uploaded = device->new_event(device),
                               .gathered = device->new_event(device)};
    if (sharding->layout->is_compact)
        store->on_host = zf_host_weights_new(sharding);
    if (sharding->layout->looks_up_rows)
        store->rows = zf_embedding_rows_new(sharding, store->on_host);
    return store;
}

void zf_weight_store_free(zf_weight_store *store) {
    if (!store)
        return;
    zf_embedding_rows_free(store->rows);
    zf_host_weights_free(store->on_host);
    free(store->units);
    free(store);
}

/* Where things are */

zf_columns zf_weight_store_locate(const zf_weight_store *store, const zf_piece *piece) {
    if (zf_is_looked_up(store->sharding->layout, piece))
        return (zf_columns){store->sharding->memory->at[ZF_GRADIENT], .stride = piece->length};
    int64_t offset = zf_weights_offset(store->sharding->layout, piece);
    return (zf_columns){zf_elements_at(store->sharding, ZF_WEIGHTS, offset),
                        .stride = piece->tensor->stride};
}

/* A piece's hot columns in ZF_WEIGHTS, by slot. */
static zf_columns hot_columns(const zf_weight_store *store, const zf_piece_shard *own) {
    zf_columns view = zf_weight_store_locate(store, own->piece);
    view.index = own->device.order;
    return view;
}

/* This rank's columns of a piece: in its shard, or else in ZF_WEIGHTS. */
static zf_columns own_columns(const zf_weight_store *store, const zf_piece_shard *own) {
    if (store->placement == ZF_SHARDED_WEIGHTS)
        return (zf_columns){.address = zf_elements_at(store->sharding, ZF_WEIGHT_SHARD,
                                                      own->piece->shard_start.parameters)};
    zf_columns view = zf_weight_store_locate(store, own->piece);
    view.address =
        zf_element(view.address, store->sharding->type, own->columns.first * view.stride);
    return view;
}

static int64_t gathered_elements(const zf_unit_shard *unit) {
    return unit->has_hot ? zf_gathered_parameters(unit->sharding->layout, unit->whole)
                         : unit->whole->shard.parameters;
}

/* A piece's columns, or its slots, in ZF_GATHERED_WEIGHTS: [ranks][columns, then slots]. */
static zf_columns gathered(const zf_piece_shard *own, bool slots) {
    int64_t count = gathered_elements(own->unit);
    int64_t first_slot = count - own->unit->whole->shard.hot_parameters;
    zf_extent shard = own->piece->shard;
    return (zf_columns){zf_elements_at(own->sharding, ZF_GATHERED_WEIGHTS,
                                       slots ? first_slot + own->slot_offset : own->column_offset),
                        .shards = {slots ? shard.hot_columns : shard.columns,
                                   count * zf_dtype_bytes(own->sharding->type)}};
}

static bool has_two_buffers(const zf_weight_store *store) {
    return store->sharding->memory->at[ZF_SECOND_STAGING] && !store->sharding->is_all_cold;
}

static void *staging_of(const zf_unit_shard *unit, bool second) {
    return zf_elements_at(unit->sharding, second ? ZF_SECOND_STAGING : ZF_STAGING,
                          unit->cold_start);
}

void *zf_weight_store_staging(const zf_weight_store *store, const zf_unit_shard *unit) {
    return staging_of(unit, store->units[unit->index].stages_in_second);
}

void *zf_weight_store_streamed(const zf_weight_store *store, const zf_unit_shard *unit) {
    return staging_of(unit, has_two_buffers(store) && !store->units[unit->index].stages_in_second);
}

zf_host_weights *zf_weight_store_on_host(const zf_weight_store *store) {
    return store->on_host;
}

zf_embedding_rows *zf_weight_store_rows(const zf_weight_store *store) {
    return store->rows;
}

static bool is_looked_up(const zf_unit_shard *unit) {
    return zf_is_looked_up(unit->sharding->layout, unit->whole->pieces);
}

/* Weights that the host keeps are uploaded as they lie, with the few hot columns' stale ones among
 * them. Others are packed. */
static int64_t uploaded_bytes(const zf_unit_shard *unit) {
    bool is_whole = unit->sharding->layout->keeps_weights;
    return (is_whole ? unit->whole->shard.parameters : unit->cold_elements) *
           zf_dtype_bytes(unit->sharding->type);
}

/* From such an upload of a unit to this rank's columns of a piece. */
static void scatter_cold(const zf_piece_shard *own, zf_columns to, void *uploaded) {
    zf_dtype type = own->sharding->type;
    to.index = own->device.own_order + own->hot;
    zf_columns from = {.address = zf_element(uploaded, type, own->cold_offset)};
    if (own->sharding->layout->keeps_weights)
        from = (zf_columns){zf_element(uploaded, type, own->column_offset), .index = to.index};
    zf_move_columns(own, type, own->cold, to, from);
}

/* Prefetch and acquire */

static void start_upload(zf_weight_store *store, const zf_unit_shard *unit) {
    const zf_sharding *sharding = store->sharding;
    if (!unit || store->placement != ZF_STREAMED_WEIGHTS || unit->cold_elements == 0 ||
        is_looked_up(unit))
        return;
    zf_ticket written = store->units[unit->index].written;
    if (!zf_pool_has_reached(store->pool, written)) {
        zf_stalls_start(&sharding->transfers->stalls);
        zf_pool_await(store->pool, written);
        zf_stalls_blame(&sharding->transfers->stalls, sharding->layout->drive_bytes > 0
                                                          ? ZF_STALL_SWAPPING
                                                          : ZF_STALL_HOST_UPDATE);
    }
    zf_start_upload(sharding->transfers, sharding->memory->at[ZF_UPLOADED_WEIGHTS],
                    store->on_host ? zf_committed_weights(store->on_host, unit)
                                   : zf_weight_store_streamed(store, unit),
                    uploaded_bytes(unit), store->uploaded);
}

static void round_slots(const zf_piece_shard *own, zf_columns to) {
    const zf_sharding *sharding = own->sharding;
    if (own->slots.count > 0)
        ZF_LAUNCH(sharding->device, round_columns, .type = sharding->type,
                  .columns = own->slots.count, .length = own->length,
                  .from =
                      zf_floats_at(sharding, ZF_HOT_MASTER, own->piece->shard_start.hot_parameters),
                  .to = to.address, .to_index = to.index, .to_stride = to.stride);
}

/* Puts this rank's streamed weights where they are read, or with several ranks, gathered from. */
static void finish_upload(zf_weight_store *store, const zf_unit_shard *unit) {
    const zf_sharding *sharding = store->sharding;
    if (unit->cold_elements > 0)
        zf_stall_until(sharding->transfers, store->uploaded, ZF_STALL_UPLOAD);
    for (const zf_piece_shard *own = unit->pieces; own < unit->end; own++) {
        zf_columns columns = own_columns(store, own), slots = hot_columns(store, own);
        if (sharding->count > 1) {
            columns = zf_own_part(sharding, gathered(own, false));
            slots = zf_own_part(sharding, gathered(own, true));
        }
        if (own->cold > 0)
            scatter_cold(own, columns, sharding->memory->at[ZF_UPLOADED_WEIGHTS]);
        round_slots(own, slots);
    }
}

static void start_gather(zf_weight_store *store, const zf_unit_shard *unit) {
    const zf_sharding *sharding = store->sharding;
    if (!unit)
        return;
    zf_columns own = own_columns(store, unit->pieces);
    if (store->placement == ZF_STREAMED_WEIGHTS) {
        finish_upload(store, unit);
        own = zf_own_part(sharding, gathered(unit->pieces, false));
    }
    zf_start_collective(sharding,
                        (zf_collective){ZF_ALL_GATHER, sharding->memory->at[ZF_GATHERED_WEIGHTS],
                                        own.address, gathered_elements(unit),
                                        .type = sharding->type},
                        store->gathered);
}

/* Among streamed weights the hot columns are gaps, which the slots then fill. */
static void finish_gather(zf_weight_store *store, const zf_unit_shard *unit) {
    const zf_sharding *sharding = store->sharding;
    bool has_slots = store->placement == ZF_STREAMED_WEIGHTS && unit->has_hot;
    zf_stall_until(sharding->transfers, store->gathered, ZF_STALL_COLLECTIVES);
    for (const zf_piece_shard *own = unit->pieces; own < unit->end; own++) {
        int64_t columns = own->piece->size.columns;
        int64_t slots = has_slots ? own->piece->size.hot_columns : 0;
        zf_move_columns(own, sharding->type, slots < columns ? columns : 0,
                        zf_weight_store_locate(store, own->piece), gathered(own, false));
        if (slots > 0)
            zf_move_columns(own, sharding->type, slots, hot_columns(store, own),
                            gathered(own, true));
    }
}

/* NULL past the end of the prefetch order. */
static const zf_unit_shard *unit_ahead(const zf_weight_store *store, int64_t distance) {
    return distance < store->coming_count ? &store->sharding->units[store->coming[distance]] : NULL;
}

/* Moves every stage but the last on to its next unit. */
static void work_ahead(zf_weight_store *store) {
    bool gathers = store->sharding->count > 1;
    if (gathers)
        start_gather(store, unit_ahead(store, 0));
    start_upload(store, unit_ahead(store, gathers ? 1 : 0));
}

void zf_weight_store_prefetch(zf_weight_store *store, const int64_t *units, int64_t count) {
    if (store->placement == ZF_RESIDENT_WEIGHTS)
        return;
    ZF_REQUIRE(store->coming_count == 0);
    store->coming = units;
    store->coming_count = count;
    if (store->sharding->count > 1)
        start_upload(store, unit_ahead(store, 0));
    work_ahead(store);
}

void zf_weight_store_acquire(zf_weight_store *store) {
    if (store->placement == ZF_RESIDENT_WEIGHTS)
        return;
    ZF_REQUIRE(store->coming_count > 0);
    if (store->sharding->count > 1)
        finish_gather(store, unit_ahead(store, 0));
    else if (!is_looked_up(unit_ahead(store, 0)))
        finish_upload(store, unit_ahead(store, 0));
    store->coming++;
    store->coming_count--;
    work_ahead(store);
}

/* Commit */

/* In place, with `count` elements for each rank. */
static void all_gather_bucket(const zf_sharding *sharding, int64_t count) {
    const void *own = zf_elements_at(sharding, ZF_BUCKET, sharding->index * count);
    zf_run_on_bucket(sharding, (zf_collective){ZF_ALL_GATHER, sharding->memory->at[ZF_BUCKET], own,
                                               count, .type = sharding->type});
}

/* Whether another rank's device keeps a column that lies in one of this rank's slots. */
static bool gathers_slots(const zf_weight_store *store, const zf_unit_shard *unit) {
    if (store->placement == ZF_SHARDED_WEIGHTS)
        return zf_slots_are_remote(unit);
    return store->placement == ZF_RESIDENT_WEIGHTS && store->sharding->count > 1;
}

zf_columns zf_weight_store_hot_target(const zf_weight_store *store, const zf_piece_shard *own) {
    if (gathers_slots(store, own->unit))
        return zf_own_part(store->sharding, zf_bucket_slots(own));
    return store->placement == ZF_SHARDED_WEIGHTS ? own_columns(store, own)
                                                  : hot_columns(store, own);
}

void zf_weight_store_commit_hot(zf_weight_store *store, const zf_unit_shard *unit) {
    const zf_sharding *sharding = store->sharding;
    if (!gathers_slots(store, unit))
        return;
    all_gather_bucket(sharding, unit->whole->shard.hot_parameters);
    for (const zf_piece_shard *own = unit->pieces; own < unit->end; own++) {
        zf_columns from = zf_bucket_slots(own), to = hot_columns(store, own);
        int64_t count = own->piece->size.hot_columns;
        if (store->placement == ZF_SHARDED_WEIGHTS) { /* only its own columns */
            to = own_columns(store, own);
            to.index = own->device.own_order;
            from.index = own->device.own_slots;
            count = own->hot;
        }
        zf_move_columns(own, sharding->type, count, to, from);
    }
}

static void all_gather_columns(zf_weight_store *store, const zf_unit_shard *unit) {
    const zf_sharding *sharding = store->sharding;
    zf_dtype type = sharding->type;
    for (const zf_piece_shard *own = unit->pieces; own < unit->end; own++)
        zf_move_columns(own, type, own->columns.count,
                        zf_own_part(sharding, zf_bucket_columns(own, type)),
                        own_columns(store, own));
    all_gather_bucket(sharding, unit->whole->shard.parameters);
    for (const zf_piece_shard *own = unit->pieces; own < unit->end; own++)
        zf_move_columns(own, type, own->piece->size.columns,
                        zf_weight_store_locate(store, own->piece), zf_bucket_columns(own, type));
}

static void upload_cold(zf_weight_store *store, const zf_unit_shard *unit) {
    zf_transfers *transfers = store->sharding->transfers;
    const void *host = store->on_host ? zf_latest_weights(store->on_host, unit)
                                      : zf_weight_store_staging(store, unit);
    void *uploaded = zf_bounce_upload(transfers, host, uploaded_bytes(unit), NULL);
    for (const zf_piece_shard *own = unit->pieces; own < unit->end; own++)
        scatter_cold(own, own_columns(store, own), uploaded);
    zf_bounce_release(transfers);
}

void zf_weight_store_commit_cold(zf_weight_store *store, const zf_unit_shard *unit) {
    const zf_sharding *sharding = store->sharding;
    if (store->placement == ZF_STREAMED_WEIGHTS)
        store->units[unit->index].stages_in_second ^= has_two_buffers(store);
    else if (unit->cold_elements > 0 && !is_looked_up(unit))
        upload_cold(store, unit);
    if (store->on_host)
        zf_commit_host_weights(store->on_host, unit);
    if (store->placement == ZF_RESIDENT_WEIGHTS && sharding->count > 1)
        all_gather_columns(store, unit);
}

void zf_weight_store_commit_streamed(zf_weight_store *store, const zf_unit_shard *unit,
                                     zf_ticket written) {
    store->units[unit->index].written = written;
}

/* Load and save. Interleaved columns go through ZF_GRADIENT, which is idle between steps. */

void zf_weight_store_load(zf_weight_store *store, const zf_piece *piece, const void *values) {
    const zf_sharding *sharding = store->sharding;
    const zf_piece_shard *own = zf_shard_of(store->sharding, piece);
    bool is_sharded = store->placement == ZF_SHARDED_WEIGHTS;
    zf_range kept = is_sharded ? own->columns : (zf_range){0, piece->size.columns};
    if (store->placement != ZF_STREAMED_WEIGHTS && !is_looked_up(own->unit))
        zf_upload_columns(
            own, sharding->type, kept.count,
            is_sharded ? own_columns(store, own) : zf_weight_store_locate(store, piece),
            zf_element(values, sharding->type, kept.first * piece->length), ZF_GRADIENT);
    sharding->device->drain(sharding->device, ZF_COMPUTE_STREAM);
}

void zf_weight_store_save(zf_weight_store *store, const zf_piece *piece, void *values) {
    const zf_sharding *sharding = store->sharding;
    const zf_piece_shard *own = zf_shard_of(store->sharding, piece);
    if (is_looked_up(own->unit)) {
        zf_upload(sharding->transfers, zf_weight_store_locate(store, piece).address,
                  zf_committed_weights(store->on_host, own->unit), uploaded_bytes(own->unit));
        round_slots(own, hot_columns(store, own));
    } else if (own == own->unit->pieces) {
        zf_weight_store_prefetch(store, &own->unit->index, 1);
        zf_weight_store_acquire(store);
    }
    zf_columns from = zf_weight_store_locate(store, piece), dense = from;
    if (from.stride > piece->length) {
        dense = (zf_columns){.address = sharding->memory->at[ZF_GRADIENT]};
        zf_move_columns(own, sharding->type, piece->size.columns, dense, from);
    }
    zf_download(sharding->transfers, values, dense.address,
                piece->size.parameters * zf_dtype_bytes(sharding->type));
    sharding->device->drain(sharding->device, ZF_COMPUTE_STREAM);
}

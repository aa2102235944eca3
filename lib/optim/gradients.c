#include "optim/gradients.h"

#include <math.h>
#include <string.h>

enum { FLOAT_BYTES = sizeof(float) };

static float *unit_gradient(const zf_unit_shard *unit) {
    return zf_floats_at(unit->sharding, ZF_GRADIENT,
                        zf_gradient_offset(unit->sharding->layout, unit->whole));
}

/* What this rank's records gave, from column `first` of a piece on. */
static zf_columns local_gradient(const zf_piece_shard *own, int64_t first) {
    int64_t offset = zf_device_start(own->piece) - own->unit->whole->start.parameters;
    int64_t stride = own->piece->tensor->stride;
    return (zf_columns){unit_gradient(own->unit) + offset + first * stride, .stride = stride};
}

/* What all ranks' records gave, for this rank's columns. */
static zf_columns own_gradient(const zf_piece_shard *own) {
    float *reduced = zf_floats_at(own->sharding, ZF_REDUCED_GRADIENT, own->column_offset);
    return reduced ? (zf_columns){.address = reduced} : local_gradient(own, 0);
}

/* NULL unless the state is compact. */
static float *scales_of(const zf_piece_shard *own) {
    return zf_floats_at(own->sharding, ZF_SCALES, own->piece->shard_start.columns);
}

/* Columns are packed in their natural order, so that no sum depends on the selection. In stage 0
 * they are all-reduced in place. */
void zf_start_reduce(const zf_unit_shard *unit) {
    const zf_sharding *sharding = unit->sharding;
    bool scatters = sharding->count > 1;
    void *const *at = sharding->memory->at;
    for (const zf_piece_shard *own = unit->pieces; own < unit->end; own++)
        zf_move_columns(own, ZF_FP32, own->piece->size.columns,
                        scatters ? zf_bucket_columns(own, ZF_FP32) : own_gradient(own),
                        local_gradient(own, 0));
    zf_start_collective(sharding,
                        (zf_collective){scatters ? ZF_REDUCE_SCATTER : ZF_ALL_REDUCE,
                                        at[ZF_REDUCED_GRADIENT],
                                        at[scatters ? ZF_BUCKET : ZF_REDUCED_GRADIENT],
                                        unit->whole->shard.parameters, .type = ZF_FP32},
                        sharding->bucket_done);
}

/* Between passes */

/* A tied embedding's gradient has a place of its own, since the head adds to it too. */
bool zf_is_stashed(const zf_unit_shard *unit) {
    const zf_sharding *sharding = unit->sharding;
    return (sharding->layout->stashes_bytes || sharding->memory->at[ZF_PARTIAL_GRADIENT]) &&
           !unit->whole->pieces->tensor->is_tied;
}

static float *partial_gradient(const zf_unit_shard *unit) {
    const zf_layout *layout = unit->sharding->layout;
    zf_extent start = layout->reduces_each_pass ? unit->whole->shard_start : unit->whole->start;
    return zf_floats_at(unit->sharding, ZF_PARTIAL_GRADIENT,
                        start.parameters - layout->tied_partial);
}

static bool stash_is_on_device(const zf_unit_shard *unit) {
    return unit->sharding->layout->buffers[ZF_PARTIAL_GRADIENT].place == ZF_ON_DEVICE;
}

void zf_stash_gradient(const zf_unit_shard *unit) {
    const zf_sharding *sharding = unit->sharding;
    bool is_reduced = sharding->layout->reduces_each_pass;
    if (stash_is_on_device(unit)) {
        for (const zf_piece_shard *own = unit->pieces; own < unit->end; own++)
            zf_move_columns(own, ZF_FP32, own->columns.count,
                            (zf_columns){.address = partial_gradient(unit) + own->column_offset},
                            own_gradient(own));
        return;
    }
    zf_stalls_start(&sharding->transfers->stalls);
    zf_download(sharding->transfers, partial_gradient(unit),
                is_reduced ? sharding->memory->at[ZF_REDUCED_GRADIENT] : unit_gradient(unit),
                (is_reduced ? unit->whole->shard : unit->whole->size).parameters * FLOAT_BYTES);
    zf_stalls_blame(&sharding->transfers->stalls, ZF_STALL_DOWNLOAD);
}

/* Among several ranks, the one that has a column starts from the sum so far and the others from
 * zeros, so that the next reduce holds it once. */
static void clear_gradient(const zf_unit_shard *unit) {
    ZF_LAUNCH(unit->sharding->device, zero, .to = unit_gradient(unit),
              .bytes = unit->whole->size.parameters * FLOAT_BYTES);
}

static void restore_own_columns(const zf_unit_shard *unit) {
    clear_gradient(unit);
    for (const zf_piece_shard *own = unit->pieces; own < unit->end; own++) {
        zf_columns to = local_gradient(own, own->columns.first);
        float *from = partial_gradient(unit) + own->column_offset;
        if (stash_is_on_device(unit))
            zf_move_columns(own, ZF_FP32, own->columns.count, to, (zf_columns){.address = from});
        else
            zf_upload_columns(own, ZF_FP32, own->columns.count, to, from, ZF_RESTORED_GRADIENT);
    }
}

void zf_restore_gradient(const zf_unit_shard *unit) {
    const zf_sharding *sharding = unit->sharding;
    zf_stalls_start(&sharding->transfers->stalls);
    if (sharding->layout->reduces_each_pass)
        restore_own_columns(unit);
    else
        zf_upload(sharding->transfers, unit_gradient(unit), partial_gradient(unit),
                  unit->whole->size.parameters * FLOAT_BYTES);
    if (!stash_is_on_device(unit))
        zf_stalls_blame(&sharding->transfers->stalls, ZF_STALL_UPLOAD);
}

/* Hot columns go too, and all in their natural order, since the selection may change before the
 * last pass. The scales stay on the device. */
void zf_stash_bytes(const zf_unit_shard *unit, void *staging, uint64_t dither_key) {
    zf_transfers *transfers = unit->sharding->transfers;
    uint8_t *bytes = zf_bounce_acquire(transfers);
    for (const zf_piece_shard *own = unit->pieces; own < unit->end; own++) {
        zf_columns from = own_gradient(own);
        if (own->columns.count > 0)
            ZF_LAUNCH(transfers->device, encode_columns, .columns = own->columns.count,
                      .length = own->length, .values = from.address, .stride = from.stride,
                      .bytes = bytes + own->column_offset, .scales = scales_of(own),
                      .dither_key = dither_key, .first_place = zf_first_place(own));
    }
    zf_bounce_download(transfers, staging, unit->whole->shard.parameters, unit->downloaded);
}

void zf_restore_bytes(const zf_unit_shard *unit, const void *staging) {
    zf_transfers *transfers = unit->sharding->transfers;
    if (unit->sharding->count > 1)
        clear_gradient(unit);
    uint8_t *bytes =
        zf_bounce_upload(transfers, staging, unit->whole->shard.parameters, unit->downloaded);
    for (const zf_piece_shard *own = unit->pieces; own < unit->end; own++) {
        zf_columns to = local_gradient(own, own->columns.first);
        if (own->columns.count > 0)
            ZF_LAUNCH(transfers->device, decode_columns, .columns = own->columns.count,
                      .length = own->length, .values = to.address, .stride = to.stride,
                      .bytes = bytes + own->column_offset, .scales = scales_of(own));
    }
    zf_bounce_release(transfers);
}

/* Hot and cold */

/* Where the split leaves a piece's hot columns. Those that are bound for other ranks wait behind
 * the bucket's slots. */
static void *hot_gradient(const zf_piece_shard *own) {
    if (!zf_slots_are_remote(own->unit))
        return zf_elements_at(own->sharding, ZF_HOT_GRADIENT,
                              own->piece->shard_start.hot_parameters);
    int64_t all_slots = own->sharding->count * own->unit->whole->shard.hot_parameters;
    return zf_elements_at(own->sharding, ZF_BUCKET, all_slots + own->column_offset);
}

static void split(const zf_unit_shard *unit, zf_split_list list, bool keeps_hot, char *cold,
                  uint64_t dither_key) {
    const zf_sharding *sharding = unit->sharding;
    for (const zf_piece_shard *own = unit->pieces; own < unit->end; own++) {
        zf_columns from = own_gradient(own);
        float *norms = zf_floats_at(sharding, ZF_NORMS, own->piece->shard_start.columns);
        int64_t columns =
            list.order ? own->hot + list.cold[own - unit->pieces] : own->columns.count;
        int64_t listed = own->piece->shard_start.columns - unit->whole->shard_start.columns;
        if (columns < own->columns.count)
            ZF_LAUNCH(sharding->device, zero, .to = norms,
                      .bytes = own->columns.count * FLOAT_BYTES);
        if (columns > 0)
            ZF_LAUNCH(sharding->device, split_columns, .type = sharding->type, .columns = columns,
                      .hot_columns = own->hot, .length = own->length, .gradient = from.address,
                      .gradient_stride = from.stride,
                      .order = list.order ? list.order + listed : own->device.own_order,
                      .norms = norms, .hot = keeps_hot ? hot_gradient(own) : NULL,
                      .cold =
                          cold ? cold + own->cold_offset * sharding->layout->staged_bytes : NULL,
                      .cold_scales = cold ? scales_of(own) : NULL, .dither_key = dither_key,
                      .first_place = zf_first_place(own));
    }
}

/* One rank has each slot's gradient and the others add zeros, so the sum is exact. */
static void send_to_slots(const zf_unit_shard *unit) {
    const zf_sharding *sharding = unit->sharding;
    int64_t count = unit->whole->shard.hot_parameters;
    void *bucket = sharding->memory->at[ZF_BUCKET];
    void *slots =
        zf_elements_at(sharding, ZF_HOT_GRADIENT, unit->whole->shard_start.hot_parameters);
    ZF_LAUNCH(sharding->device, zero, .to = bucket,
              .bytes = sharding->count * count * zf_dtype_bytes(sharding->type));
    for (const zf_piece_shard *own = unit->pieces; own < unit->end; own++) {
        zf_columns to = zf_bucket_slots(own);
        to.index = own->device.own_slots;
        zf_move_columns(own, sharding->type, own->hot, to,
                        (zf_columns){.address = hot_gradient(own)});
    }
    zf_run_on_bucket(
        sharding, (zf_collective){ZF_REDUCE_SCATTER, slots, bucket, count, .type = sharding->type});
}

/* Each piece's columns go to the start of its place. */
static void download_listed(const zf_unit_shard *unit, zf_split_list list, char *staging,
                            const char *cold) {
    zf_transfers *transfers = unit->sharding->transfers;
    int64_t size = unit->sharding->layout->staged_bytes;
    for (int64_t i = 1; i < unit->end - unit->pieces; i++) {
        int64_t offset = unit->pieces[i].cold_offset * size;
        if (list.cold[i] > 0)
            zf_start_download(transfers, staging + offset, cold + offset,
                              list.cold[i] * unit->pieces[i].length * size, unit->downloaded);
    }
    zf_bounce_download(transfers, staging, list.cold[0] * unit->pieces->length * size,
                       unit->downloaded);
}

void zf_split_gradient(const zf_unit_shard *unit, zf_split_list list, void *staging,
                       uint64_t dither_key) {
    zf_transfers *transfers = unit->sharding->transfers;
    int64_t cold_bytes = unit->cold_elements * unit->sharding->layout->staged_bytes;
    char *cold = cold_bytes > 0 ? zf_bounce_acquire(transfers) : NULL;
    split(unit, list, unit->has_hot, cold, dither_key);
    if (cold && list.order)
        download_listed(unit, list, staging, cold);
    else if (cold)
        zf_bounce_download(transfers, staging, cold_bytes, unit->downloaded);
    if (zf_slots_are_remote(unit))
        send_to_slots(unit);
}

/* Norms. These two take a unit, or the whole model as if it were one. */

/* From ZF_HOST_NORM_SHARDS, [ranks][pieces][a shard's columns], where this rank's are. */
static void all_gather_norms(const zf_sharding *sharding, const zf_unit *span) {
    zf_transfers *transfers = sharding->transfers;
    int64_t count = span->shard.columns, bytes = count * FLOAT_BYTES;
    float *shards = sharding->memory->at[ZF_HOST_NORM_SHARDS];
    zf_stalls_start(&transfers->stalls);
    transfers->device->drain(transfers->device, ZF_COLLECTIVE_STREAM); /* prefetched weights */
    zf_group_gather(sharding->group, shards, shards + sharding->index * count, bytes);
    zf_stalls_blame(&transfers->stalls, ZF_STALL_COLLECTIVES);
    transfers->traffic.collective_bytes += sharding->count * bytes;
    transfers->traffic.selection_bytes += sharding->count * bytes;
    for (const zf_piece *piece = span->pieces; piece < span->pieces + span->piece_count; piece++) {
        const float *part = shards + (piece->shard_start.columns - span->shard_start.columns);
        for (int64_t shard = 0; shard < sharding->count; shard++) {
            zf_range run = zf_shard_range(piece->size.columns, piece->shard.columns, shard);
            memcpy(zf_floats_at(sharding, ZF_HOST_NORMS, piece->start.columns + run.first),
                   part + shard * count, (size_t)run.count * FLOAT_BYTES);
        }
    }
}

/* It leaves a stall open, for the caller to blame. */
static void download_norms(const zf_sharding *sharding, const zf_unit *span) {
    zf_transfers *transfers = sharding->transfers;
    int64_t count = span->shard.columns;
    float *to = sharding->count > 1
                    ? zf_floats_at(sharding, ZF_HOST_NORM_SHARDS, sharding->index * count)
                    : zf_floats_at(sharding, ZF_HOST_NORMS, span->start.columns);
    zf_download(transfers, to, zf_floats_at(sharding, ZF_NORMS, span->shard_start.columns),
                count * FLOAT_BYTES);
    zf_stalls_start(&transfers->stalls);
    transfers->device->drain(transfers->device, ZF_COMPUTE_STREAM);
    if (sharding->count > 1)
        all_gather_norms(sharding, span);
}

void zf_measure_unit(const zf_unit_shard *unit) {
    split(unit, (zf_split_list){0}, false, NULL, 0);
    download_norms(unit->sharding, unit->whole);
    zf_stalls_blame(&unit->sharding->transfers->stalls, ZF_STALL_BOOKKEEPING);
    unit->sharding->transfers->traffic.reselection_bytes +=
        unit->whole->shard.columns * FLOAT_BYTES;
}

double zf_gradient_norm(const zf_sharding *sharding) {
    const zf_partition *partition = &sharding->layout->partition;
    const float *norms = sharding->memory->at[ZF_HOST_NORMS];
    if (sharding->layout->is_compact)
        zf_download(sharding->transfers, sharding->memory->at[ZF_HOST_SCALES],
                    sharding->memory->at[ZF_SCALES], partition->shard.columns * FLOAT_BYTES);
    download_norms(
        sharding, &(zf_unit){partition->pieces, partition->piece_count, .shard = partition->shard});
    double sum = 0;
    for (int64_t column = 0; column < partition->total.columns; column++)
        sum += norms[column];
    zf_stalls_blame(&sharding->transfers->stalls, ZF_STALL_BOOKKEEPING);
    return sqrt(sum);
}

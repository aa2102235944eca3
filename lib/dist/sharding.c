#include "dist/sharding.h"

#include <stdlib.h>

#include "base/memory.h"
#include "layout/host_state.h"

void *zf_elements_at(const zf_sharding *sharding, zf_buffer_id id, int64_t index) {
    void *buffer = sharding->memory->at[id];
    return buffer ? zf_element(buffer, sharding->type, index) : NULL;
}

float *zf_floats_at(const zf_sharding *sharding, zf_buffer_id id, int64_t index) {
    float *buffer = sharding->memory->at[id];
    return buffer ? buffer + index : NULL;
}

/* Lists this rank's columns in the piece's order, and counts those among its first `hot`. */
static int64_t list_own_columns(const zf_piece_shard *own, int64_t hot) {
    int64_t listed = 0, own_hot = 0;
    for (int32_t position = 0; position < own->piece->size.columns; position++) {
        int64_t column = own->host.order[position] - own->columns.first;
        if (column < 0 || column >= own->columns.count)
            continue;
        own->host.own_order[listed++] = (int32_t)column;
        if (position < hot)
            own->host.own_slots[own_hot++] = position;
    }
    return own_hot;
}

static void count_columns(zf_unit_shard *unit) {
    const zf_unit *whole = unit->whole;
    bool all_cold = unit->sharding->is_all_cold;
    unit->has_hot = !all_cold && whole->size.hot_columns > 0;
    unit->has_cold = all_cold || whole->size.cold_parameters > 0;
    unit->cold_start =
        all_cold ? whole->shard_start.parameters : whole->shard_start.cold_parameters;
    unit->cold_elements = 0;
    for (zf_piece_shard *own = unit->pieces; own < unit->end; own++) {
        int64_t hot = all_cold ? 0 : own->piece->size.hot_columns;
        own->slots = zf_shard_range(hot, own->piece->shard.hot_columns, unit->sharding->index);
        own->hot = unit->sharding->count > 1 ? list_own_columns(own, hot) : hot;
        own->cold = own->columns.count - own->hot;
        own->cold_offset = unit->cold_elements;
        unit->cold_elements += own->cold * own->length;
    }
}

void zf_set_all_cold(zf_sharding *sharding, bool is_all_cold) {
    if (sharding->is_all_cold == is_all_cold)
        return;
    sharding->is_all_cold = is_all_cold;
    if (sharding->count > 1) /* a rank's own columns are listed again, and may be on their way up */
        sharding->device->drain(sharding->device, ZF_COMPUTE_STREAM);
    for (zf_unit_shard *unit = sharding->units; unit < sharding->end; unit++)
        count_columns(unit);
}

void zf_upload_indices(const zf_sharding *sharding, zf_buffer_id to, zf_buffer_id from,
                       zf_range which) {
    int32_t *device = sharding->memory->at[to], *host = sharding->memory->at[from];
    int64_t bytes = which.count * (int64_t)sizeof *host;
    zf_upload(sharding->transfers, device + which.first, host + which.first, bytes);
    sharding->transfers->traffic.reselection_bytes += bytes;
}

void zf_adopt_order(const zf_unit_shard *unit) {
    const zf_sharding *sharding = unit->sharding;
    const zf_unit *whole = unit->whole;
    count_columns(&sharding->units[unit->index]);
    zf_upload_indices(sharding, ZF_ORDER, ZF_HOST_ORDER,
                      (zf_range){whole->start.columns, whole->size.columns});
    if (sharding->count > 1)
        zf_upload_indices(sharding, ZF_OWN_ORDER, ZF_HOST_OWN_ORDER,
                          (zf_range){2 * whole->shard_start.columns, 2 * whole->shard.columns});
}

static zf_column_order order_in(const zf_piece *piece, int32_t *orders, int32_t *own_orders) {
    int32_t *order = orders + piece->start.columns;
    if (!own_orders)
        return (zf_column_order){order, order, NULL};
    int32_t *own = own_orders + 2 * piece->shard_start.columns;
    return (zf_column_order){order, own, own + piece->shard.columns};
}

static zf_piece_shard shard_of(const zf_unit_shard *unit, const zf_piece *piece) {
    zf_extent unit_start = unit->whole->shard_start;
    void *const *at = unit->sharding->memory->at;
    zf_piece_shard own = {
        .piece = piece,
        .unit = unit,
        .sharding = unit->sharding,
        .length = piece->length,
        .columns = zf_shard_range(piece->size.columns, piece->shard.columns, unit->sharding->index),
        .column_offset = piece->shard_start.parameters - unit_start.parameters,
        .slot_offset = piece->shard_start.hot_parameters - unit_start.hot_parameters,
        .host = order_in(piece, at[ZF_HOST_ORDER], at[ZF_HOST_OWN_ORDER]),
        .device = order_in(piece, at[ZF_ORDER], at[ZF_OWN_ORDER])};
    int32_t *slots = at[ZF_HOST_MIGRATING_SLOTS], *partners = at[ZF_MIGRATING_PARTNERS];
    if (slots)
        own.swaps =
            (zf_swaps){slots + piece->start.hot_columns, partners + piece->start.hot_columns, 0};
    for (int32_t column = 0; column < piece->size.columns; column++)
        own.host.order[column] = column;
    return own;
}

zf_sharding *zf_sharding_new(const zf_layout *layout, const zf_memory *memory, zf_dtype type,
                             zf_transfers *transfers, zf_group *group,
                             zf_collectives *collectives) {
    const zf_partition *partition = &layout->partition;
    zf_sharding *sharding = ZF_NEW(zf_sharding, 1);
    zf_device *device = transfers->device;
    *sharding = (zf_sharding){.layout = layout,
                              .memory = memory,
                              .type = type,
                              .transfers = transfers,
                              .device = device,
                              .group = group,
                              .collectives = collectives,
                              .index = partition->shard_count > 1 ? zf_group_rank(group) : 0,
                              .count = partition->shard_count,
                              .pieces = ZF_NEW(zf_piece_shard, partition->piece_count),
                              .units = ZF_NEW(zf_unit_shard, partition->unit_count),
                              .reached = device->new_event(device),
                              .bucket_done = device->new_event(device)};
    sharding->end = sharding->units + partition->unit_count;
    zf_piece_shard *next = sharding->pieces;
    for (int64_t i = 0, migrating = 0; i < partition->unit_count; i++) {
        const zf_unit *whole = &partition->units[i];
        zf_unit_shard *unit = &sharding->units[i];
        *unit = (zf_unit_shard){.whole = whole, .index = i, .pieces = next, .sharding = sharding};
        if (i > 0 && zf_cohort_of(layout, i) > zf_cohort_of(layout, i - 1))
            migrating += zf_migrating_room(layout, zf_cohort_of(layout, i - 1));
        unit->migrating_start = migrating;
        for (int64_t p = 0; p < whole->piece_count; p++)
            *next++ = shard_of(unit, &whole->pieces[p]);
        unit->end = next;
        unit->downloaded = device->new_event(device);
        device->record(device, ZF_DOWNLOAD_STREAM, unit->downloaded);
        zf_adopt_order(unit);
    }
    return sharding;
}

void zf_sharding_free(zf_sharding *sharding) {
    if (!sharding)
        return;
    free(sharding->pieces);
    free(sharding->units);
    free(sharding);
}

void zf_move_columns(const zf_piece_shard *own, zf_dtype type, int64_t count, zf_columns to,
                     zf_columns from) {
    int64_t bytes = zf_dtype_bytes(type);
    if (count > 0)
        ZF_LAUNCH(own->sharding->device, move_columns, .columns = count,
                  .column_bytes = own->length * bytes, .from = from.address, .to = to.address,
                  .from_index = from.index, .to_index = to.index, .from_shards = from.shards,
                  .to_shards = to.shards, .from_stride_bytes = from.stride * bytes,
                  .to_stride_bytes = to.stride * bytes);
}

void zf_upload_columns(const zf_piece_shard *own, zf_dtype type, int64_t count, zf_columns to,
                       const void *host, zf_buffer_id scratch) {
    bool is_strided = to.stride > own->length;
    void *dense = is_strided ? own->sharding->memory->at[scratch] : to.address;
    if (count > 0)
        zf_upload(own->sharding->transfers, dense, host,
                  count * own->length * zf_dtype_bytes(type));
    if (is_strided)
        zf_move_columns(own, type, count, to, (zf_columns){.address = dense});
}

void zf_start_collective(const zf_sharding *sharding, zf_collective collective, zf_event *done) {
    zf_transfers *transfers = sharding->transfers;
    zf_device *device = sharding->device;
    zf_collectives *all = sharding->collectives;
    device->record(device, ZF_COMPUTE_STREAM, sharding->reached);
    device->wait(device, ZF_COLLECTIVE_STREAM, sharding->reached);
    zf_open_span *span =
        zf_span_on_stream(&transfers->stalls.timeline, "collective", ZF_COLLECTIVE_STREAM);
    all->queue(all, ZF_COLLECTIVE_STREAM, collective);
    zf_span_end(&transfers->stalls.timeline, span);
    device->record(device, ZF_COLLECTIVE_STREAM, done);
    transfers->traffic.collective_bytes += zf_collective_bytes(collective, all->ranks);
}

zf_columns zf_bucket_columns(const zf_piece_shard *own, zf_dtype type) {
    return (zf_columns){zf_element(own->sharding->memory->at[ZF_BUCKET], type, own->column_offset),
                        .shards = {own->piece->shard.columns,
                                   own->unit->whole->shard.parameters * zf_dtype_bytes(type)}};
}

zf_columns zf_bucket_slots(const zf_piece_shard *own) {
    int64_t shard_bytes =
        own->unit->whole->shard.hot_parameters * zf_dtype_bytes(own->sharding->type);
    return (zf_columns){zf_elements_at(own->sharding, ZF_BUCKET, own->slot_offset),
                        .shards = {own->piece->shard.hot_columns, shard_bytes}};
}

zf_columns zf_own_part(const zf_sharding *sharding, zf_columns view) {
    return (zf_columns){.address =
                            (char *)view.address + sharding->index * view.shards.stride_bytes};
}

void zf_await_bucket(const zf_sharding *sharding) {
    zf_stall_until(sharding->transfers, sharding->bucket_done, ZF_STALL_COLLECTIVES);
}

void zf_run_on_bucket(const zf_sharding *sharding, zf_collective collective) {
    zf_start_collective(sharding, collective, sharding->bucket_done);
    zf_await_bucket(sharding);
}

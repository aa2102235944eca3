/* Master weights and moments lie by column, hot columns' rows included, so a change of selection
 * moves only the columns that change sides. Gradients lie packed, as they cross the link. */
#include "optim/state_store.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "layout/host_state.h"
#include "optim/state_drive.h"

_Static_assert(sizeof(zf_column_header) == ZF_COLUMN_HEADER_BYTES, "the layout counts on this");

enum { CHUNK_ELEMENTS = 1 << 20 }; /* that are converted at once on their way to or from a drive */

/* A unit's two buffers of bytes, with compact state. */
typedef struct {
    uint8_t *staging, *accumulator;
} gradient_buffers;

struct zf_state_store {
    const zf_sharding *sharding;
    const zf_layout *layout;
    zf_weight_store *weights;
    zf_host_weights *host_weights; /* these two are NULL in fp32 */
    gradient_buffers *gradients;   /* [units] */
    zf_state_drive *drive;         /* NULL in memory */
    zf_pool *pool;
    zf_host_adam_kernel *kernel;
};

static gradient_buffers *divide_staging(const zf_sharding *sharding) {
    gradient_buffers *buffers = ZF_NEW(gradient_buffers, sharding->end - sharding->units);
    uint8_t *next = sharding->memory->at[ZF_STAGING];
    bool accumulates = sharding->layout->accumulates;
    for (const zf_unit_shard *unit = sharding->units; unit < sharding->end; unit++) {
        int64_t bytes = zf_staging_room(sharding->layout, unit->whole);
        buffers[unit->index] = (gradient_buffers){next, accumulates ? next + bytes : NULL};
        next += accumulates ? 2 * bytes : bytes;
    }
    return buffers;
}

zf_state_store *zf_state_store_open(const zf_sharding *sharding, zf_weight_store *weights,
                                    zf_pool *pool, const char *folder, zf_error *error) {
    const zf_layout *layout = sharding->layout;
    zf_state_drive *drive = NULL;
    if (layout->drive_bytes > 0 && !(drive = zf_state_drive_open(sharding, pool, folder, error)))
        return NULL;
    zf_state_store *store = ZF_NEW(zf_state_store, 1);
    *store = (zf_state_store){.sharding = sharding,
                              .layout = layout,
                              .weights = weights,
                              .host_weights = zf_weight_store_on_host(weights),
                              .gradients = layout->is_compact ? divide_staging(sharding) : NULL,
                              .drive = drive,
                              .pool = pool,
                              .kernel = ZF_SIMD_FOR(zf_best_isa(), zf_host_adam)};
    return store;
}

void zf_state_store_close(zf_state_store *store) {
    zf_state_drive_close(store->drive);
    free(store->gradients);
    free(store);
}

bool zf_state_store_check(zf_state_store *store, zf_error *error) {
    return !store->drive || zf_state_drive_check(store->drive, error);
}

void zf_state_store_await(zf_state_store *store, zf_ticket ticket) {
    if (store->drive)
        zf_state_drive_await(store->drive, ticket);
    zf_pool_await(store->pool, ticket);
    zf_stalls_blame(&store->sharding->transfers->stalls, ZF_STALL_HOST_UPDATE);
}

/* Where things are */

void *zf_state_store_staging(const zf_state_store *store, const zf_unit_shard *unit) {
    return store->gradients ? store->gradients[unit->index].staging
                            : zf_weight_store_staging(store->weights, unit);
}

zf_cold_gradient zf_staged_gradient(const zf_state_store *store, const zf_piece_shard *own) {
    char *staging = zf_state_store_staging(store, own->unit);
    return (zf_cold_gradient){
        staging + own->cold_offset * store->layout->staged_bytes,
        zf_floats_at(store->sharding, ZF_HOST_SCALES, own->piece->shard_start.columns)};
}

zf_cold_gradient zf_accumulated_gradient(const zf_state_store *store, const zf_piece_shard *own) {
    const zf_sharding *sharding = store->sharding;
    if (!store->layout->accumulates || sharding->is_all_cold)
        return (zf_cold_gradient){0};
    if (!store->gradients)
        return (zf_cold_gradient){
            zf_floats_at(sharding, ZF_ACCUMULATOR, own->unit->cold_start + own->cold_offset), NULL};
    return (zf_cold_gradient){
        store->gradients[own->unit->index].accumulator + own->cold_offset,
        zf_floats_at(sharding, ZF_ACCUMULATED_SCALES, own->piece->shard_start.columns)};
}

zf_column_header *zf_column_headers(const zf_piece_shard *own) {
    zf_column_header *headers = own->sharding->memory->at[ZF_COLUMN_HEADERS];
    return headers + own->piece->shard_start.columns;
}

/* From one of this rank's columns on. NULL if the plane is on the drive, or the format has none. */
static void *rows_in_memory(const zf_state_store *store, const zf_piece_shard *own, zf_plane plane,
                            int64_t row) {
    static const zf_buffer_id buffers[] = {ZF_MASTER, ZF_MOMENTS, ZF_MOMENTS, ZF_REMAINDERS};
    const zf_layout *layout = store->layout;
    char *base = store->sharding->memory->at[buffers[plane]];
    int64_t start = own->piece->shard_start.parameters;
    if (plane == ZF_SECOND_MOMENTS_PLANE)
        start += layout->partition.shard.parameters;
    if (plane == ZF_MASTER_PLANE && layout->keeps_weights) {
        base = zf_latest_weights(store->host_weights, own->unit);
        start = own->column_offset;
    }
    return base ? base + (start + row * own->length) * layout->plane_bytes[plane] : NULL;
}

static zf_state_rows state_in_memory(const zf_state_store *store, const zf_piece_shard *own,
                                     int64_t row) {
    return (zf_state_rows){.master = rows_in_memory(store, own, ZF_MASTER_PLANE, row),
                           .remainders = rows_in_memory(store, own, ZF_REMAINDER_PLANE, row),
                           .first_moments = rows_in_memory(store, own, ZF_FIRST_MOMENTS_PLANE, row),
                           .second_moments =
                               rows_in_memory(store, own, ZF_SECOND_MOMENTS_PLANE, row)};
}

/* Host Adam tasks */

/* Marks this rank's columns that the piece's swaps will turn hot. NULL if there are no swaps. */
static const bool *mark_arriving(const zf_piece_shard *own) {
    if (own->swaps.count == 0)
        return NULL;
    bool *marks = (bool *)own->sharding->memory->at[ZF_TURNS_HOT] + own->piece->shard_start.columns;
    memset(marks, 0, (size_t)own->columns.count * sizeof *marks);
    for (int64_t i = 0; i < own->swaps.count; i++) {
        int64_t row = own->host.order[own->swaps.partners[i]] - own->columns.first;
        if (row >= 0 && row < own->columns.count)
            marks[row] = true;
    }
    return marks;
}

/* All but where new weights go. */
static zf_host_adam_op describe(const zf_state_store *store, const zf_piece_shard *own,
                                zf_host_task task) {
    zf_cold_gradient staged = zf_staged_gradient(store, own);
    zf_cold_gradient accumulated = zf_accumulated_gradient(store, own);
    int64_t first_place = zf_first_place(own);
    return (zf_host_adam_op){.task = task,
                             .type = store->sharding->type,
                             .is_compact = store->layout->is_compact,
                             .columns = own->cold,
                             .length = own->length,
                             .first_place = first_place,
                             .column_of = own->host.own_order + own->hot,
                             .staging = staged.values,
                             .accumulator = accumulated.values,
                             .staged_scales = staged.scales,
                             .accumulated_scales = accumulated.scales,
                             .squared_norms =
                                 zf_floats_at(store->sharding, ZF_WINDOW_NORMS, first_place),
                             .headers = zf_column_headers(own),
                             .state = state_in_memory(store, own, 0)};
}

static void submit(zf_state_store *store, const zf_piece_shard *own, zf_host_adam_op op) {
    if (store->drive && op.task.ends_window && op.columns > 0)
        zf_state_drive_submit(store->drive, own, op, store->kernel(&op));
    else
        zf_pool_submit(store->pool, ZF_HOST_LANE, store->kernel(&op), &op, sizeof op);
}

/* A window's first compact gradient is not copied: its buffer becomes the accumulator. */
static void submit_accumulation(zf_state_store *store, const zf_unit_shard *unit,
                                zf_host_task task) {
    bool adopts = store->gradients && !task.has_accumulated;
    for (const zf_piece_shard *own = unit->pieces; own < unit->end; own++) {
        zf_host_adam_op op = describe(store, own, task);
        op.accumulator = adopts ? op.staging : op.accumulator;
        submit(store, own, op);
    }
    if (!adopts)
        return;
    gradient_buffers *buffers = &store->gradients[unit->index];
    *buffers = (gradient_buffers){.staging = buffers->accumulator, .accumulator = buffers->staging};
}

static void direct_new_weights(const zf_state_store *store, const zf_piece_shard *own,
                               zf_host_adam_op *op) {
    if (!store->host_weights) {
        op->weights = op->staging;
        return;
    }
    void *committed = zf_committed_weights(store->host_weights, own->unit);
    void *latest = zf_latest_weights(store->host_weights, own->unit);
    if (!committed) {
        op->weights = zf_element(latest, op->type, own->cold_offset);
    } else if (latest != committed) {
        op->state.master = zf_element(committed, op->type, own->column_offset);
        op->new_master = zf_element(latest, op->type, own->column_offset);
    }
}

static void submit_update(zf_state_store *store, const zf_unit_shard *unit, zf_host_task task) {
    if (store->host_weights)
        zf_renew_weights(store->host_weights, unit);
    for (const zf_piece_shard *own = unit->pieces; own < unit->end; own++) {
        zf_host_adam_op op = describe(store, own, task);
        op.turns_hot = mark_arriving(own);
        direct_new_weights(store, own, &op);
        submit(store, own, op);
    }
    if (store->drive) /* the task is done only when its stripes are stored */
        zf_state_drive_flush(store->drive);
}

bool zf_state_store_has_room(const zf_state_store *store, const zf_unit_shard *unit) {
    return !store->host_weights || zf_can_renew_weights(store->host_weights, unit);
}

void zf_state_store_submit(zf_state_store *store, const zf_unit_shard *unit, zf_host_task task) {
    if (task.ends_window)
        submit_update(store, unit, task);
    else
        submit_accumulation(store, unit, task);
}

void zf_state_store_submit_rounding(zf_state_store *store, const zf_unit_shard *unit,
                                    void *weights) {
    for (const zf_piece_shard *own = unit->pieces; own < unit->end; own++) {
        zf_host_adam_op op =
            describe(store, own, (zf_host_task){.ends_window = true, .only_rounds = true});
        op.weights = zf_element(weights, op.type, own->cold_offset);
        submit(store, own, op);
    }
}

/* Rows */

void zf_copy_stored_rows(zf_state_store *store, zf_access way, const zf_piece_shard *own,
                         zf_plane plane, zf_range rows, void *values) {
    void *kept = rows_in_memory(store, own, plane, rows.first);
    if (kept)
        memcpy(way == ZF_READ ? values : kept, way == ZF_READ ? kept : values,
               (size_t)(rows.count * own->length * store->layout->plane_bytes[plane]));
    else
        zf_state_drive_copy(store->drive, way, own, plane, rows, values);
}

/* Between fp32 values and one column's compact rows. */
static void convert(zf_access way, const zf_piece_shard *own, zf_plane plane, int64_t row,
                    zf_state_rows stored, float *values) {
    zf_column_header *header = zf_column_headers(own) + row;
    zf_column_header scales = {.first_scale = header->first_scale,
                               .second_scale = header->second_scale};
    zf_column_state column = {own->sharding->type, own->length, stored,
                              way == ZF_READ ? &scales : header};
    if (way == ZF_READ)
        zf_decode_plane(column, plane, 0, values);
    else
        zf_encode_plane(column, plane, values);
}

/* The stored planes that make up one of fp32, of which only the master has two. */
static void copy_parts(zf_state_store *store, zf_access way, const zf_piece_shard *own,
                       zf_plane plane, zf_range rows, char *first, int8_t *remainders) {
    zf_copy_stored_rows(store, way, own, plane, rows, first);
    if (plane == ZF_MASTER_PLANE)
        zf_copy_stored_rows(store, way, own, ZF_REMAINDER_PLANE, rows, remainders);
}

static void convert_through_drive(zf_state_store *store, zf_access way, const zf_piece_shard *own,
                                  zf_plane plane, zf_range rows, float *values) {
    int64_t row_bytes = own->length * store->layout->plane_bytes[plane];
    char *stored = ZF_NEW(char, (rows.count * row_bytes));
    int8_t *remainders = ZF_NEW(int8_t, rows.count * own->length);
    if (way == ZF_READ)
        copy_parts(store, way, own, plane, rows, stored, remainders);
    for (int64_t i = 0; i < rows.count; i++) {
        char *row = stored + i * row_bytes; /* of whichever plane it is */
        convert(way, own, plane, rows.first + i,
                (zf_state_rows){row, remainders + i * own->length, row, row},
                values + i * own->length);
    }
    if (way == ZF_WRITE)
        copy_parts(store, way, own, plane, rows, stored, remainders);
    free(stored);
    free(remainders);
}

void zf_copy_rows(zf_state_store *store, zf_access way, const zf_piece_shard *own, zf_plane plane,
                  zf_range rows, float *values) {
    int64_t end = rows.first + rows.count;
    if (!store->layout->is_compact) {
        zf_copy_stored_rows(store, way, own, plane, rows, values);
        if (way == ZF_WRITE)
            memset(zf_column_headers(own) + rows.first, 0,
                   (size_t)rows.count * sizeof(zf_column_header));
        return;
    }
    int64_t most = store->drive ? 1 + CHUNK_ELEMENTS / own->length : 1;
    for (int64_t row = rows.first; row < end; row += most, values += most * own->length) {
        if (store->drive)
            convert_through_drive(store, way, own, plane, (zf_range){row, zf_min(most, end - row)},
                                  values);
        else
            convert(way, own, plane, row, state_in_memory(store, own, row), values);
    }
}

/* A drive takes single rows in turn, so more threads would only wait for it. */
void zf_state_store_submit_copies(zf_state_store *store, zf_work work, const void *arguments,
                                  size_t bytes) {
    if (store->drive)
        work.grain = work.items;
    zf_pool_submit(store->pool, ZF_HOST_LANE, work, arguments, bytes);
    if (store->drive)
        zf_state_drive_note_wait(store->drive);
}

typedef struct {
    zf_state_store *store;
    const zf_piece_shard *own;
    float *values;
} loading;

static void load_rows(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)scratch;
    const loading *self = arguments;
    zf_copy_rows(self->store, ZF_WRITE, self->own, ZF_MASTER_PLANE, (zf_range){begin, end - begin},
                 self->values + begin * self->own->length);
}

void zf_state_store_load(zf_state_store *store, const zf_piece_shard *own, float *values) {
    int64_t grain = store->drive ? 1 + CHUNK_ELEMENTS / own->length : zf_grain(own->length);
    zf_pool_submit(store->pool, ZF_HOST_LANE, (zf_work){load_rows, own->columns.count, grain},
                   &(loading){store, own, values}, sizeof(loading));
    zf_pool_await(store->pool, zf_pool_ticket(store->pool, ZF_HOST_LANE));
}

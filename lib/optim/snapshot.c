#include "optim/snapshot.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "optim/device_adam.h"

/* Counters. Only ZenFlow has any for its units. */

static int64_t counted_units(const zf_snapshot *snapshot) {
    bool is_zenflow = snapshot->job->strategy.offload == ZF_OFFLOAD_ZENFLOW;
    return is_zenflow ? snapshot->sharding->end - snapshot->sharding->units : 0;
}

json_t *zf_snapshot_counters(const zf_snapshot *snapshot) {
    json_t *units = json_array();
    for (int64_t i = 0; i < counted_units(snapshot); i++) {
        const zf_piece *first = snapshot->sharding->units[i].whole->pieces;
        zf_unit_progress at = snapshot->progress[i];
        json_t *unit =
            json_pack("{s:s, s:I, s:I, s:f, s:b, s:b, s:f, s:b, s:I}", "tensor",
                      first->tensor->name, "first_column", (json_int_t)first->first_column,
                      "window_steps", (json_int_t)at.window.steps, "rate_sum", at.window.rate_sum,
                      "has_gradient", at.has_gradient, "ends_window", at.ends_window, "clip",
                      at.has_gradient ? (double)at.clip : 0.0, "has_scores", at.has_scores,
                      "selected_update", (json_int_t)at.selected_step);
        json_array_append_new(units, unit);
    }
    return json_pack("{s:I, s:o}", "updates", (json_int_t)snapshot->updates, "units", units);
}

static bool read_unit(zf_snapshot *snapshot, const zf_unit_shard *unit, json_t *saved,
                      zf_error *error) {
    const zf_piece *first = unit->whole->pieces;
    const char *name;
    json_int_t first_column, steps, selected;
    double rate_sum, clip;
    int has_gradient, ends_window, has_scores;
    if (json_unpack(saved, "{s:s, s:I, s:I, s:F, s:b, s:b, s:F, s:b, s:I}", "tensor", &name,
                    "first_column", &first_column, "window_steps", &steps, "rate_sum", &rate_sum,
                    "has_gradient", &has_gradient, "ends_window", &ends_window, "clip", &clip,
                    "has_scores", &has_scores, "selected_update", &selected) != 0 ||
        strcmp(name, first->tensor->name) != 0 || first_column != first->first_column)
        return zf_refuse(error, "units: expected the one that starts in %s, found %s",
                         first->tensor->name, zf_json_show(saved).text);
    /* The first selection may have been made in a step that was then dropped. */
    if (steps < has_gradient || steps > snapshot->updates || selected < 0 ||
        selected > snapshot->updates + 1)
        return zf_refuse(error,
                         "units: %s: window_steps or selected_update does not go with %" PRId64
                         " updates",
                         name, snapshot->updates);
    snapshot->progress[unit->index] = (zf_unit_progress){.window = {steps, rate_sum},
                                                         .has_gradient = has_gradient,
                                                         .clip = (float)clip,
                                                         .ends_window = has_gradient && ends_window,
                                                         .has_scores = has_scores,
                                                         .selected_step = selected};
    return true;
}

bool zf_snapshot_read_counters(zf_snapshot *snapshot, json_t *counters, int64_t steps,
                               zf_error *error) {
    json_int_t updates;
    json_t *units;
    if (json_unpack(counters, "{s:I, s:o}", "updates", &updates, "units", &units) != 0)
        return zf_refuse(error, "expected updates and units, found %s",
                         zf_json_show(counters).text);
    if (updates < 0 || updates > steps)
        return zf_refuse(error, "updates: found %" PRId64 " in %" PRId64 " steps", (int64_t)updates,
                         steps);
    snapshot->updates = updates;
    for (int64_t i = 0; i < counted_units(snapshot); i++)
        if (!read_unit(snapshot, &snapshot->sharding->units[i], json_array_get(units, (size_t)i),
                       error))
            return false;
    return true;
}

/* Arrays. Each column has to be found, wherever the optimizer keeps it. */

enum { CHUNK_BYTES = 1 << 19, NO_PLANE = -1 };

bool zf_snapshot_has_hot(const zf_snapshot *snapshot) {
    const zf_job *job = snapshot->job;
    return job->strategy.offload != ZF_OFFLOAD_ZENFLOW ||
           snapshot->updates > job->zenflow.warm_up_rounds;
}

/* One piece of one array, on its way. */
typedef struct {
    const zf_snapshot *snapshot;
    zf_sharding *sharding;
    zf_array array;
    zf_array_stream stream;
    zf_snapshot_way way;
    const zf_piece *piece;
    zf_piece_shard *own;
} transfer;

static int rank_of(const transfer *self) {
    return zf_group_rank(self->sharding->group);
}

static int64_t bytes_in(const transfer *self, int64_t rows) {
    return rows * zf_array_row_bytes(self->array, self->piece->tensor);
}

static void *row_in(const transfer *self, void *array, int64_t index) {
    return (char *)array + bytes_in(self, index);
}

/* Writes rank 0's rows, or reads rows for every rank. */
static bool move(const transfer *self, void *values, int64_t rows, zf_error *error) {
    zf_group *group = self->sharding->group;
    int64_t bytes = bytes_in(self, rows);
    if (rank_of(self) == 0 &&
        !self->stream.move(self->stream.file, self->piece, values, bytes, error))
        return false;
    if (self->way == ZF_IMPORT)
        zf_group_broadcast(group, values, bytes, 0);
    return zf_group_check(group, error);
}

static int64_t hot_columns_of(const transfer *self) {
    return zf_snapshot_has_hot(self->snapshot) ? self->piece->size.hot_columns : 0;
}

static void describe_sides(const transfer *self, float *sides) {
    const int32_t *order = self->own->host.order;
    zf_swaps swaps = self->own->swaps;
    for (int64_t slot = 0; slot < hot_columns_of(self); slot++)
        sides[order[slot]] = ZF_HOT;
    for (int64_t i = 0; i < swaps.count; i++) {
        sides[order[swaps.slots[i]]] = ZF_LEAVING;
        sides[order[swaps.partners[i]]] = ZF_ARRIVING;
    }
}

static bool sides_add_up(const transfer *self, const float *sides) {
    int64_t counts[ZF_SIDE_COUNT] = {0}, known = 0;
    for (zf_side which = ZF_COLD; which < ZF_SIDE_COUNT; which++) {
        for (int64_t column = 0; column < self->piece->size.columns; column++)
            counts[which] += sides[column] == (float)which;
        known += counts[which];
    }
    return known == self->piece->size.columns && counts[ZF_ARRIVING] == counts[ZF_LEAVING] &&
           counts[ZF_HOT] + counts[ZF_LEAVING] == hot_columns_of(self);
}

/* Which slot a column gets changes no result. */
static bool take_sides(const transfer *self, const float *sides, zf_error *error) {
    const zf_piece *piece = self->piece;
    if (!sides_add_up(self, sides))
        return zf_refuse(error, "%s: its hot columns do not match topk_ratio", piece->tensor->name);
    int32_t *order = self->own->host.order;
    zf_swaps swaps = self->own->swaps;
    int32_t hot = 0, cold = (int32_t)hot_columns_of(self), leaving = 0, arriving = 0;
    for (int32_t column = 0; column < piece->size.columns; column++) {
        zf_side which = (zf_side)sides[column];
        if (which == ZF_LEAVING)
            swaps.slots[leaving++] = hot;
        if (which == ZF_ARRIVING)
            swaps.partners[arriving++] = cold;
        order[which == ZF_HOT || which == ZF_LEAVING ? hot++ : cold++] = column;
    }
    self->own->swaps.count = leaving;
    if (self->own + 1 == self->own->unit->end)
        zf_adopt_order(self->own->unit);
    return true;
}

static bool move_sides(const transfer *self, zf_error *error) {
    float *sides = ZF_NEW(float, self->piece->size.columns);
    if (self->way == ZF_EXPORT)
        describe_sides(self, sides);
    bool moved = move(self, sides, self->piece->size.columns, error) &&
                 (self->way == ZF_EXPORT || take_sides(self, sides, error));
    free(sides);
    return moved;
}

/* The rank that has a row's true values, and where this one has them on its host, or NULL. */
typedef struct {
    int rank;
    void *address;
} home;

/* A row with no address is in its rank's part of the plane, or with no plane is all zeros. */
typedef struct {
    home *rows;
    int64_t count;
    int plane;
} homes;

static homes homes_by_shard(const transfer *self, int plane) {
    homes at = {ZF_NEW(home, self->piece->size.columns), self->piece->size.columns, plane};
    for (int64_t column = 0; column < at.count; column++)
        at.rows[column].rank = (int)(column / self->piece->shard.columns);
    return at;
}

static home home_of_slot(const transfer *self, int64_t slot, void *own_slots) {
    int64_t each = self->piece->shard.hot_columns, rank = slot / each;
    return (home){(int)rank,
                  rank == self->sharding->index ? row_in(self, own_slots, slot % each) : NULL};
}

static void copy_rows(const transfer *self, zf_plane plane, zf_range chunk, void *values) {
    zf_range own = self->own->columns;
    int64_t first = zf_max(own.first, chunk.first);
    zf_range rows = {first - own.first,
                     zf_min(own.first + own.count, chunk.first + chunk.count) - first};
    if (rows.count > 0)
        zf_copy_stored_rows(self->snapshot->store, self->way == ZF_EXPORT ? ZF_READ : ZF_WRITE,
                            self->own, plane, rows, row_in(self, values, first - chunk.first));
}

/* Between a chunk's values and what this rank has of them. */
static void copy_chunk(const transfer *self, homes at, zf_range chunk, void *values) {
    if (at.plane != NO_PLANE)
        copy_rows(self, (zf_plane)at.plane, chunk, values);
    else if (self->way == ZF_EXPORT)
        memset(values, 0, (size_t)bytes_in(self, chunk.count));
    for (int64_t i = 0; i < chunk.count; i++) {
        void *address = at.rows[chunk.first + i].address, *column = row_in(self, values, i);
        if (address)
            memcpy(self->way == ZF_EXPORT ? column : address,
                   self->way == ZF_EXPORT ? address : column, (size_t)bytes_in(self, 1));
    }
}

/* Rank 0 gets the other ranks' columns. Neighbours of one rank go together. */
static void collect_chunk(const transfer *self, const home *columns, int64_t count, void *values) {
    zf_group *group = self->sharding->group;
    for (int64_t first = 0, end = 1; first < count; first = end++) {
        int rank = columns[first].rank;
        while (end < count && columns[end].rank == rank)
            end++;
        if (rank != 0 && rank_of(self) == 0)
            zf_group_receive(group, rank, row_in(self, values, first), bytes_in(self, end - first));
        else if (rank != 0 && rank_of(self) == rank)
            zf_group_send(group, 0, row_in(self, values, first), bytes_in(self, end - first));
    }
}

/* An import also leaves all of the piece in `whole`, unless that is NULL. This frees `at`. */
static bool move_rows(const transfer *self, homes at, void *whole, zf_error *error) {
    int64_t most = 1 + CHUNK_BYTES / bytes_in(self, 1);
    char *values = ZF_NEW(char, bytes_in(self, zf_min(most, at.count)));
    bool moved = true;
    for (int64_t first = 0; moved && first < at.count; first += most) {
        zf_range chunk = {first, zf_min(most, at.count - first)};
        if (self->way == ZF_EXPORT) {
            copy_chunk(self, at, chunk, values);
            /* A failed drive must be noticed before another rank saves what came from it. */
            moved = zf_state_store_check(self->snapshot->store, error);
            if (moved)
                collect_chunk(self, at.rows + first, chunk.count, values);
        }
        moved = moved && move(self, values, chunk.count, error);
        if (moved && self->way == ZF_IMPORT)
            copy_chunk(self, at, chunk, values);
        if (moved && whole)
            memcpy(row_in(self, whole, first), values, (size_t)bytes_in(self, chunk.count));
    }
    free(values);
    free(at.rows);
    return moved;
}

static bool has_device_slots(const transfer *self) {
    return hot_columns_of(self) > 0 && self->own->slots.count > 0 &&
           self->array.plane < self->sharding->layout->device_planes;
}

/* Where the host has this rank's slots of the plane. Those of the device pass through
 * ZF_MIGRATING_STATE. With no offload there is none, and each goes where its column does in
 * ZF_STAGING. */
static void *slots_on_host(const transfer *self) {
    const zf_sharding *sharding = self->sharding;
    if (self->array.plane >= sharding->layout->device_planes)
        return zf_hot_plane(self->own, self->array.plane);
    void *borrowed = sharding->memory->at[ZF_MIGRATING_STATE];
    return borrowed ? borrowed
                    : row_in(self, sharding->memory->at[ZF_STAGING], self->own->slots.first);
}

/* Between there and the device, if this transfer goes that way. */
static void copy_slots(const transfer *self, zf_snapshot_way way) {
    if (way != self->way || !has_device_slots(self))
        return;
    zf_transfers *transfers = self->sharding->transfers;
    void *device = zf_hot_plane(self->own, self->array.plane), *host = slots_on_host(self);
    int64_t bytes = self->own->slots.count * self->piece->length *
                    zf_dtype_bytes(zf_hot_plane_type(self->sharding->layout, self->array.plane));
    if (device && way == ZF_IMPORT)
        zf_upload(transfers, device, host, bytes);
    else if (device)
        zf_download(transfers, host, device, bytes);
    else if (way == ZF_EXPORT) /* the weights are their own master */
        zf_weight_store_save(self->snapshot->weights, self->piece, host);
    transfers->device->drain(transfers->device, ZF_COMPUTE_STREAM);
}

/* Cold columns are in the state store, and hot ones in their slots. */
static homes homes_of_plane(const transfer *self) {
    bool is_on_host = self->snapshot->job->strategy.offload != ZF_OFFLOAD_NONE;
    homes at = homes_by_shard(self, is_on_host ? (int)self->array.plane : NO_PLANE);
    for (int64_t slot = 0; slot < hot_columns_of(self); slot++)
        at.rows[self->own->host.order[slot]] = home_of_slot(self, slot, slots_on_host(self));
    return at;
}

/* Imported master weights are also rounded in ZF_STAGING and loaded from there, which is why the
 * gradients come later. */
static bool move_fp32_plane(const transfer *self, zf_error *error) {
    bool brings_weights = self->array.plane == ZF_MASTER_PLANE && self->way == ZF_IMPORT;
    float *staging = self->sharding->memory->at[ZF_STAGING];
    copy_slots(self, ZF_EXPORT);
    if (!move_rows(self, homes_of_plane(self), brings_weights ? staging : NULL, error))
        return false;
    copy_slots(self, ZF_IMPORT);
    if (brings_weights) {
        zf_from_floats(staging, self->sharding->type, staging, self->piece->size.parameters);
        zf_weight_store_load(self->snapshot->weights, self->piece, staging);
    }
    return true;
}

/* A compact master's 16 bits are the device's weights. A hot column's are its slot's, rounded. */
static bool move_compact_weights(const transfer *self, zf_error *error) {
    void *staging = self->sharding->memory->at[ZF_STAGING];
    if (self->way == ZF_IMPORT) {
        if (!move_rows(self, homes_by_shard(self, ZF_MASTER_PLANE), staging, error))
            return false;
        zf_weight_store_load(self->snapshot->weights, self->piece, staging);
        return true;
    }
    copy_slots(self, ZF_EXPORT);
    if (has_device_slots(self))
        zf_from_floats(slots_on_host(self), self->sharding->type, slots_on_host(self),
                       self->own->slots.count * self->piece->length);
    return move_rows(self, homes_of_plane(self), NULL, error);
}

/* What the store has for a hot column is stale, and is saved as zeros. */
static bool move_compact_bytes(const transfer *self, zf_error *error) {
    homes at = homes_by_shard(self, (int)self->array.plane);
    char *zeros = ZF_NEW(char, bytes_in(self, 1));
    for (int64_t slot = 0; slot < hot_columns_of(self); slot++)
        at.rows[self->own->host.order[slot]].address = zeros;
    bool moved = move_rows(self, at, NULL, error);
    free(zeros);
    return moved;
}

/* The slots, in the order of their columns. */
static bool move_hot_plane(const transfer *self, zf_error *error) {
    homes at = {ZF_NEW(home, hot_columns_of(self)), 0, NO_PLANE};
    int64_t *slot_after = ZF_NEW(int64_t, self->piece->size.columns); /* 0 for a cold column */
    for (int64_t slot = 0; slot < hot_columns_of(self); slot++)
        slot_after[self->own->host.order[slot]] = slot + 1;
    for (int64_t column = 0; column < self->piece->size.columns; column++)
        if (slot_after[column] > 0)
            at.rows[at.count++] = home_of_slot(self, slot_after[column] - 1, slots_on_host(self));
    free(slot_after);
    copy_slots(self, ZF_EXPORT);
    if (!move_rows(self, at, NULL, error))
        return false;
    copy_slots(self, ZF_IMPORT);
    return true;
}

static bool move_headers(const transfer *self, zf_error *error) {
    const zf_piece_shard *own = self->own;
    homes at = homes_by_shard(self, NO_PLANE);
    for (int64_t row = 0; row < own->columns.count; row++)
        at.rows[own->columns.first + row].address = zf_column_headers(own) + row;
    for (int64_t slot = 0; slot < hot_columns_of(self); slot++)
        at.rows[own->host.order[slot]].address = NULL;
    return move_rows(self, at, NULL, error);
}

/* The values or the scales of packed cold columns. What is left over from a closed window is saved
 * as zeros, and so are the bytes of a column whose scale is 0. */
static bool move_gradient(const transfer *self, zf_cold_gradient gradient, bool is_in_use,
                          zf_error *error) {
    const zf_piece_shard *own = self->own;
    bool is_scales = self->array.width == 1;
    homes at = homes_by_shard(self, NO_PLANE);
    for (int64_t i = 0; gradient.values && is_in_use && i < own->cold; i++)
        if (is_scales || !gradient.scales || gradient.scales[i] != 0)
            at.rows[own->columns.first + own->host.own_order[own->hot + i]].address =
                row_in(self, is_scales ? gradient.scales : gradient.values, i);
    return move_rows(self, at, NULL, error);
}

static bool move_plane(const transfer *self, zf_error *error) {
    if (self->array.only_hot)
        return move_hot_plane(self, error);
    if (!self->sharding->layout->is_compact)
        return move_fp32_plane(self, error);
    return self->array.plane == ZF_MASTER_PLANE ? move_compact_weights(self, error)
                                                : move_compact_bytes(self, error);
}

static bool move_piece(const transfer *self, zf_error *error) {
    const zf_state_store *store = self->snapshot->store;
    const zf_unit_progress *progress = &self->snapshot->progress[self->own->unit->index];
    int64_t first = self->piece->start.columns, columns = self->piece->size.columns;
    switch (self->array.id) {
    case ZF_SIDES_ARRAY:
        return move_sides(self, error);
    case ZF_HEADERS_ARRAY:
        return move_headers(self, error);
    case ZF_ACCUMULATOR_SCALES_ARRAY:
    case ZF_ACCUMULATOR_ARRAY:
        return move_gradient(self, zf_accumulated_gradient(store, self->own),
                             progress->window.steps > progress->has_gradient, error);
    case ZF_GRADIENT_SCALES_ARRAY:
    case ZF_GRADIENT_ARRAY:
        return move_gradient(self, zf_staged_gradient(store, self->own), progress->has_gradient,
                             error);
    case ZF_WINDOW_NORMS_ARRAY:
        return move(self, zf_floats_at(self->sharding, ZF_WINDOW_NORMS, first), columns, error);
    case ZF_SCORES_ARRAY:
        return move(self, zf_floats_at(self->sharding, ZF_SCORES, first), columns, error);
    default:
        return move_plane(self, error);
    }
}

bool zf_snapshot_move(const zf_snapshot *snapshot, zf_snapshot_way way, zf_array array,
                      zf_array_stream stream, zf_error *error) {
    zf_sharding *sharding = snapshot->sharding;
    transfer self = {snapshot, sharding, .array = array, .stream = stream, .way = way};
    for (self.own = sharding->pieces; self.own < sharding->end[-1].end; self.own++) {
        self.piece = self.own->piece;
        if (!move_piece(&self, error))
            return false;
    }
    return true;
}

/* Finds each column of a snapshot's arrays, wherever the optimizer keeps it. */
#include <stdlib.h>
#include <string.h>

#include "base/integers.h"
#include "base/memory.h"
#include "optim/residence.h"
#include "optim/snapshot.h"
#include "optim/state.h"

/* The values of ZF_SIDES_ARRAY, which are stored. */
typedef enum { COLD = 0, HOT = 1, ARRIVING = 2, LEAVING = 3, SIDE_COUNT } side;

typedef enum { EXPORT, IMPORT } direction;

enum { CHUNK_NUMBERS = 1 << 16, NO_PLANE = -1 };

zf_array zf_snapshot_array(const zf_job *job, zf_array_id id) {
    bool zenflow = job->strategy.offload == ZF_OFFLOAD_ZENFLOW;
    const zf_array arrays[] = {
        {ZF_SIDES_ARRAY, "sides", ZF_FP32, true, zenflow},
        {ZF_MASTER_ARRAY, "master", ZF_FP32, false, true},
        {ZF_FIRST_MOMENTS_ARRAY, "first_moments", ZF_FP32, false, true},
        {ZF_SECOND_MOMENTS_ARRAY, "second_moments", ZF_FP32, false, true},
        {ZF_ACCUMULATOR_ARRAY, "accumulator", ZF_FP32, false,
         zenflow && job->zenflow.update_interval != 1},
        {ZF_GRADIENT_ARRAY, "gradient", job->precision, false, zenflow && job->zenflow.overlap},
        {ZF_ENERGY_ARRAY, "energy", ZF_FP32, true, zenflow},
        {ZF_SCORES_ARRAY, "scores", ZF_FP32, true, zenflow},
    };
    return arrays[id];
}

/* One piece of one array, on its way. */
typedef struct {
    zf_offload *offload;
    zf_array array;
    zf_array_stream stream;
    direction way;
    const zf_unit *unit;
    const zf_piece *piece;
} transfer;

static int rank_of(const transfer *self) {
    return zf_group_rank(self->offload->peers.group);
}

/* Writes rank 0's values, or reads values for every rank. */
static bool move(const transfer *self, void *values, int64_t count, zf_error *error) {
    zf_group *group = self->offload->peers.group;
    int64_t bytes = count * zf_dtype_bytes(self->array.type);
    if (rank_of(self) == 0 &&
        !self->stream.move(self->stream.file, self->piece->tensor, values, bytes, error))
        return false;
    if (self->way == IMPORT)
        zf_group_broadcast(group, values, bytes, 0);
    return zf_group_check(group, error);
}

/* Until ZenFlow has applied a step of its own, the host's state is the true one. */
static int64_t hot_columns_of(const transfer *self) {
    const zf_offload *offload = self->offload;
    bool has_hot =
        offload->job->strategy.offload == ZF_OFFLOAD_NONE || zf_zenflow_step(offload) > 1;
    return has_hot ? self->piece->size.hot_columns : 0;
}

static void describe_sides(const transfer *self, float *sides) {
    const int32_t *order = zf_selection_of(self->offload, self->piece).order;
    zf_swaps swaps = zf_swaps_of(self->offload, self->piece);
    for (int64_t slot = 0; slot < hot_columns_of(self); slot++)
        sides[order[slot]] = HOT;
    for (int64_t i = 0; i < swaps.count; i++) {
        sides[order[swaps.slots[i]]] = LEAVING;
        sides[order[swaps.partners[i]]] = ARRIVING;
    }
}

static bool sides_add_up(const transfer *self, const float *sides) {
    int64_t counts[SIDE_COUNT] = {0}, known = 0;
    for (side which = COLD; which < SIDE_COUNT; which++) {
        for (int64_t column = 0; column < self->piece->size.columns; column++)
            counts[which] += sides[column] == (float)which;
        known += counts[which];
    }
    return known == self->piece->size.columns && counts[ARRIVING] == counts[LEAVING] &&
           counts[HOT] + counts[LEAVING] == hot_columns_of(self);
}

/* Which slot a column gets changes no result. */
static bool take_sides(const transfer *self, const float *sides, zf_error *error) {
    zf_offload *offload = self->offload;
    const zf_piece *piece = self->piece;
    if (!sides_add_up(self, sides))
        return zf_fail(error, ZF_BAD_INPUT, "%s: its hot columns do not match topk_ratio",
                       piece->tensor->name);
    int32_t *order = zf_selection_of(offload, piece).order;
    zf_swaps swaps = zf_swaps_of(offload, piece);
    int32_t hot = 0, cold = (int32_t)hot_columns_of(self), leaving = 0, arriving = 0;
    for (int32_t column = 0; column < piece->size.columns; column++) {
        side which = (side)sides[column];
        if (which == LEAVING)
            swaps.slots[leaving++] = hot;
        if (which == ARRIVING)
            swaps.partners[arriving++] = cold;
        order[which == HOT || which == LEAVING ? hot++ : cold++] = column;
    }
    *zf_swap_count_of(offload, piece) = leaving;
    if (piece == &self->unit->pieces[self->unit->piece_count - 1])
        zf_adopt_order(offload, self->unit);
    return true;
}

static bool move_sides(const transfer *self, zf_error *error) {
    float *sides = ZF_NEW(float, self->piece->size.columns);
    if (self->way == EXPORT)
        describe_sides(self, sides);
    bool moved = move(self, sides, self->piece->size.columns, error) &&
                 (self->way == EXPORT || take_sides(self, sides, error));
    free(sides);
    return moved;
}

/* The rank that has a column's true values, and where this one has them on its host, or NULL. */
typedef struct {
    int rank;
    void *address;
} home;

/* A column with no address is in its owner's rows of the plane, or with no plane is all zeros. */
typedef struct {
    home *columns;
    int plane;
} homes;

static homes with_owners(const transfer *self, int plane) {
    homes at = {ZF_NEW(home, self->piece->size.columns), plane};
    for (int64_t column = 0; column < self->piece->size.columns; column++)
        at.columns[column].rank = (int)(column / self->piece->shard.columns);
    return at;
}

static void *column_in(const transfer *self, void *array, int64_t index) {
    return zf_element(array, self->array.type, index * self->piece->length);
}

static int64_t bytes_in(const transfer *self, int64_t columns) {
    return columns * self->piece->length * zf_dtype_bytes(self->array.type);
}

static void copy_rows(const transfer *self, int plane, zf_range chunk, void *values) {
    zf_range own = zf_own_columns(self->offload, self->piece);
    int64_t first = zf_max(own.first, chunk.first);
    zf_range rows = {first - own.first,
                     zf_min(own.first + own.count, chunk.first + chunk.count) - first};
    if (rows.count <= 0)
        return;
    float *part = column_in(self, values, first - chunk.first);
    if (self->way == EXPORT)
        zf_read_rows(self->offload, self->piece, plane, rows, part);
    else
        zf_write_rows(self->offload, self->piece, plane, rows, part);
}

/* Between a chunk's values and what this rank has of them. */
static void copy_chunk(const transfer *self, homes at, zf_range chunk, void *values) {
    if (at.plane != NO_PLANE)
        copy_rows(self, at.plane, chunk, values);
    else if (self->way == EXPORT)
        memset(values, 0, (size_t)bytes_in(self, chunk.count));
    for (int64_t i = 0; i < chunk.count; i++) {
        void *address = at.columns[chunk.first + i].address, *column = column_in(self, values, i);
        if (address)
            memcpy(self->way == EXPORT ? column : address, self->way == EXPORT ? address : column,
                   (size_t)bytes_in(self, 1));
    }
}

/* Rank 0 gets the other ranks' columns. Neighbours of one rank go together. */
static void collect_chunk(const transfer *self, const home *columns, int64_t count, void *values) {
    zf_group *group = self->offload->peers.group;
    for (int64_t first = 0, end = 1; first < count; first = end++) {
        int rank = columns[first].rank;
        while (end < count && columns[end].rank == rank)
            end++;
        if (rank != 0 && rank_of(self) == 0)
            zf_group_receive(group, rank, column_in(self, values, first),
                             bytes_in(self, end - first));
        else if (rank != 0 && rank_of(self) == rank)
            zf_group_send(group, 0, column_in(self, values, first), bytes_in(self, end - first));
    }
}

/* An import also leaves all of the piece in `whole`, unless that is NULL. */
static bool move_columns(const transfer *self, homes at, void *whole, zf_error *error) {
    int64_t columns = self->piece->size.columns, most = 1 + CHUNK_NUMBERS / self->piece->length;
    char *values = ZF_NEW(char, bytes_in(self, zf_min(most, columns)));
    bool moved = true;
    for (int64_t first = 0; moved && first < columns; first += most) {
        zf_range chunk = {first, zf_min(most, columns - first)};
        if (self->way == EXPORT) {
            copy_chunk(self, at, chunk, values);
            moved = zf_drive_check(self->offload->drive, error); /* before another rank saves it */
        }
        if (moved && self->way == EXPORT)
            collect_chunk(self, at.columns + first, chunk.count, values);
        moved = moved && move(self, values, chunk.count * self->piece->length, error);
        if (moved && self->way == IMPORT)
            copy_chunk(self, at, chunk, values);
        if (moved && whole)
            memcpy(column_in(self, whole, first), values, (size_t)bytes_in(self, chunk.count));
    }
    free(values);
    free(at.columns);
    return moved;
}

static homes homes_of_plane(const transfer *self, int plane, float *own_slots) {
    const zf_offload *offload = self->offload;
    const int32_t *order = zf_selection_of(offload, self->piece).order;
    int64_t share = self->piece->shard.hot_columns;
    homes at =
        with_owners(self, offload->job->strategy.offload == ZF_OFFLOAD_NONE ? NO_PLANE : plane);
    for (int64_t slot = 0; slot < hot_columns_of(self); slot++)
        at.columns[order[slot]] = (home){
            (int)(slot / share),
            slot / share == offload->owner ? column_in(self, own_slots, slot % share) : NULL};
    return at;
}

/* The master weights are rounded in the landing buffer, which gets its gradients later. With no
 * offload it stages the hot slots too, each where its column goes. */
static bool move_plane(const transfer *self, int plane, zf_error *error) {
    zf_offload *offload = self->offload;
    const zf_piece *piece = self->piece;
    zf_range slots = zf_shard_range(hot_columns_of(self), piece->shard.hot_columns, offload->owner);
    float *hot = slots.count == 0 ? NULL
                                  : zf_hot_plane(offload, self->unit, piece,
                                                 zf_hot_moments(offload, self->unit), plane);
    bool is_on_device = hot && plane < offload->layout->device_planes;
    bool brings_weights = plane == ZF_MASTER_PLANE && self->way == IMPORT;
    float *landing = offload->memory->at[ZF_STAGING],
          *exchange = offload->memory->at[ZF_MIGRATING_STATE];
    float *staged = exchange ? exchange : column_in(self, landing, slots.first);
    if (is_on_device && self->way == EXPORT) {
        zf_download(offload->transfers, staged, hot, bytes_in(self, slots.count));
        offload->device->drain(offload->device, ZF_COMPUTE_STREAM);
    }
    if (!move_columns(self, homes_of_plane(self, plane, is_on_device ? staged : hot),
                      brings_weights ? landing : NULL, error))
        return false;
    if (is_on_device && self->way == IMPORT) {
        zf_upload(offload->transfers, hot, staged, bytes_in(self, slots.count));
        offload->device->drain(offload->device, ZF_COMPUTE_STREAM);
    }
    if (brings_weights) {
        zf_from_floats(landing, offload->job->precision, landing, piece->size.parameters);
        zf_put_weights(offload, piece, landing);
    }
    return true;
}

/* What a buffer has left over from a window that is closed is saved as zeros. */
static bool move_cold(const transfer *self, zf_buffer_id id, bool is_in_use, zf_error *error) {
    const zf_offload *offload = self->offload;
    const zf_holding *own = zf_holding_of(offload, self->piece);
    const int32_t *cold = zf_own_order(offload, self->piece, false) + own->hot_columns;
    int64_t first = zf_own_columns(offload, self->piece).first;
    int64_t start = zf_cold_start(offload, self->unit, self->piece);
    homes at = with_owners(self, NO_PLANE);
    for (int64_t i = 0; is_in_use && i < own->cold_columns; i++)
        at.columns[first + cold[i]].address =
            zf_element(offload->memory->at[id], self->array.type, start + i * self->piece->length);
    return move_columns(self, at, NULL, error);
}

static bool move_piece(const transfer *self, zf_error *error) {
    const zf_offload *offload = self->offload;
    const zf_unit_state *state = zf_state_of(offload, self->unit);
    zf_extent start = self->piece->start, size = self->piece->size;
    bool is_due = state->pass == ZF_PASS_DUE;
    switch (self->array.id) {
    case ZF_SIDES_ARRAY:
        return move_sides(self, error);
    case ZF_ACCUMULATOR_ARRAY:
        return move_cold(self, ZF_ACCUMULATOR,
                         is_due ? state->task.has_accumulated : state->window.steps > 0, error);
    case ZF_GRADIENT_ARRAY:
        return move_cold(self, zf_landing_buffer(offload, self->unit), is_due, error);
    case ZF_ENERGY_ARRAY:
        return move(self, zf_floats_at(offload, ZF_WINDOW_NORMS, start.columns), size.columns,
                    error);
    case ZF_SCORES_ARRAY:
        return move(self, zf_floats_at(offload, ZF_SCORES, start.columns), size.columns, error);
    default:
        return move_plane(self, (int)self->array.id - ZF_MASTER_ARRAY, error);
    }
}

static bool move_array(transfer self, zf_error *error) {
    const zf_partition *partition = self.offload->partition;
    for (self.unit = partition->units; self.unit < partition->units + partition->unit_count;
         self.unit++)
        ZF_FOR_EACH_PIECE (piece, self.unit) {
            self.piece = piece;
            if (!move_piece(&self, error))
                return false;
        }
    return true;
}

bool zf_snapshot_export(zf_offload *offload, zf_array array, zf_array_stream to, zf_error *error) {
    return move_array((transfer){.offload = offload, .array = array, .stream = to}, error);
}

bool zf_snapshot_import(zf_offload *offload, zf_array array, zf_array_stream from,
                        zf_error *error) {
    return move_array((transfer){.offload = offload, .array = array, .stream = from, .way = IMPORT},
                      error);
}

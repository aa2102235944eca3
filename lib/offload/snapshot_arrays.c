/* Finds each column of a snapshot's arrays, wherever the optimizer keeps it. */
#include <stdlib.h>

#include "base/memory.h"
#include "offload/residence.h"
#include "offload/snapshot.h"
#include "offload/state.h"

/* The values of ZF_SIDES_ARRAY, which are stored. */
typedef enum { COLD = 0, HOT = 1, ARRIVING = 2, LEAVING = 3, SIDE_COUNT } side;

typedef enum { EXPORT, IMPORT } direction;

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

static bool move(const transfer *self, void *values, int64_t count, zf_error *error) {
    return self->stream.move(self->stream.file, self->piece->tensor, values,
                             count * zf_dtype_bytes(self->array.type), error);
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
    zf_link_put(offload->link, zf_indices_at(offload, ZF_ORDER, piece->start.columns), order,
                piece->size.columns * (int64_t)sizeof *order);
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

/* Where a piece's values are on the host. Any of the three may be NULL. */
typedef struct {
    void *by_hot_slot, *by_cold_slot, *by_column;
} homes;

/* Each column's address, or NULL. The caller frees the list. */
static char **locate_columns(const transfer *self, homes at) {
    const int32_t *order = zf_selection_of(self->offload, self->piece).order;
    int64_t hot = hot_columns_of(self), length = self->piece->length;
    char **columns = ZF_NEW(char *, self->piece->size.columns);
    for (int64_t position = 0; position < self->piece->size.columns; position++) {
        void *home = position < hot ? at.by_hot_slot
                     : at.by_column ? at.by_column
                                    : at.by_cold_slot;
        int64_t index = position < hot ? position : at.by_column ? order[position] : position - hot;
        if (home)
            columns[order[position]] = zf_element(home, self->array.type, index * length);
    }
    return columns;
}

/* Columns that are neighbours in memory go together. */
static bool move_columns(const transfer *self, char *const *columns, zf_error *error) {
    int64_t length = self->piece->length, bytes = length * zf_dtype_bytes(self->array.type);
    for (int64_t first = 0, end = 1; first < self->piece->size.columns; first = end++) {
        while (end < self->piece->size.columns &&
               columns[end] == (columns[first] ? columns[end - 1] + bytes : NULL))
            end++;
        if (!move(self, columns[first], (end - first) * length, error))
            return false;
    }
    return true;
}

/* The landing buffer gets its gradients after this. Where it holds the master weights themselves,
 * they are in order, so each column is read before it is overwritten. */
static void round_weights(const transfer *self, char *const *master) {
    zf_offload *offload = self->offload;
    const zf_piece *piece = self->piece;
    zf_dtype type = offload->job->precision;
    for (int64_t column = 0; column < piece->size.columns; column++)
        zf_from_floats(zf_numbers_at(offload, ZF_LANDING, column * piece->length), type,
                       (const float *)master[column], piece->length);
    zf_put_weights(offload, piece, offload->memory->at[ZF_LANDING]);
}

static bool move_plane(const transfer *self, int plane, zf_error *error) {
    zf_offload *offload = self->offload;
    const zf_piece *piece = self->piece;
    void *const *buffers = offload->memory->at;
    int64_t hot_bytes = hot_columns_of(self) * piece->length * (int64_t)sizeof(float);
    float *hot = hot_bytes == 0 ? NULL
                                : zf_hot_plane(offload, self->unit, piece,
                                               zf_hot_moments(offload, self->unit), plane);
    bool is_on_device = hot && plane < offload->layout->exchanged_planes;
    void *staged = buffers[ZF_EXCHANGE] ? buffers[ZF_EXCHANGE] : buffers[ZF_LANDING];
    char **columns =
        locate_columns(self, (homes){.by_hot_slot = is_on_device ? staged : hot,
                                     .by_column = zf_host_plane(offload, piece, plane)});
    if (is_on_device && self->way == EXPORT) {
        zf_link_get(offload->link, staged, hot, hot_bytes);
        offload->device->drain(offload->device, ZF_COMPUTE_STREAM);
    }
    bool moved = move_columns(self, columns, error);
    if (moved && is_on_device && self->way == IMPORT) {
        zf_link_put(offload->link, hot, staged, hot_bytes);
        offload->device->drain(offload->device, ZF_COMPUTE_STREAM);
    }
    if (moved && plane == ZF_MASTER_PLANE && self->way == IMPORT)
        round_weights(self, columns);
    free(columns);
    return moved;
}

/* What a buffer has left over from a window that is closed is saved as zeros. */
static bool move_cold(const transfer *self, zf_buffer_id id, bool is_in_use, zf_error *error) {
    void *buffer = self->offload->memory->at[id];
    homes at = {0};
    if (buffer && is_in_use)
        at.by_cold_slot =
            zf_element(buffer, self->array.type, zf_cold_parameters(self->piece->start));
    char **columns = locate_columns(self, at);
    bool moved = move_columns(self, columns, error);
    free(columns);
    return moved;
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
                         is_due ? state->duty.has_accumulated : state->window.steps > 0, error);
    case ZF_GRADIENT_ARRAY:
        return move_cold(self, ZF_LANDING, is_due, error);
    case ZF_ENERGY_ARRAY:
        return move(self, zf_floats_at(offload, ZF_WINDOW_ENERGY, start.columns), size.columns,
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

/* The host's Adam kernel on fp32 state.
 *
 * Accumulating and updating are both bound by memory, so they follow the advice of streaming.h. A
 * grain of columns is cut into tracks, which are gone through side by side. */
#include "optim/host_adam.h"

#include "base/integers.h"
#include "device/cpu/adam.h"
#include "device/cpu/streaming.h"

enum { UPDATING_TRACKS = 2, AHEAD_ELEMENTS = 256 };
enum { ACCUMULATING_AHEAD_ELEMENTS = 1024 }; /* in all tracks together */

/* The lanes at `i` of the `n` elements from element `first` of the cold columns. */
VEC_INLINE vec window_gradient(const zf_host_adam_op *op, int64_t first, int64_t i, int64_t n) {
    vec sum = {0};
    if (op->task.has_accumulated)
        sum = vec_load((float *)op->accumulator + first, ZF_FP32, i, n);
    if (!op->task.has_staged)
        return sum;
    vec staged = vec_load(zf_element(op->staging, op->type, first), op->type, i, n);
    return vec_fma(vec_splat(op->task.clip), staged, sum);
}

VEC_INLINE void fetch_gradient(const zf_host_adam_op *op, int64_t element) {
    if (op->task.has_accumulated)
        fetch_ahead(op->accumulator, element * 4);
    fetch_ahead(op->staging, element * zf_dtype_bytes(op->type));
}

VEC_INLINE void accumulate_line(const zf_host_adam_op *op, int64_t first, int64_t ahead) {
    fetch_gradient(op, first + ahead);
#pragma GCC unroll 4
    for (int64_t i = 0; i < LINE_FLOATS; i += LANES)
        vec_put((float *)op->accumulator + first + i, window_gradient(op, first + i, 0, LANES),
                !op->task.has_accumulated);
}

VEC_INLINE void accumulate_edge(const zf_host_adam_op *op, int64_t first, int64_t n) {
    for (int64_t i = 0; i < n; i += LANES)
        vec_store((float *)op->accumulator + first, ZF_FP32, i, n,
                  window_gradient(op, first, i, n));
}

/* Columns play no part here, so they are taken as one long row. */
VEC_INLINE void accumulate_columns(const zf_host_adam_op *op, int64_t begin, int64_t end) {
    int64_t first = begin * op->length, last = end * op->length;
    int64_t start = zf_min(first + floats_before_line((float *)op->accumulator + first), last);
    int64_t tracks = is_amd() ? 1 : 4, ahead = ACCUMULATING_AHEAD_ELEMENTS / tracks;
    int64_t each = (last - start) / tracks / LINE_FLOATS * LINE_FLOATS;
    int64_t stop = start + tracks * each;
    accumulate_edge(op, first, start - first);
    for (int64_t i = start; i < start + each; i += LINE_FLOATS)
        for (int64_t at = i; at < stop; at += each)
            accumulate_line(op, at, ahead);
    accumulate_edge(op, stop, last - stop);
    finish_puts();
}

/* While a column is updated, the next one's squares are added up. That brings its gradient into the
 * cache, and leaves no stretch in which the other streams stand still. */
typedef struct {
    int64_t first, next_first; /* where the two columns start in the gradient */
    int64_t at, gap;           /* where the column's state starts, and from its end to the next's */
    zf_square_estimate estimate;
    zf_column_header old;
    float step; /* the window's, and the new look-ahead */
    vec next_squares;
} track;

VEC_INLINE void add_squares(const zf_host_adam_op *op, track *on, int64_t i, int64_t n) {
    fetch_gradient(op, on->next_first + i + AHEAD_ELEMENTS);
    if (op->task.steps > 1) {
        vec g = window_gradient(op, on->next_first + i, 0, n);
        on->next_squares = vec_fma(g, g, on->next_squares);
    }
}

VEC_INLINE track start_track(const zf_host_adam_op *op, int64_t position) {
    track on = {.next_first = position * op->length};
    for (int64_t i = 0; i < op->length; i += LANES)
        add_squares(op, &on, i, op->length - i);
    return on;
}

/* A track's last column is its own next, since the one after is another track's to overwrite. */
VEC_INLINE track enter_column(const zf_host_adam_op *op, int64_t position, bool is_last,
                              vec squares) {
    int64_t n = op->length, next = is_last ? position : position + 1;
    int64_t column = op->column_of[position];
    track on = {.first = position * n,
                .next_first = op->task.steps > 1 ? next * n : position * n,
                .at = (column - op->first_column) * n,
                .gap = (op->column_of[next] - column - 1) * n,
                .estimate = zf_estimate_squares(op, column, vec_sum(squares)),
                .step = op->task.adam.step + zf_new_look_ahead(op, column)};
    if (op->headers) {
        on.old = op->headers[column];
        op->headers[column] = (zf_column_header){.look_ahead = zf_new_look_ahead(op, column),
                                                 .correction2 = op->task.adam.correction2};
    }
    return on;
}

VEC_INLINE adam_column state_at(const zf_host_adam_op *op, int64_t at, int64_t n) {
    return (adam_column){(float *)op->state.master + at, (float *)op->state.first_moments + at,
                         (float *)op->state.second_moments + at, n};
}

/* Makes the first lanes of the master the true weights. */
VEC_INLINE void put_back(adam_column state, zf_column_header header, float epsilon) {
    int64_t n = state.length;
    vec root = vec_sqrt(vec_load(state.second_moments, ZF_FP32, 0, n) * header.correction2);
    vec u = vec_load(state.first_moments, ZF_FP32, 0, n) / (root + epsilon);
    vec_store(state.master, ZF_FP32, 0, n,
              vec_fma(vec_splat(header.look_ahead), u, vec_load(state.master, ZF_FP32, 0, n)));
}

/* Updates the lanes at `i`, of which only the first `n` may lie in the column. */
VEC_INLINE void update_lanes(const zf_host_adam_op *op, track *on, int64_t i, int64_t n) {
    int64_t at = on->at + i;
    int64_t ahead_bytes = 4 * (AHEAD_ELEMENTS + (i + AHEAD_ELEMENTS < op->length ? 0 : on->gap));
    adam_column state = state_at(op, at, n);
    fetch_ahead(state.master, ahead_bytes);
    fetch_ahead(state.first_moments, ahead_bytes);
    fetch_ahead(state.second_moments, ahead_bytes);
    add_squares(op, on, i, n);
    vec g = window_gradient(op, on->first + i, 0, n);
    vec q = vec_fma(vec_splat(on->estimate.ratio), g * g, vec_splat(on->estimate.spread));
    zf_adam_constants adam = op->task.adam;
    adam.step = on->step;
    if (on->old.look_ahead != 0)
        put_back(state, on->old, adam.epsilon);
    vec w = adam_update(&adam, state, 0, g, q);
    if (op->weights)
        vec_store(zf_element(op->weights, op->type, on->first + i), op->type, 0, n, w);
}

/* Takes `tracks` runs of `each` cold columns from `begin`. */
VEC_INLINE void update_tracks(const zf_host_adam_op *op, int64_t begin, int64_t each, int tracks) {
    track on[UPDATING_TRACKS];
    int64_t n = op->length, whole = n / LANES * LANES;
    for (int t = 0; t < tracks && each > 0; t++)
        on[t] = start_track(op, begin + t * each);
    for (int64_t done = 0; done < each; done++) {
        for (int t = 0; t < tracks; t++)
            on[t] = enter_column(op, begin + t * each + done, done == each - 1, on[t].next_squares);
        for (int64_t i = 0; i < whole; i += LANES) {
#pragma GCC unroll 4
            for (int t = 0; t < tracks; t++)
                update_lanes(op, &on[t], i, LANES);
        }
        for (int t = 0; t < tracks && whole < n; t++)
            update_lanes(op, &on[t], whole, n - whole);
    }
}

VEC_INLINE void run_as(zf_host_adam_op op, zf_dtype type, int64_t begin, int64_t end) {
    op.type = type;
    if (!op.task.ends_window) {
        accumulate_columns(&op, begin, end);
        return;
    }
    int64_t each = (end - begin) / UPDATING_TRACKS, rest = begin + UPDATING_TRACKS * each;
    update_tracks(&op, begin, each, UPDATING_TRACKS);
    update_tracks(&op, rest, end - rest, 1);
}

/* Each type gets loops of its own, with its conversions inlined. */
static void run(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)scratch;
    const zf_host_adam_op *op = arguments;
    if (op->type == ZF_BF16)
        run_as(*op, ZF_BF16, begin, end);
    else if (op->type == ZF_FP16)
        run_as(*op, ZF_FP16, begin, end);
    else
        run_as(*op, ZF_FP32, begin, end);
}

static void round_master(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)scratch;
    const zf_host_adam_op op = *(const zf_host_adam_op *)arguments;
    int64_t n = op.length;
    for (int64_t position = begin; position < end; position++) {
        int64_t column = op.column_of[position], at = (column - op.first_column) * n;
        if (op.task.drops_look_ahead && op.headers && op.headers[column].look_ahead != 0) {
            for (int64_t i = 0; i < n; i += LANES)
                put_back(state_at(&op, at + i, n - i), op.headers[column], op.task.adam.epsilon);
            op.headers[column].look_ahead = 0;
        }
        for (int64_t i = 0; op.weights && i < n; i += LANES)
            vec_store(zf_element(op.weights, op.type, position * n), op.type, i, n,
                      vec_load((float *)op.state.master + at, ZF_FP32, i, n));
    }
}

zf_work ZF_SIMD(zf_host_adam)(const zf_host_adam_op *op) {
    if (op->is_compact)
        return ZF_SIMD(zf_compact_adam)(op);
    return (zf_work){op->task.only_rounds ? round_master : run, op->columns,
                     UPDATING_TRACKS * 2 * zf_grain(op->length)};
}

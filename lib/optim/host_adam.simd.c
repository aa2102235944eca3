/* Accumulating and updating are both bound by memory, so they follow the advice of streaming.h. A
 * grain of columns is cut into tracks, which are gone through side by side. */
#include "optim/host_adam.h"

#include "base/integers.h"
#include "device/cpu/adam.h"
#include "device/cpu/streaming.h"

enum { UPDATING_TRACKS = 2, AHEAD_ELEMENTS = 256 };
enum { ACCUMULATING_AHEAD_ELEMENTS = 1024 }; /* in all tracks together */

/* Keeps a window whose gradients cancel from overshooting. */
static const float largest_ratio = 16;

/* The lanes at `i` of the `n` elements from element `first` of the cold columns. */
VEC_INLINE vec window_gradient(const zf_host_adam_op *op, int64_t first, int64_t i, int64_t n) {
    vec sum = {0};
    if (op->task.has_accumulated)
        sum = vec_load((float *)op->accumulator + first, ZF_FP32, i, n);
    if (!op->task.has_staged)
        return sum;
    vec staged = vec_load(zf_element(op->staging, op->type, first), op->type, i, n);
    return adam_fuse(vec_splat(op->task.clip), staged, sum);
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

/* An element's sum of squared gradients is not kept. It is taken as ratio G^2 + spread, for its
 * summed gradient G, so that the column's total is the squared norm that the device measured. */
typedef struct {
    float ratio, spread;
} square_estimate;

/* `squares` holds the column's G^2, added up by lane. */
VEC_INLINE square_estimate estimate_squares(const zf_host_adam_op *op, int64_t position,
                                            vec squares) {
    if (op->task.steps == 1)
        return (square_estimate){1, 0};
    float sum = vec_sum(squares), total = op->squared_norms[op->column_of[position]];
    if (total < largest_ratio * sum)
        return (square_estimate){total / sum, 0};
    return (square_estimate){largest_ratio, (total - largest_ratio * sum) / (float)op->length};
}

/* While a column is updated, the next one's squares are added up. That brings its gradient into the
 * cache, and leaves no stretch in which the other streams stand still. */
typedef struct {
    int64_t first, next_first; /* where the two columns start in the gradient */
    int64_t at, gap;           /* where the column's state starts, and from its end to the next's */
    square_estimate estimate;
    vec next_squares;
} track;

VEC_INLINE void add_squares(const zf_host_adam_op *op, track *on, int64_t i, int64_t n) {
    fetch_gradient(op, on->next_first + i + AHEAD_ELEMENTS);
    if (op->task.steps > 1) {
        vec g = window_gradient(op, on->next_first + i, 0, n);
        on->next_squares = adam_fuse(g, g, on->next_squares);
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
    int64_t at = (op->column_of[position] - op->first_column) * n;
    return (track){.first = position * n,
                   .next_first = op->task.steps > 1 ? next * n : position * n,
                   .at = at,
                   .gap = (op->column_of[next] - op->column_of[position] - 1) * n,
                   .estimate = estimate_squares(op, position, squares)};
}

/* Updates the lanes at `i`, of which only the first `n` may lie in the column. */
VEC_INLINE void update_lanes(const zf_host_adam_op *op, track *on, int64_t i, int64_t n) {
    int64_t at = on->at + i;
    int64_t ahead_bytes = 4 * (AHEAD_ELEMENTS + (i + AHEAD_ELEMENTS < op->length ? 0 : on->gap));
    adam_column state = {(float *)op->state.master + at, (float *)op->state.first_moments + at,
                         (float *)op->state.second_moments + at, n};
    fetch_ahead(state.master, ahead_bytes);
    fetch_ahead(state.first_moments, ahead_bytes);
    fetch_ahead(state.second_moments, ahead_bytes);
    add_squares(op, on, i, n);
    vec g = window_gradient(op, on->first + i, 0, n);
    vec q = adam_fuse(vec_splat(on->estimate.ratio), g * g, vec_splat(on->estimate.spread));
    vec_store(zf_element(op->weights, op->type, on->first + i), op->type, 0, n,
              adam_update(&op->task.adam, state, 0, g, q));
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
    for (int64_t position = begin; position < end; position++)
        for (int64_t i = 0; i < n; i += LANES)
            vec_store(
                zf_element(op.weights, op.type, position * n), op.type, i, n,
                vec_load((float *)op.state.master + (op.column_of[position] - op.first_column) * n,
                         ZF_FP32, i, n));
}

zf_work ZF_SIMD(zf_host_adam)(const zf_host_adam_op *op) {
    return (zf_work){op->task.only_rounds ? round_master : run, op->columns,
                     UPDATING_TRACKS * 2 * zf_grain(op->length)};
}

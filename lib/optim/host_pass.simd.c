/* Both passes are bound by memory, so they follow the advice of streaming.h. A grain of columns is
 * cut into tracks, which are gone through side by side. */
#include "optim/host_pass.h"

#include "base/integers.h"
#include "device/cpu/adam.h"
#include "device/cpu/streaming.h"

enum { UPDATING_TRACKS = 2, AHEAD_NUMBERS = 256 };
enum { ACCUMULATING_AHEAD_NUMBERS = 1024 }; /* in all tracks together */

/* Keeps a window whose gradients cancel from overshooting. */
static const float largest_ratio = 16;

/* The lanes at `i` of the `n` numbers from number `first` of the cold slots. */
VEC_INLINE vec window_gradient(const zf_host_pass *pass, int64_t first, int64_t i, int64_t n) {
    vec sum = {0};
    if (pass->duty.has_accumulated)
        sum = vec_load(pass->accumulator + first, ZF_FP32, i, n);
    if (!pass->duty.has_landed)
        return sum;
    vec landed = vec_load(zf_element(pass->landing, pass->type, first), pass->type, i, n);
    return adam_fuse(vec_splat(pass->duty.clip), landed, sum);
}

VEC_INLINE void fetch_gradient(const zf_host_pass *pass, int64_t number) {
    if (pass->duty.has_accumulated)
        fetch_ahead(pass->accumulator, number * 4);
    fetch_ahead(pass->landing, number * zf_dtype_bytes(pass->type));
}

VEC_INLINE void accumulate_line(const zf_host_pass *pass, int64_t first, int64_t ahead) {
    fetch_gradient(pass, first + ahead);
#pragma GCC unroll 4
    for (int64_t i = 0; i < LINE_FLOATS; i += LANES)
        vec_put(pass->accumulator + first + i, window_gradient(pass, first + i, 0, LANES),
                !pass->duty.has_accumulated);
}

VEC_INLINE void accumulate_edge(const zf_host_pass *pass, int64_t first, int64_t n) {
    for (int64_t i = 0; i < n; i += LANES)
        vec_store(pass->accumulator + first, ZF_FP32, i, n, window_gradient(pass, first, i, n));
}

/* Columns play no part here, so the slots are one long row. */
VEC_INLINE void accumulate_slots(const zf_host_pass *pass, int64_t begin, int64_t end) {
    int64_t first = begin * pass->length, last = end * pass->length;
    int64_t start = zf_min(first + floats_before_line(pass->accumulator + first), last);
    int64_t tracks = is_amd() ? 1 : 4, ahead = ACCUMULATING_AHEAD_NUMBERS / tracks;
    int64_t each = (last - start) / tracks / LINE_FLOATS * LINE_FLOATS;
    int64_t stop = start + tracks * each;
    accumulate_edge(pass, first, start - first);
    for (int64_t i = start; i < start + each; i += LINE_FLOATS)
        for (int64_t at = i; at < stop; at += each)
            accumulate_line(pass, at, ahead);
    accumulate_edge(pass, stop, last - stop);
    finish_puts();
}

/* An element's sum of squared gradients is not kept. It is taken as ratio G^2 + spread, for its
 * summed gradient G, so that the column's total is the energy that the device measured. */
typedef struct {
    float ratio, spread;
} square_estimate;

/* `squares` holds the column's G^2, added up by lane. */
VEC_INLINE square_estimate estimate_squares(const zf_host_pass *pass, int64_t slot, vec squares) {
    if (pass->duty.steps == 1)
        return (square_estimate){1, 0};
    float sum = vec_sum(squares), energy = pass->energy[pass->column_of[slot]];
    if (energy < largest_ratio * sum)
        return (square_estimate){energy / sum, 0};
    return (square_estimate){largest_ratio, (energy - largest_ratio * sum) / (float)pass->length};
}

/* While a column is updated, the next one's squares are added up. That brings its gradient into the
 * cache, and leaves no stretch in which the other streams stand still. */
typedef struct {
    int64_t first, next_first; /* of the numbers in the two slots */
    int64_t at, gap;           /* where the column's state starts, and from its end to the next's */
    square_estimate estimate;
    vec next_squares;
} track;

VEC_INLINE void add_squares(const zf_host_pass *pass, track *on, int64_t i, int64_t n) {
    fetch_gradient(pass, on->next_first + i + AHEAD_NUMBERS);
    if (pass->duty.steps > 1) {
        vec g = window_gradient(pass, on->next_first + i, 0, n);
        on->next_squares = adam_fuse(g, g, on->next_squares);
    }
}

VEC_INLINE track start_track(const zf_host_pass *pass, int64_t slot) {
    track on = {.next_first = slot * pass->length};
    for (int64_t i = 0; i < pass->length; i += LANES)
        add_squares(pass, &on, i, pass->length - i);
    return on;
}

/* A track's last column is its own next, since the one after is another track's to overwrite. */
VEC_INLINE track enter_column(const zf_host_pass *pass, int64_t slot, bool is_last, vec squares) {
    int64_t n = pass->length, next = is_last ? slot : slot + 1, at = pass->column_of[slot] * n;
    return (track){.first = slot * n,
                   .next_first = pass->duty.steps > 1 ? next * n : slot * n,
                   .at = at,
                   .gap = pass->column_of[next] * n - (at + n),
                   .estimate = estimate_squares(pass, slot, squares)};
}

/* Updates the lanes at `i`, of which only the first `n` may lie in the column. */
VEC_INLINE void update_lanes(const zf_host_pass *pass, track *on, int64_t i, int64_t n) {
    int64_t at = on->at + i;
    int64_t ahead_bytes = 4 * (AHEAD_NUMBERS + (i + AHEAD_NUMBERS < pass->length ? 0 : on->gap));
    adam_column state = {pass->master + at, pass->first_moments + at, pass->second_moments + at, n};
    fetch_ahead(state.master, ahead_bytes);
    fetch_ahead(state.first_moments, ahead_bytes);
    fetch_ahead(state.second_moments, ahead_bytes);
    add_squares(pass, on, i, n);
    vec g = window_gradient(pass, on->first + i, 0, n);
    vec q = adam_fuse(vec_splat(on->estimate.ratio), g * g, vec_splat(on->estimate.spread));
    vec_store(zf_element(pass->landing, pass->type, on->first + i), pass->type, 0, n,
              adam_update(&pass->duty.adam, state, 0, g, q));
}

/* Takes `tracks` runs of `each` slots from `begin`. */
VEC_INLINE void update_tracks(const zf_host_pass *pass, int64_t begin, int64_t each, int tracks) {
    track on[UPDATING_TRACKS];
    int64_t n = pass->length, whole = n / LANES * LANES;
    for (int t = 0; t < tracks && each > 0; t++)
        on[t] = start_track(pass, begin + t * each);
    for (int64_t done = 0; done < each; done++) {
        for (int t = 0; t < tracks; t++)
            on[t] =
                enter_column(pass, begin + t * each + done, done == each - 1, on[t].next_squares);
        for (int64_t i = 0; i < whole; i += LANES) {
#pragma GCC unroll 4
            for (int t = 0; t < tracks; t++)
                update_lanes(pass, &on[t], i, LANES);
        }
        for (int t = 0; t < tracks && whole < n; t++)
            update_lanes(pass, &on[t], whole, n - whole);
    }
}

VEC_INLINE void run_as(zf_host_pass pass, zf_dtype type, int64_t begin, int64_t end) {
    pass.type = type;
    if (!pass.duty.ends_window) {
        accumulate_slots(&pass, begin, end);
        return;
    }
    int64_t each = (end - begin) / UPDATING_TRACKS, rest = begin + UPDATING_TRACKS * each;
    update_tracks(&pass, begin, each, UPDATING_TRACKS);
    update_tracks(&pass, rest, end - rest, 1);
}

/* Each type gets loops of its own, with its conversions inlined. */
static void run(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)scratch;
    const zf_host_pass *pass = arguments;
    if (pass->type == ZF_BF16)
        run_as(*pass, ZF_BF16, begin, end);
    else if (pass->type == ZF_FP16)
        run_as(*pass, ZF_FP16, begin, end);
    else
        run_as(*pass, ZF_FP32, begin, end);
}

static void round_master(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)scratch;
    const zf_host_pass pass = *(const zf_host_pass *)arguments;
    int64_t n = pass.length;
    for (int64_t slot = begin; slot < end; slot++)
        for (int64_t i = 0; i < n; i += LANES)
            vec_store(zf_element(pass.landing, pass.type, slot * n), pass.type, i, n,
                      vec_load(pass.master + pass.column_of[slot] * n, ZF_FP32, i, n));
}

zf_work ZF_SIMD(zf_host_work)(const zf_host_pass *pass) {
    return (zf_work){pass->duty.only_rounds ? round_master : run, pass->columns,
                     UPDATING_TRACKS * 2 * zf_grain(pass->length)};
}

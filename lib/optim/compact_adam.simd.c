/* The host's Adam kernel on compact state.
 *
 * A column's new scales must be known before its first byte is written. So a column is first
 * surveyed, which gives bounds on its new moments, and then updated while it is still in the cache.
 * The update has the arithmetic to do, and meanwhile fetches the next column.
 *
 * The loops work on the numbers that the bytes hold. All scales are folded into a few factors, once
 * for each column and in double precision, so that nothing in a loop can overflow or underflow. */
#include "device/cpu/compact.h"
#include "device/cpu/streaming.h"
#include "optim/host_adam.h"

/* A column's gradient in the window is `scale` times a mean of two rows of bytes, which stays
 * within the format's range. A row that is absent or all zeros has the share 0, and any other's
 * bytes. */
typedef struct {
    const uint8_t *accumulated, *staged;
    float accumulated_share, staged_share;
    double scale;
} gradient_column;

VEC_INLINE gradient_column gradient_at(const zf_host_adam_op *op, int64_t position,
                                       const uint8_t *any_bytes) {
    double earlier = op->task.has_accumulated ? op->accumulated_scales[position] : 0;
    double latest = op->task.has_staged ? (double)op->task.clip * op->staged_scales[position] : 0;
    double scale = earlier + latest, inverse = scale > 0 ? 1 / scale : 0;
    int64_t first = position * op->length;
    return (gradient_column){earlier > 0 ? (const uint8_t *)op->accumulator + first : any_bytes,
                             latest > 0 ? (const uint8_t *)op->staging + first : any_bytes,
                             (float)(earlier * inverse), (float)(latest * inverse), scale};
}

VEC_INLINE block load_gradient(const gradient_column *from, int64_t i, int64_t count) {
    block g = load_e4m3(from->accumulated + i, count), staged = load_e4m3(from->staged + i, count);
    EACH_PART(p)
    g.part[p] =
        vec_fma(vec_splat(from->staged_share), staged.part[p], from->accumulated_share * g.part[p]);
    return g;
}

/* Within a window */

VEC_INLINE void accumulate_block(const gradient_column *from, uint8_t *to, block_dither *dither,
                                 int64_t i, int64_t count) {
    fetch_ahead(from->accumulated + i, AHEAD_BYTES);
    fetch_ahead(from->staged + i, AHEAD_BYTES);
    store_e4m3(to + i, count, load_gradient(from, i, count), dither);
}

/* Only a sum of two is rounded. A gradient by itself keeps its bytes, and its scale takes the clip
 * factor. */
static void accumulate(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)scratch;
    const zf_host_adam_op op = *(const zf_host_adam_op *)arguments;
    for (int64_t position = begin; position < end; position++) {
        uint8_t *to = (uint8_t *)op.accumulator + position * op.length;
        gradient_column from = gradient_at(&op, position, to);
        op.accumulated_scales[position] = (float)from.scale;
        if (from.accumulated_share > 0 && from.staged_share > 0) {
            block_dither dither =
                start_block_dither(zf_dither_of(op.task.dither_key, ZF_DITHER_ACCUMULATOR,
                                                op.first_place + op.column_of[position]));
            FOR_BLOCKS(op.length, accumulate_block, &from, to, &dither);
        } else if (from.staged_share > 0 && from.staged != to) {
            memcpy(to, from.staged, (size_t)op.length);
        } else if (from.scale == 0 && !op.task.has_accumulated) {
            memset(to, 0, (size_t)op.length); /* a checkpoint then holds no stale bytes */
        }
    }
}

/* At a window's end */

typedef struct {
    const uint16_t *weights;
    uint16_t *new_weights;
    int8_t *remainders;
    uint8_t *first, *second;
} state_column;

VEC_INLINE state_column state_at(const zf_host_adam_op *op, int64_t position) {
    int64_t at = (op->column_of[position] - op->first_column) * op->length;
    void *new_master = op->new_master ? op->new_master : op->state.master;
    return (state_column){(const uint16_t *)op->state.master + at, (uint16_t *)new_master + at,
                          op->state.remainders + at, (uint8_t *)op->state.first_moments + at,
                          (uint8_t *)op->state.second_moments + at};
}

/* factor m / (sqrt(v) + offset), for the numbers m and v in the bytes. */
typedef struct {
    float factor, offset;
} direction;

/* `distance` times m / (sqrt(v correction2) + epsilon), for the moments that the bytes mean. */
VEC_INLINE direction direction_of(zf_column_header header, double distance, double epsilon) {
    if (distance == 0 || header.first_scale == 0)
        return (direction){0, 1};
    double inverse = 1 / sqrt((double)header.second_scale * header.correction2);
    return (direction){(float)(distance * header.first_scale * inverse),
                       (float)(epsilon * inverse)};
}

VEC_INLINE vec move_along(direction way, vec w, vec m, vec_bits second_codes) {
    return vec_fma(vec_splat(way.factor), m / (e5m3_root(second_codes) + way.offset), w);
}

typedef struct {
    vec sums[2], largest;
} squares;

VEC_INLINE void add_squares(const gradient_column *from, squares *so_far, int64_t i,
                            int64_t count) {
    block g = load_gradient(from, i, count);
    EACH_PART(p) {
        so_far->sums[p] = vec_fma(g.part[p], g.part[p], so_far->sums[p]);
        so_far->largest = larger_size(so_far->largest, vec_size(g.part[p]));
    }
}

/* All that the update of one column needs. With g, m and v as the bytes have them:
 *
 *     w = keep (w + back(m, v))     the true weights, decayed
 *     m = keep1 m + gain1 g
 *     v = keep2 v + gain2 g^2 + spread
 *     w = w + forth(m, v)           the window's step and the new look-ahead
 *
 * The last line takes the moments as they are rounded, so that `back` can undo its look-ahead. */
typedef struct {
    gradient_column gradient;
    state_column state, next_state;
    int64_t length;
    float keep, keep1, gain1, keep2, gain2, spread;
    direction back, forth;
    block_dither first_dither;
    vec_dither second_dither, master_dither;
} column_update;

VEC_INLINE double over(double x, float scale) {
    return scale == 0 ? 0 : x / scale;
}

/* Fills in the factors, and gives the column its new header. */
VEC_INLINE void survey(const zf_host_adam_op *op, int64_t column, column_update *it) {
    const zf_adam_constants *adam = &op->task.adam;
    zf_column_header old = op->headers[column];
    double scale = it->gradient.scale, largest = ZF_LARGEST_BYTE * scale, sum = 0;
    if (op->task.steps > 1 && scale > 0) {
        squares found = {0};
        FOR_BLOCKS(op->length, add_squares, &it->gradient, &found);
        sum = vec_sum(found.sums[0] + found.sums[1]) * scale * scale;
        largest = fmax(largest_size(found.largest), 0x1p-30) * scale; /* keeps the gains finite */
    }
    zf_square_estimate estimate = zf_estimate_squares(op, column, sum);
    double kept1 = (double)adam->beta1 * old.first_scale;
    double kept2 = (double)adam->beta2 * old.second_scale;
    double bound1 = kept1 * zf_from_e4m3(largest_code(it->state.first, op->length, 0x7f)) +
                    adam->gain1 * largest;
    double bound2 = kept2 * zf_from_e5m3(largest_code(it->state.second, op->length, 0xff)) +
                    adam->gain2 * (estimate.ratio * largest * largest + estimate.spread);

    /* A first moment is never left without a second, even if its squares underflow. */
    zf_column_header fresh = {zf_scale_for((float)bound1), zf_scale_for((float)bound2),
                              zf_new_look_ahead(op, column), adam->correction2};
    if (fresh.first_scale != 0 && fresh.second_scale == 0)
        fresh.second_scale = zf_scale_for(0x1p-126F);
    op->headers[column] = fresh;

    it->keep = adam->keep;
    it->keep1 = (float)over(kept1, fresh.first_scale);
    it->gain1 = (float)over(adam->gain1 * scale, fresh.first_scale);
    it->keep2 = (float)over(kept2, fresh.second_scale);
    it->gain2 = (float)over(adam->gain2 * scale * scale * estimate.ratio, fresh.second_scale);
    it->spread = (float)over((double)adam->gain2 * estimate.spread, fresh.second_scale);
    it->back = direction_of(old, old.look_ahead, adam->epsilon);
    it->forth = direction_of(fresh, -(double)adam->step - fresh.look_ahead, adam->epsilon);
}

/* A column's gradient ends where the next one's starts. */
VEC_INLINE void fetch_next_column(const column_update *it, int64_t i) {
    fetch_ahead(it->gradient.accumulated + i, it->length);
    fetch_ahead(it->gradient.staged + i, it->length);
    fetch_ahead(it->next_state.weights + i, 0);
    fetch_ahead(it->next_state.remainders + i, 0);
    fetch_ahead(it->next_state.first + i, 0);
    fetch_ahead(it->next_state.second + i, 0);
}

VEC_INLINE void update_block(zf_dtype type, column_update *it, int64_t i, int64_t count) {
    const state_column *state = &it->state;
    fetch_next_column(it, i);
    block g = load_gradient(&it->gradient, i, count), m = load_e4m3(state->first + i, count);
    block w = load_master(type, state->weights + i, state->remainders + i, count);
    vec_bits codes[2];
    EACH_PART(p) {
        vec_bits old = widen_bytes(state->second + i, count, p, false);
        w.part[p] = it->keep * move_along(it->back, w.part[p], m.part[p], old);
        m.part[p] = vec_fma(vec_splat(it->keep1), m.part[p], it->gain1 * g.part[p]);
        vec added = vec_fma(it->gain2 * g.part[p], g.part[p], vec_splat(it->spread));
        codes[p] =
            to_e5m3(vec_fma(vec_splat(it->keep2), from_e5m3(old), added), &it->second_dither);
    }
    store_bytes(state->second + i, count, upper_words(codes[0], codes[1]));
    m = store_e4m3(state->first + i, count, m, &it->first_dither);
    EACH_PART(p)
    w.part[p] = move_along(it->forth, w.part[p], m.part[p], codes[p] >> 16);
    store_master(type, state->new_weights + i, state->remainders + i, count, w, &it->master_dither);
}

VEC_INLINE zf_dither dither_for(const zf_host_adam_op *op, zf_dither_use use, int64_t column) {
    return zf_dither_of(op->task.dither_key, use, op->first_place + column);
}

/* These two return whether they wrote the column's new weights. */

VEC_INLINE bool update_column(zf_dtype type, const zf_host_adam_op *op, int64_t position,
                              int64_t next) {
    int64_t column = op->column_of[position];
    const zf_column_header *header = &op->headers[column];
    column_update it;
    it.length = op->length;
    it.state = state_at(op, position);
    it.next_state = state_at(op, next);
    it.gradient = gradient_at(op, position, it.state.first);
    if (it.gradient.scale == 0 && header->first_scale == 0 && header->second_scale == 0 &&
        op->task.adam.keep == 1)
        return false; /* as for a token that has not yet been seen */
    survey(op, column, &it);
    it.first_dither = start_block_dither(dither_for(op, ZF_DITHER_FIRST_MOMENTS, column));
    it.second_dither = start_vec_dither(dither_for(op, ZF_DITHER_SECOND_MOMENTS, column));
    it.master_dither = start_vec_dither(dither_for(op, ZF_DITHER_MASTER, column));
    FOR_BLOCKS(op->length, update_block, type, &it);
    return true;
}

VEC_INLINE void restore_block(zf_dtype type, const state_column *state, direction back,
                              vec_dither *dither, int64_t i, int64_t count) {
    block w = load_master(type, state->weights + i, state->remainders + i, count);
    block m = load_e4m3(state->first + i, count);
    EACH_PART(p)
    w.part[p] =
        move_along(back, w.part[p], m.part[p], widen_bytes(state->second + i, count, p, false));
    store_master(type, state->new_weights + i, state->remainders + i, count, w, dither);
}

static bool drop_look_ahead(const zf_host_adam_op *op, int64_t position) {
    int64_t column = op->column_of[position];
    zf_column_header *header = &op->headers[column];
    if (header->look_ahead == 0)
        return false;
    state_column state = state_at(op, position);
    direction back = direction_of(*header, header->look_ahead, op->task.adam.epsilon);
    vec_dither dither = start_vec_dither(dither_for(op, ZF_DITHER_MASTER, column));
    FOR_BLOCKS(op->length, restore_block, op->type, &state, back, &dither);
    header->look_ahead = 0;
    return true;
}

static void end_window(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)scratch;
    const zf_host_adam_op op = *(const zf_host_adam_op *)arguments;
    size_t bytes = (size_t)op.length * sizeof(uint16_t);
    for (int64_t position = begin; position < end; position++) {
        int64_t at = (op.column_of[position] - op.first_column) * op.length;
        int64_t next = position + (position + 1 < end);
        bool wrote;
        if (op.task.only_rounds)
            wrote = op.task.drops_look_ahead && drop_look_ahead(&op, position);
        else if (op.type == ZF_BF16)
            wrote = update_column(ZF_BF16, &op, position, next);
        else
            wrote = update_column(ZF_FP16, &op, position, next);
        uint16_t *old = (uint16_t *)op.state.master + at;
        uint16_t *now = op.new_master ? (uint16_t *)op.new_master + at : old;
        if (!wrote && now != old)
            memcpy(now, old, bytes);
        if (op.weights)
            memcpy((uint16_t *)op.weights + position * op.length, now, bytes);
    }
}

/* A grain's first column is not fetched ahead, so a grain has several. */
zf_work ZF_SIMD(zf_compact_adam)(const zf_host_adam_op *op) {
    return (zf_work){op->task.ends_window ? end_window : accumulate, op->columns,
                     8 * zf_grain(op->length)};
}

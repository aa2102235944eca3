/* A gradient on its way to the host: measured, sorted into hot and cold, and put into bytes. */
#include "device/cpu/compact.h"
#include "device/cpu/kernels.h"
#include "device/cpu/streaming.h"

typedef struct {
    float squared_norm, largest;
} measures;

/* `to` may be NULL. */
VEC_INLINE measures measure_column(zf_dtype type, void *to, const float *from, const float *next,
                                   int64_t n, bool is_large) {
    bool skips_cache =
        is_large && type == ZF_FP32 && n % LINE_FLOATS == 0 && floats_before_line(to) == 0;
    vec squares = {0}, largest = {0};
    for (int64_t i = 0; i < n; i += LANES) {
        fetch_ahead(next + i, 0);
        vec g = vec_round(vec_load(from, ZF_FP32, i, n), type);
        squares += g * g;
        largest = larger_size(largest, vec_size(g));
        if (to && skips_cache) {
            vec_put((float *)to + i, g, true);
        } else if (to) {
            fetch_ahead(zf_element(to, type, i), AHEAD_BYTES);
            vec_store(to, type, i, n, g);
        }
    }
    return (measures){vec_sum(squares), largest_size(largest)};
}

VEC_INLINE void encode_block(zf_dtype type, uint8_t *to, const float *from, float inverse,
                             block_dither *dither, int64_t i, int64_t count) {
    block x = {0};
    memcpy(&x, from + i, (size_t)count * sizeof *from);
    EACH_PART(p)
    x.part[p] = vec_round(x.part[p], type) * inverse;
    fetch_ahead(to + i, AHEAD_BYTES);
    store_e4m3(to + i, count, x, dither);
}

/* Returns the scale. The column has just been measured, so it is in the cache. */
VEC_INLINE float encode_column(zf_dtype type, uint8_t *to, const float *from, int64_t n,
                               float largest, zf_dither random) {
    float scale = zf_scale_for(largest);
    block_dither dither = start_block_dither(random);
    if (scale > 0)
        FOR_BLOCKS(n, encode_block, type, to, from, 1 / scale, &dither);
    else
        memset(to, 0, (size_t)n);
    return scale;
}

static void split_columns(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)scratch;
    const zf_split_columns_op op = *(const zf_split_columns_op *)arguments;
    int64_t n = op.length, stride = ZF_OR(op.gradient_stride, n);
    bool is_large = op.columns * n * zf_dtype_bytes(op.type) >= LARGE_BYTES;
    for (int64_t position = begin; position < end; position++) {
        int64_t column = op.order[position], next = op.order[position + (position + 1 < end)];
        const float *from = op.gradient + column * stride;
        bool is_hot = position < op.hot_columns, encodes = !is_hot && op.cold && op.cold_scales;
        void *side = is_hot ? op.hot : op.cold;
        int64_t slot = is_hot ? position : position - op.hot_columns;
        void *to = side && !encodes ? zf_element(side, op.type, slot * n) : NULL;
        measures found =
            FOR_TYPE(op.type, measure_column, to, from, op.gradient + next * stride, n, is_large);
        op.norms[column] = found.squared_norm;
        if (encodes)
            op.cold_scales[slot] =
                FOR_TYPE(op.type, encode_column, (uint8_t *)side + slot * n, from, n, found.largest,
                         zf_dither_of(op.dither_key, ZF_DITHER_GRADIENT, op.first_place + column));
    }
    finish_puts();
}

ZF_CPU_KERNEL(split_columns) {
    return (zf_work){split_columns, op->columns, 4 * zf_grain(op->length)};
}

static void encode_columns(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)scratch;
    const zf_encode_columns_op op = *(const zf_encode_columns_op *)arguments;
    int64_t n = op.length, stride = ZF_OR(op.stride, n);
    for (int64_t column = begin; column < end; column++) {
        const float *from = op.values + column * stride;
        const float *next = column + 1 < end ? from + stride : from;
        op.scales[column] =
            encode_column(ZF_FP32, op.bytes + column * n, from, n,
                          measure_column(ZF_FP32, NULL, from, next, n, false).largest,
                          zf_dither_of(op.dither_key, ZF_DITHER_GRADIENT, op.first_place + column));
    }
}

ZF_CPU_KERNEL(encode_columns) {
    return (zf_work){encode_columns, op->columns, 4 * zf_grain(op->length)};
}

VEC_INLINE void decode_block(float *to, const uint8_t *from, float scale, int64_t i,
                             int64_t count) {
    block x = load_e4m3(from + i, count);
    EACH_PART(p)
    x.part[p] *= scale;
    memcpy(to + i, &x, (size_t)count * sizeof *to);
}

static void decode_columns(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)scratch;
    const zf_decode_columns_op op = *(const zf_decode_columns_op *)arguments;
    int64_t n = op.length, stride = ZF_OR(op.stride, n);
    for (int64_t column = begin; column < end; column++)
        FOR_BLOCKS(n, decode_block, op.values + column * stride, op.bytes + column * n,
                   op.scales[column]);
}

ZF_CPU_KERNEL(decode_columns) {
    return (zf_work){decode_columns, op->columns, 4 * zf_grain(op->length)};
}

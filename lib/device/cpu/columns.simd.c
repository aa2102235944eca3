/* The device's side of offload: clearing and rounding columns. */
#include "device/cpu/kernels.h"
#include "device/cpu/streaming.h"

static void zero_bytes(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)scratch;
    const zf_zero_op *op = arguments;
    memset((char *)op->to + begin, 0, (size_t)(end - begin));
}

ZF_CPU_KERNEL(zero) {
    return (zf_work){zero_bytes, op->bytes, 2 << 20};
}

/* Returns the squared norm. `to` may be NULL. */
VEC_INLINE float measure_column(zf_dtype type, void *to, const float *from, const float *next,
                                int64_t n, bool is_large) {
    bool skips_cache =
        is_large && type == ZF_FP32 && n % LINE_FLOATS == 0 && floats_before_line(to) == 0;
    vec squares = {0};
    for (int64_t i = 0; i < n; i += LANES) {
        fetch_ahead(next + i, 0);
        vec g = vec_round(vec_load(from, ZF_FP32, i, n), type);
        squares += g * g;
        if (to && skips_cache) {
            vec_put((float *)to + i, g, true);
        } else if (to) {
            fetch_ahead(zf_element(to, type, i), AHEAD_BYTES);
            vec_store(to, type, i, n, g);
        }
    }
    return vec_sum(squares);
}

static void split_columns(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)scratch;
    const zf_split_columns_op op = *(const zf_split_columns_op *)arguments;
    int64_t n = op.length, stride = ZF_OR(op.gradient_stride, n);
    bool is_large = op.columns * n * zf_dtype_bytes(op.type) >= LARGE_BYTES;
    for (int64_t position = begin; position < end; position++) {
        int64_t column = op.order[position], next = op.order[position + (position + 1 < end)];
        bool is_hot = position < op.hot_columns;
        void *side = is_hot ? op.hot : op.cold;
        int64_t slot = is_hot ? position : position - op.hot_columns;
        void *to = side ? zf_element(side, op.type, slot * n) : NULL;
        op.norms[column] = FOR_TYPE(op.type, measure_column, to, op.gradient + column * stride,
                                    op.gradient + next * stride, n, is_large);
    }
    finish_puts();
}

ZF_CPU_KERNEL(split_columns) {
    return (zf_work){split_columns, op->columns, 4 * zf_grain(op->length)};
}

static void round_columns(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)scratch;
    const zf_round_columns_op op = *(const zf_round_columns_op *)arguments;
    int64_t n = op.length, stride = ZF_OR(op.to_stride, n);
    for (int64_t column = begin; column < end; column++) {
        void *to =
            zf_element(op.to, op.type, (op.to_index ? op.to_index[column] : column) * stride);
        for (int64_t i = 0; i < n; i += LANES)
            vec_store(to, op.type, i, n, vec_load(op.from + column * n, ZF_FP32, i, n));
    }
}

ZF_CPU_KERNEL(round_columns) {
    return (zf_work){round_columns, op->columns, 2 * zf_grain(op->length)};
}

/* The device's side of offload: clearing, measuring, moving and updating columns. */
#include "device/cpu/adam.h"
#include "device/cpu/kernels.h"

static void zero_bytes(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)scratch;
    const zf_zero_op *op = arguments;
    memset((char *)op->to + begin, 0, (size_t)(end - begin));
}

ZF_CPU_KERNEL(zero) {
    return (zf_work){zero_bytes, op->bytes, 2 << 20};
}

static void split_columns(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)scratch;
    const zf_split_columns_op op = *(const zf_split_columns_op *)arguments;
    int64_t n = op.length;
    for (int64_t position = begin; position < end; position++) {
        const float *from = op.gradient + op.order[position] * n;
        bool is_hot = position < op.hot_columns;
        void *side = is_hot ? op.hot : op.cold;
        int64_t slot = is_hot ? position : position - op.hot_columns;
        vec squares = {0};
        for (int64_t i = 0; i < n; i += LANES) {
            vec g = vec_round(vec_load(from, ZF_FP32, i, n), op.type);
            squares += g * g;
            if (side)
                vec_store(zf_element(side, op.type, slot * n), op.type, i, n, g);
        }
        op.norms[op.order[position]] = vec_sum(squares);
    }
}

ZF_CPU_KERNEL(split_columns) {
    return (zf_work){split_columns, op->columns, zf_grain(op->length)};
}

static void move_columns(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)scratch;
    const zf_move_columns_op *op = arguments;
    for (int64_t i = begin; i < end; i++) {
        int64_t to = op->to_index ? op->to_index[i] : i;
        int64_t from = op->from_index ? op->from_index[i] : i;
        memcpy((char *)op->to + to * op->column_bytes,
               (const char *)op->from + from * op->column_bytes, (size_t)op->column_bytes);
    }
}

ZF_CPU_KERNEL(move_columns) {
    return (zf_work){move_columns, op->columns, 4 * zf_grain(op->column_bytes)};
}

static void round_columns(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)scratch;
    const zf_round_columns_op op = *(const zf_round_columns_op *)arguments;
    int64_t n = op.length;
    for (int64_t column = begin; column < end; column++) {
        void *to = zf_element(op.to, op.type, (op.to_index ? op.to_index[column] : column) * n);
        for (int64_t i = 0; i < n; i += LANES)
            vec_store(to, op.type, i, n, vec_load(op.from + column * n, ZF_FP32, i, n));
    }
}

ZF_CPU_KERNEL(round_columns) {
    return (zf_work){round_columns, op->columns, 2 * zf_grain(op->length)};
}

static void update_columns(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)scratch;
    const zf_adamw_op op = *(const zf_adamw_op *)arguments;
    int64_t n = op.length;
    for (int64_t slot = begin; slot < end; slot++) {
        int64_t at = slot * n;
        adam_column column = {op.master + at, op.first_moments + at, op.second_moments + at, n};
        const void *gradient = zf_element(op.gradient, op.type, at);
        void *weights = zf_element(op.weights, op.type, op.order[slot] * n);
        for (int64_t i = 0; i < n; i += LANES) {
            vec g = vec_load(gradient, op.type, i, n) * op.clip;
            vec_store(weights, op.type, i, n, adam_update(&op.adam, column, i, g, g * g));
        }
    }
}

ZF_CPU_KERNEL(adamw) {
    return (zf_work){update_columns, op->columns, zf_grain(op->length)};
}

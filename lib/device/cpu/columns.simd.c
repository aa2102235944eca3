/* The device's side of offload: clearing and rounding columns. */
#include "device/cpu/kernels.h"
#include "device/cpu/vector.h"

static void zero_bytes(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)scratch;
    const zf_zero_op *op = arguments;
    memset((char *)op->to + begin, 0, (size_t)(end - begin));
}

ZF_CPU_KERNEL(zero) {
    return (zf_work){zero_bytes, op->bytes, 2 << 20};
}

static void round_columns(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)scratch;
    const zf_round_columns_op op = *(const zf_round_columns_op *)arguments;
    int64_t n = op.length, stride = ZF_OR(op.to_stride, n);
    for (int64_t column = begin; column < end; column++) {
        void *to =
            zf_element(op.to, op.type, (op.to_index ? op.to_index[column] : column) * stride);
        const float *from = op.from + (op.from_index ? op.from_index[column] : column) * n;
        for (int64_t i = 0; i < n; i += LANES)
            vec_store(to, op.type, i, n, vec_load(from, ZF_FP32, i, n));
    }
}

ZF_CPU_KERNEL(round_columns) {
    return (zf_work){round_columns, op->columns, 2 * zf_grain(op->length)};
}

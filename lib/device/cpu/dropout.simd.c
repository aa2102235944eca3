/* See graph/dropout.h. */
#include "device/cpu/kernels.h"
#include "device/cpu/vector.h"

VEC_INLINE void drop_row(zf_dtype type, zf_dropout_op op, int64_t token) {
    int64_t n = op.width;
    const void *in = zf_element(op.in, type, token * n);
    void *out = zf_element(op.out, type, token * n);
    const void *addend = op.addend ? zf_element(op.addend, type, token * n) : NULL;
    zf_dither row = zf_token_dropout(&op, token);
    uint32_t threshold = zf_dropout_threshold(op.rate);
    float gain = ZF_OR(op.scale, 1) / (1 - op.rate);
    vec_bits numbers;
    for (int lane = 0; lane < LANES; lane++)
        numbers[lane] = zf_dither_at(row, lane);
    for (int64_t i = 0; i < n; i += LANES, numbers += LANES * row.stride) {
        vec_bits bits = numbers;
        ZF_SCRAMBLE(bits);
        vec x = vec_load(in, type, i, n) * vec_select(bits >= threshold, vec_splat(gain), (vec){0});
        vec_store(out, type, i, n, addend ? x + vec_load(addend, type, i, n) : x);
    }
}

static void drop_rows(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)scratch;
    const zf_dropout_op *op = arguments;
    for (int64_t token = begin; token < end; token++)
        FOR_TYPE(op->type, drop_row, *op, token);
}

ZF_CPU_KERNEL(dropout) {
    return (zf_work){drop_rows, op->tokens, zf_grain(op->width)};
}

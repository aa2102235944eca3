#include "runtime/quantize.h"

#include "base/integers.h"
#include "device/cpu/vector.h"

static const float levels[] = ZF_NF4_LEVELS;

/* Keeps a block of zeros from dividing by zero. */
static const float least_scale = 1e-38F;

VEC_INLINE vec inverse_of(vec scales) {
    return 1 / vec_max(scales, vec_splat(least_scale));
}

/* Stores the codes of the lanes at `i`, which is even. A tie goes to the lower level. */
VEC_INLINE void store_codes(uint8_t *codes, int64_t i, int64_t n, vec scaled) {
    vec_mask code = {0};
#pragma GCC unroll 16
    for (int level = 1; level < ZF_NF4_CODES; level++)
        code -= scaled > (levels[level - 1] + levels[level]) / 2;
    for (int64_t lane = 0; lane < zf_min(LANES, n - i); lane += 2)
        codes[(i + lane) / 2] = (uint8_t)(code[lane] | code[lane + 1] << 4);
}

/* An item is 64 columns, whose blocks lie side by side. */
static void quantize_regular(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)scratch;
    const zf_quantize_op op = *(const zf_quantize_op *)arguments;
    int64_t n = op.to.length;
    for (int64_t first = begin * ZF_NF4_BLOCK; first < end * ZF_NF4_BLOCK; first += ZF_NF4_BLOCK) {
        float *scales = memset(zf_nf4_scale(op.to, first, 0), 0, (size_t)n * sizeof *scales);
        for (int64_t column = first; column < first + ZF_NF4_BLOCK; column++)
            for (int64_t i = 0; i < n; i += LANES) {
                vec size =
                    (vec)((vec_bits)vec_load(op.from + column * n, ZF_FP32, i, n) & INT32_MAX);
                vec_store(scales, ZF_FP32, i, n, vec_max(size, vec_load(scales, ZF_FP32, i, n)));
            }
        for (int64_t column = first; column < first + ZF_NF4_BLOCK; column++)
            for (int64_t i = 0; i < n; i += LANES)
                store_codes(zf_nf4_codes(op.to, column), i, n,
                            vec_load(op.from + column * n, ZF_FP32, i, n) *
                                inverse_of(vec_load(scales, ZF_FP32, i, n)));
    }
}

/* The one item is the whole matrix. */
static void quantize_irregular(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)begin, (void)end, (void)scratch;
    const zf_quantize_op op = *(const zf_quantize_op *)arguments;
    int64_t n = op.to.length;
    memset(op.to.bytes, 0, (size_t)zf_nf4_blocks(op.to.columns, n) * sizeof(float));
    for (int64_t column = 0; column < op.to.columns; column++)
        for (int64_t i = 0; i < n; i++) {
            float *scale = zf_nf4_scale(op.to, column, i);
            *scale = fmaxf(*scale, fabsf(op.from[column * n + i]));
        }
    for (int64_t column = 0; column < op.to.columns; column++)
        for (int64_t i = 0; i < n; i += LANES) {
            vec scales = {0};
            for (int64_t lane = 0; lane < zf_min(LANES, n - i); lane++)
                scales[lane] = *zf_nf4_scale(op.to, column, i + lane);
            store_codes(zf_nf4_codes(op.to, column), i, n,
                        vec_load(op.from + column * n, ZF_FP32, i, n) * inverse_of(scales));
        }
}

zf_work ZF_SIMD(zf_quantize)(const zf_quantize_op *op) {
    if (!zf_nf4_is_regular(op->to))
        return (zf_work){quantize_irregular, 1, 1};
    return (zf_work){quantize_regular, op->to.columns / ZF_NF4_BLOCK, 1};
}

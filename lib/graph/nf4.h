/* NF4, the four-bit format of QLoRA's frozen matrices, with the same values as bitsandbytes gives.
 *
 * A matrix is cut into blocks of 64 weights, in the order [length][columns] in which a linear layer
 * of PyTorch holds them. A block's scale is its largest magnitude, in fp32, and a weight's code is
 * the nearest of 16 levels, which are quantiles of a normal distribution.
 *
 * The scales come first, and then the codes, as [columns][length], like the matrix that they expand
 * to. A column starts a byte, and a byte's low half comes first. */
#ifndef ZF_GRAPH_NF4_H
#define ZF_GRAPH_NF4_H

#include "base/dither.h"
#include "base/dtype.h"

enum { ZF_NF4_BLOCK = 64, ZF_NF4_CODES = 16 };

// clang-format off
#define ZF_NF4_LEVELS {                                                                            \
    -1.0F, -0.6961928009986877F, -0.5250730514526367F, -0.39491748809814453F,                      \
    -0.28444138169288635F, -0.18477343022823334F, -0.09105003625154495F, 0.0F,                     \
    0.07958029955625534F, 0.16093020141124725F, 0.24611230194568634F, 0.33791524171829224F,        \
    0.44070982933044434F, 0.5626170039176941F, 0.7229568362236023F, 1.0F}
// clang-format on

typedef struct {
    int64_t columns, length;
    void *bytes;        /* aligned for floats */
    int64_t parts, run; /* if PyTorch interleaves its outputs: see zf_interleaving */
} zf_nf4_matrix;

ZF_HOST_DEVICE int64_t zf_nf4_blocks(int64_t columns, int64_t length) {
    return (columns * length + ZF_NF4_BLOCK - 1) / ZF_NF4_BLOCK;
}

ZF_HOST_DEVICE int64_t zf_nf4_bytes(int64_t columns, int64_t length) {
    return zf_nf4_blocks(columns, length) * (int64_t)sizeof(float) + columns * ((length + 1) / 2);
}

/* Whether no block spans two outputs, as in nearly all models. Then the scales lie as
 * [columns / 64][length], so that a column's are neighbours. */
ZF_HOST_DEVICE bool zf_nf4_is_regular(zf_nf4_matrix matrix) {
    return matrix.columns % ZF_NF4_BLOCK == 0;
}

ZF_HOST_DEVICE float *zf_nf4_scale(zf_nf4_matrix matrix, int64_t column, int64_t i) {
    if (zf_nf4_is_regular(matrix))
        return (float *)matrix.bytes + column / ZF_NF4_BLOCK * matrix.length + i;
    if (matrix.parts > 0) {
        int32_t part = (int32_t)matrix.length / (int32_t)matrix.parts, run = (int32_t)matrix.run;
        int32_t at = (int32_t)i;
        i = (at % part / run * matrix.parts + at / part) * run + at % run;
    }
    return (float *)matrix.bytes + (i * matrix.columns + column) / ZF_NF4_BLOCK;
}

ZF_HOST_DEVICE uint8_t *zf_nf4_codes(zf_nf4_matrix matrix, int64_t column) {
    return (uint8_t *)((float *)matrix.bytes + zf_nf4_blocks(matrix.columns, matrix.length)) +
           column * ((matrix.length + 1) / 2);
}

ZF_HOST_DEVICE int zf_nf4_code(const uint8_t *codes, int64_t i) {
    return codes[i / 2] >> (i % 2 * 4) & 15;
}

/* to[column][i] = the weight's level times its scale, rounded to `type`. */
typedef struct {
    zf_dtype type;
    zf_nf4_matrix from;
    void *to;
    int64_t to_stride;
    int64_t first, count; /* only those columns; all if the count is 0 */
} zf_dequantize_op;

#endif

/* One thread's GEMM, summed in fp32 from operands of any type. */
#ifndef ZF_DEVICE_CPU_SERIAL_GEMM_H
#define ZF_DEVICE_CPU_SERIAL_GEMM_H

#include "base/integers.h"
#include "device/cpu/vector.h"
#include "graph/ops.h"

/* A patch of the result is summed in registers, and takes three quarters of them. */
#if defined(__AVX512F__) || defined(__aarch64__)
enum { PATCH_ROWS = 8 };
#else
enum { PATCH_ROWS = 4 };
#endif
enum { PATCH_VECTORS = 3, PATCH_COLUMNS = PATCH_VECTORS * LANES };

/* The terms of a sum are taken in blocks of at most this many words: see panels.h. */
enum { GEMM_DEPTH = 192 };

/* The scratch for `m` rows, a multiple of LANES. A `c` that is not fp32 needs m x n floats more. */
#define GEMM_FLOATS(m) (((m) + PATCH_COLUMNS) * GEMM_DEPTH)

/* The size of one of `parts` of `length`, rounded up to a multiple. */
static inline int64_t part_size(int64_t length, int64_t parts, int64_t multiple) {
    return zf_round_up(zf_divide_up(length, parts), multiple);
}

typedef enum { AS_IS, TRANSPOSED } orientation;

/* A lower triangle, which spares some of the work: only that part of c is needed, or a is stored
 * with zeros above it. For the second, k is at most GEMM_DEPTH. */
typedef enum { NO_TRIANGLE, TRIANGULAR_C, TRIANGULAR_A } triangle;

/* As in zf_gemm_op. The scale, the bias and the addend may be left out. */
typedef struct {
    int64_t m, n, k;
    view a, b, c, bias, addend;
    orientation a_is, b_is;
    triangle shortcut;
    float scale;
} matrices;

/* The order of an element's sum depends on k alone, so a GEMM can be cut up in any way. */
void ZF_SIMD(zf_cpu_multiply)(const matrices *, float *scratch);

#endif

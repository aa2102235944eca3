/* The random numbers of stochastic rounding, for C and for a GPU's kernels.
 *
 * An element's number follows from the seed, the step, its column's place in the model and its own
 * place in the column. So it never depends on threads, ranks, devices or where the state lies.
 *
 * One hash for a column gives a start and a stride, and element i gets start + i stride, which
 * costs a loop one addition. Each number is uniform, so rounding is unbiased. Any two of a column
 * are independent in their upper bits, so their errors add up as independent errors do. */
#ifndef ZF_BASE_DITHER_H
#define ZF_BASE_DITHER_H

#include <stdint.h>

#if defined(__CUDACC__)
#define ZF_HOST_DEVICE static inline __host__ __device__
#else
#define ZF_HOST_DEVICE static inline
#endif

/* What is being rounded. Each gets numbers of its own. */
typedef enum {
    ZF_DITHER_GRADIENT,
    ZF_DITHER_ACCUMULATOR,
    ZF_DITHER_FIRST_MOMENTS,
    ZF_DITHER_SECOND_MOMENTS,
    ZF_DITHER_MASTER,
    ZF_DITHER_USES
} zf_dither_use;

typedef struct {
    uint32_t start, stride;
} zf_dither;

/* Draw number `index` of the SplitMix64 sequence that starts at `state`. */
ZF_HOST_DEVICE uint64_t zf_draw(uint64_t state, uint64_t index) {
    uint64_t z = state + (index + 1) * 0x9e3779b97f4a7c15U;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9U;
    z = (z ^ z >> 27) * 0x94d049bb133111ebU;
    return z ^ z >> 31;
}

/* `pass` tells apart the roundings of one step's gradient, and is 0 for all else. */
ZF_HOST_DEVICE uint64_t zf_dither_key(uint64_t seed, int64_t step, int64_t pass) {
    return zf_draw(zf_draw(zf_draw(seed, 0), (uint64_t)step), (uint64_t)pass);
}

/* `place` numbers the column among all of the model's trained columns. */
ZF_HOST_DEVICE zf_dither zf_dither_of(uint64_t key, zf_dither_use use, int64_t place) {
    uint64_t bits = zf_draw(key, (uint64_t)place * ZF_DITHER_USES + (uint64_t)use);
    zf_dither dither = {(uint32_t)bits, (uint32_t)(bits >> 32)};
    return dither;
}

ZF_HOST_DEVICE uint32_t zf_dither_at(zf_dither dither, int64_t element) {
    return dither.start + (uint32_t)element * dither.stride;
}

#endif

/* See graph/dropout.h. */
#ifndef ZF_CUDA_KERNELS_DROPOUT_CUH
#define ZF_CUDA_KERNELS_DROPOUT_CUH

#include "launch.cuh"

/* For each element of the pack, 0 or else scale / (1 - rate). */
template <int N> DEVICE Pack<N> factors_at(Place<N> at, zf_dither row, float rate, float scale) {
    Pack<N> factors;
    for (int i = 0; i < N; i++) {
        uint32_t bits = zf_dither_at(row, at.first + i);
        ZF_SCRAMBLE(bits);
        factors.at[i] = bits >= zf_dropout_threshold(rate) ? scale / (1 - rate) : 0;
    }
    return factors;
}

#endif

/* Expands NF4 weights. */
#include "device/cpu/kernels.h"
#include "device/cpu/streaming.h"

static const float levels[] = ZF_NF4_LEVELS;

/* The levels of the LANES codes from `codes` on. */
VEC_INLINE vec levels_of(const uint8_t *codes) {
#if defined(__AVX512F__)
    const __m512i shifts =
        _mm512_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28, 0, 4, 8, 12, 16, 20, 24, 28);
    __m512i words = _mm512_mask_broadcastd_epi32(_mm512_broadcastd_epi32(_mm_loadu_si32(codes)),
                                                 0xff00, _mm_loadu_si32(codes + 4));
    return (vec)_mm512_permutexvar_ps(_mm512_srlv_epi32(words, shifts), _mm512_loadu_ps(levels));
#elif defined(__AVX2__)
    __m256i index = _mm256_srlv_epi32(_mm256_broadcastd_epi32(_mm_loadu_si32(codes)),
                                      _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28));
    return (vec)_mm256_blendv_ps(_mm256_permutevar8x32_ps(_mm256_loadu_ps(levels), index),
                                 _mm256_permutevar8x32_ps(_mm256_loadu_ps(levels + 8), index),
                                 (__m256)_mm256_slli_epi32(index, 28));
#else
    vec found;
    for (int lane = 0; lane < LANES; lane++)
        found[lane] = levels[zf_nf4_code(codes, lane)];
    return found;
#endif
}

VEC_INLINE void expand_column(zf_dtype type, void *to, zf_nf4_matrix from, int64_t column) {
    const uint8_t *codes = zf_nf4_codes(from, column);
    const float *scales = zf_nf4_scale(from, column, 0);
    int64_t i = 0, n = from.length;
    for (; zf_nf4_is_regular(from) && i + LANES <= n; i += LANES) {
        fetch_ahead(codes + i / 2, AHEAD_BYTES);
        vec_store(to, type, i, n, levels_of(codes + i / 2) * vec_load(scales, ZF_FP32, i, n));
    }
    for (; i < n; i++) {
        float weight = levels[zf_nf4_code(codes, i)] * *zf_nf4_scale(from, column, i);
        zf_from_floats(zf_element(to, type, i), type, &weight, 1);
    }
}

static void dequantize(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)scratch;
    const zf_dequantize_op op = *(const zf_dequantize_op *)arguments;
    for (int64_t column = op.first + begin; column < op.first + end; column++)
        FOR_TYPE(op.type, expand_column,
                 zf_element(op.to, op.type, column * ZF_OR(op.to_stride, op.from.length)), op.from,
                 column);
}

ZF_CPU_KERNEL(dequantize) {
    return (zf_work){dequantize, ZF_OR(op->count, op->from.columns), 4 * zf_grain(op->from.length)};
}

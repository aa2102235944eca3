/* The formats of base/compact.h, a block at a time, for *.simd.c files.
 *
 * A block is two vectors of floats, since as many 16-bit words fill one register. A loop steps by
 * BLOCK along a column. Loads and stores take the `count` of elements that are left in it; lanes
 * past its end load as zero bits. */
#ifndef ZF_DEVICE_CPU_COMPACT_H
#define ZF_DEVICE_CPU_COMPACT_H

#include "base/compact.h"
#include "device/cpu/vector.h"

enum { BLOCK = 2 * LANES };

typedef uint16_t block_words __attribute__((vector_size(BLOCK * sizeof(uint16_t))));
typedef int16_t block_signed __attribute__((vector_size(BLOCK * sizeof(int16_t))));
typedef uint8_t block_bytes __attribute__((vector_size(BLOCK)));

typedef struct {
    vec part[2];
} block;

#define EACH_PART(p) _Pragma("GCC unroll 2") for (int(p) = 0; (p) < 2; (p)++)

/* Calls an inline function with each block's start and count. All but the last count are constant,
 * which leaves no test of them in the loop. */
#define FOR_BLOCKS(length, function, ...)                                                          \
    do {                                                                                           \
        int64_t start_ = 0;                                                                        \
        for (; start_ + BLOCK <= (length); start_ += BLOCK)                                        \
            function(__VA_ARGS__, start_, BLOCK);                                                  \
        if (start_ < (length))                                                                     \
            function(__VA_ARGS__, start_, (length)-start_);                                        \
    } while (0)

VEC_INLINE block_bytes load_bytes(const void *from, int64_t count) {
    block_bytes bytes = {0};
    memcpy(&bytes, from, (size_t)count);
    return bytes;
}

VEC_INLINE block_words load_words(const uint16_t *from, int64_t count) {
    block_words words = {0};
    memcpy(&words, from, (size_t)count * sizeof *from);
    return words;
}

VEC_INLINE void store_words(uint16_t *to, int64_t count, block_words words) {
    memcpy(to, &words, (size_t)count * sizeof *to);
}

/* Changes of width. Left to themselves, compilers do these in halves, or through memory. */

VEC_INLINE block_words extend_bytes(block_bytes bytes) {
#if defined(__AVX512F__)
    return (block_words)_mm512_cvtepi8_epi16((__m256i)bytes);
#elif defined(__AVX2__)
    return (block_words)_mm256_cvtepi8_epi16((__m128i)bytes);
#else
    return (block_words)((block_signed)(__builtin_convertvector(bytes, block_words) << 8) >> 8);
#endif
}

/* Each word is below 256. */
VEC_INLINE void store_bytes(void *to, int64_t count, block_words words) {
#if defined(__AVX512F__)
    block_bytes bytes = (block_bytes)_mm512_cvtepi16_epi8((__m512i)words);
#elif defined(__AVX2__)
    block_bytes bytes = (block_bytes)_mm_packus_epi16(_mm256_castsi256_si128((__m256i)words),
                                                      _mm256_extracti128_si256((__m256i)words, 1));
#else
    block_bytes bytes = __builtin_convertvector(words, block_bytes);
#endif
    memcpy(to, &bytes, (size_t)count);
}

VEC_INLINE vec_halves part_of(block_words words, int part) {
#if defined(__AVX512F__)
    return (vec_halves)(part ? _mm512_extracti64x4_epi64((__m512i)words, 1)
                             : _mm512_castsi512_si256((__m512i)words));
#elif defined(__AVX2__)
    return (vec_halves)(part ? _mm256_extracti128_si256((__m256i)words, 1)
                             : _mm256_castsi256_si128((__m256i)words));
#else
    vec_halves parts[2];
    memcpy(parts, &words, sizeof parts);
    return parts[part];
#endif
}

VEC_INLINE block_words join_parts(vec_halves first, vec_halves second) {
#if defined(__AVX512F__)
    return (block_words)_mm512_inserti64x4(_mm512_castsi256_si512((__m256i)first), (__m256i)second,
                                           1);
#elif defined(__AVX2__)
    return (block_words)_mm256_set_m128i((__m128i)second, (__m128i)first);
#else
    typedef uint64_t two_parts __attribute__((vector_size(sizeof(block_words))));
    return (block_words)(two_parts){(uint64_t)first, (uint64_t)second};
#endif
}

/* The upper 16 bits of each lane. */
VEC_INLINE block_words upper_words(vec_bits first, vec_bits second) {
#if defined(__AVX512F__)
    const block_words odd = {1,  3,  5,  7,  9,  11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31,
                             33, 35, 37, 39, 41, 43, 45, 47, 49, 51, 53, 55, 57, 59, 61, 63};
    return (block_words)_mm512_permutex2var_epi16((__m512i)first, (__m512i)odd, (__m512i)second);
#elif defined(__AVX2__)
    return (block_words)_mm256_permute4x64_epi64(
        _mm256_packus_epi32((__m256i)(first >> 16), (__m256i)(second >> 16)), 0xd8);
#else
    return join_parts(vec_narrow(first >> 16), vec_narrow(second >> 16));
#endif
}

/* A part of `count` bytes in memory, a byte to a lane. Signed ones take their sign along. */
VEC_INLINE vec_bits widen_bytes(const void *from, int64_t count, int part, bool are_signed) {
    uint8_t bytes[BLOCK] = {0};
    const uint8_t *whole = count == BLOCK ? from : memcpy(bytes, from, (size_t)count);
    const void *own = whole + part * LANES;
#if defined(__AVX512F__)
    __m128i packed = _mm_loadu_si128(own);
    return (vec_bits)(are_signed ? _mm512_cvtepi8_epi32(packed) : _mm512_cvtepu8_epi32(packed));
#elif defined(__AVX2__)
    __m128i packed = _mm_loadl_epi64(own);
    return (vec_bits)(are_signed ? _mm256_cvtepi8_epi32(packed) : _mm256_cvtepu8_epi32(packed));
#else
    (void)own;
    vec_bits wide = vec_widen(part_of(extend_bytes(load_bytes(whole, BLOCK)), part));
    return are_signed ? (vec_bits)((vec_mask)(wide << 16) >> 16) : wide & 255;
#endif
}

/* Floats that are not negative order as their bits do, with NaN above all. */
VEC_INLINE vec larger_size(vec a, vec b) {
#if defined(__AVX512F__)
    return (vec)_mm512_max_epi32((__m512i)a, (__m512i)b);
#elif defined(__AVX2__)
    return (vec)_mm256_max_epi32((__m256i)a, (__m256i)b);
#else
    return vec_select((vec_mask)a > (vec_mask)b, a, b);
#endif
}

VEC_INLINE vec vec_size(vec x) {
    return (vec)((vec_bits)x & 0x7fffffffU);
}

VEC_INLINE float largest_size(vec x) {
#pragma GCC unroll 4
    for (int round = 0; round < __builtin_ctz(LANES); round++)
        x = larger_size(vec_zip(x, x, false), vec_zip(x, x, true));
    return x[0];
}

/* Random numbers: a column's sequence of base/dither.h, drawn in order */

typedef struct {
    vec_bits next, step;
} vec_dither;

VEC_INLINE vec_dither start_vec_dither(zf_dither dither) {
    static const uint32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    vec_bits lanes;
    memcpy(&lanes, numbers, sizeof lanes);
    return (vec_dither){dither.start + lanes * dither.stride,
                        (vec_bits){0} + LANES * dither.stride};
}

VEC_INLINE vec_bits draw_vec(vec_dither *dither) {
    vec_bits drawn = dither->next;
    dither->next += dither->step;
    return drawn;
}

/* The lower 16 bits, which are all that e4m3 uses. */
typedef struct {
    block_words next, step;
} block_dither;

VEC_INLINE block_dither start_block_dither(zf_dither dither) {
    static const uint16_t numbers[] = {0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10,
                                       11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21,
                                       22, 23, 24, 25, 26, 27, 28, 29, 30, 31};
    block_words lanes = load_words(numbers, BLOCK);
    return (block_dither){(uint16_t)dither.start + lanes * (uint16_t)dither.stride,
                          (block_words){0} + (uint16_t)(BLOCK * dither.stride)};
}

/* e4m3, which is an fp16 in a register */

VEC_INLINE block from_small_fp16(block_words words) {
    block x;
    EACH_PART(p) {
#if defined(__F16C__)
        x.part[p] = vec_from_fp16(part_of(words, p));
#else
        vec_bits half = vec_widen(part_of(words, p));
        vec lifted = (vec)(((half & 0x7fff) << 13) + zf_bits_of(0x1p-14F));
        vec size = vec_select(lifted < 0x1p-13F, lifted - 0x1p-14F, lifted * 0.5F);
        x.part[p] = (vec)((vec_bits)size | half >> 15 << 31);
#endif
    }
    return x;
}

VEC_INLINE vec_halves to_small_fp16(vec x) {
#if defined(__F16C__)
    return vec_to_fp16(x);
#else
    vec_bits bits = (vec_bits)vec_size(x);
    vec_bits subnormal = (vec_bits)((vec)bits + 0.5F) - zf_bits_of(0.5F);
    vec_bits normal = (bits - (112U << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
    vec half = vec_select((vec)bits < 0x1p-14F, (vec)subnormal, (vec)normal);
    return vec_narrow((vec_bits)half | (vec_bits)x >> 31 << 15);
#endif
}

VEC_INLINE block load_e4m3(const uint8_t *from, int64_t count) {
    return from_small_fp16(extend_bytes(load_bytes(from, count)) << 7 & 0xbfff);
}

/* Returns what it stored. */
VEC_INLINE block store_e4m3(uint8_t *to, int64_t count, block x, block_dither *dither) {
    block_words half = join_parts(to_small_fp16(x.part[0]), to_small_fp16(x.part[1]));
    half = (half + (dither->next >> 9)) & 0xbf80;
    dither->next += dither->step;
    store_bytes(to, count, ((half + half) | (half & 0x8000)) >> 8);
    return from_small_fp16(half);
}

typedef uint8_t vec_bytes __attribute__((vector_size(2 * BLOCK)));

VEC_INLINE vec_bytes larger_bytes(vec_bytes a, vec_bytes b) {
#if defined(__AVX512F__)
    return (vec_bytes)_mm512_max_epu8((__m512i)a, (__m512i)b);
#elif defined(__AVX2__)
    return (vec_bytes)_mm256_max_epu8((__m256i)a, (__m256i)b);
#else
    vec_bytes is_a = (vec_bytes)(a > b);
    return (a & is_a) | (b & ~is_a);
#endif
}

/* Codes of both formats order as their magnitudes do. `mask` takes a sign away. */
VEC_INLINE uint8_t largest_code(const uint8_t *codes, int64_t length, uint8_t mask) {
    vec_bytes most = {0}, some;
    int64_t i = 0;
    for (; i + 2 * BLOCK <= length; i += 2 * BLOCK) {
        memcpy(&some, codes + i, sizeof some);
        most = larger_bytes(most, some & mask);
    }
    if (i < length) {
        some = (vec_bytes){0};
        memcpy(&some, codes + i, (size_t)(length - i));
        most = larger_bytes(most, some & mask);
    }
    most = larger_bytes(most, (vec_bytes)((vec_bits)most >> 16));
    most = larger_bytes(most, (vec_bytes)((vec_bits)most >> 8));
    return (uint8_t)zf_bits_of(largest_size((vec)((vec_bits)most & 255)));
}

/* e5m3, whose codes take a lane each */

VEC_INLINE vec from_e5m3(vec_bits codes) {
    return (vec)((codes << 20) + zf_bits_of(0x1p-31F));
}

/* The 8 bits of each code are followed by 16 that mean nothing. */
VEC_INLINE vec_bits to_e5m3(vec x, vec_dither *dither) {
    vec_bits above = (vec_bits)larger_size(x, vec_splat(0x1p-31F)) - zf_bits_of(0x1p-31F);
    return (above + (draw_vec(dither) >> 12)) >> 4;
}

/* The square root of a code's number. Its mantissa depends on the code's last four bits alone, and
 * its exponent on the others, so where one instruction looks up 16 floats the divider is spared. */
VEC_INLINE vec e5m3_root(vec_bits codes) {
#if defined(__AVX512F__)
    const vec_bits first = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    vec_bits table = (vec_bits)_mm512_sqrt_ps((__m512)from_e5m3(first)) - (first << 19);
    return (vec)((vec_bits)_mm512_permutexvar_epi32((__m512i)codes, (__m512i)table) +
                 (codes << 19));
#elif defined(__AVX2__)
    return (vec)_mm256_sqrt_ps((__m256)from_e5m3(codes));
#else
    return vec_sqrt(from_e5m3(codes));
#endif
}

/* Master weights. In a register, their 24 bits stand at the top of a lane. */

VEC_INLINE block load_master(zf_dtype type, const uint16_t *weights, const int8_t *remainders,
                             int64_t count) {
    block x;
    block_words words = load_words(weights, count);
    EACH_PART(p) {
        vec_bits bits =
            (vec_widen(part_of(words, p)) << 16) + (widen_bytes(remainders, count, p, true) << 8);
        if (type == ZF_FP16) {
            vec lifted = (vec)(((bits & 0x7fffffffU) >> 3) + zf_bits_of(0x1p-14F));
            vec size = vec_select(lifted < 0x1p-13F, lifted - 0x1p-14F, lifted * 0.5F);
            bits = (vec_bits)size | (bits & 0x80000000U);
        }
        x.part[p] = (vec)bits;
    }
    return x;
}

VEC_INLINE vec_bits master_bits(zf_dtype type, vec x, vec_bits random) {
    if (type == ZF_BF16)
        return (vec_bits)x + (random >> 24);
    vec size = vec_select(vec_size(x) < 0x1p16F, vec_size(x), vec_splat(0x1p16F));
    vec_bits lifted = (vec_bits)larger_size(size + 0x1p-14F, size + size);
    return (lifted - zf_bits_of(0x1p-14F) + (random >> 27)) << 3 | ((vec_bits)x & 0x80000000U);
}

VEC_INLINE void store_master(zf_dtype type, uint16_t *weights, int8_t *remainders, int64_t count,
                             block x, vec_dither *dither) {
    vec_bits first = master_bits(type, x.part[0], draw_vec(dither));
    vec_bits second = master_bits(type, x.part[1], draw_vec(dither));
    block_words rest = upper_words(first << 16, second << 16);
    store_words(weights, count, upper_words(first, second) + (rest >> 15));
    store_bytes(remainders, count, rest >> 8);
}

#endif

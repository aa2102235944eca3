/* For *.simd.c loops over more memory than the caches hold. One core keeps only so many reads in
 * flight, and the processor's own prefetching stops at every page, so such a loop runs fastest when
 * it asks ahead, follows several streams at once, and reads nothing that it will overwrite. */
#ifndef ZF_DEVICE_CPU_STREAMING_H
#define ZF_DEVICE_CPU_STREAMING_H

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include "device/cpu/vector.h"

/* What is this large has left a core's own caches before it is read again. */
enum { LARGE_BYTES = 1 << 20 };

/* Far enough for memory to answer in time. */
enum { AHEAD_BYTES = 2048 };

/* The address need not be valid. */
VEC_INLINE void fetch_ahead(const void *from, int64_t bytes) {
    __builtin_prefetch((const void *)((uintptr_t)from + (uintptr_t)bytes)); // NOLINT(*-int-to-ptr)
}

/* For the few loops that AMD's Zen 5 and Intel's Ice Lake run fastest in different ways. */
VEC_INLINE bool is_amd(void) {
#if defined(__x86_64__)
    return __builtin_cpu_is("amd");
#else
    return false;
#endif
}

/* For a line that is read only after much else, so that its place is the second-level cache. Zen
 * reads such lines twice as fast if they went through the first. */
VEC_INLINE void fetch_for_later(const void *line) {
    if (is_amd())
        __builtin_prefetch(line, 0, 3);
    else
        __builtin_prefetch(line, 0, 2);
}

enum { LINE_BYTES = 64, LINE_FLOATS = LINE_BYTES / sizeof(float) };

/* Up to the next start of a cache line; 0 at one. */
VEC_INLINE int64_t floats_before_line(const float *address) {
    return (int64_t)(-(uintptr_t)address % LINE_BYTES / sizeof(float));
}

/* Stores at an aligned address. What skips the cache is slow unless it fills one line before the
 * next, and other threads see it only after finish_puts. */
VEC_INLINE void vec_put(float *to, vec x, bool skips_cache) {
    if (!skips_cache) {
        *(vec *)to = x;
        return;
    }
#if defined(__AVX512F__)
    _mm512_stream_ps(to, (__m512)x);
#elif defined(__AVX2__)
    _mm256_stream_ps(to, (__m256)x);
#elif defined(__x86_64__)
    _mm_stream_ps(to, (__m128)x);
#else
    *(vec *)to = x;
#endif
}

VEC_INLINE void finish_puts(void) {
#if defined(__x86_64__)
    _mm_sfence();
#endif
}

#endif

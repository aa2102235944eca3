/* The instructions of sm_80 that fused attention is written in. Nothing else in cuda/ is PTX, and
 * the stand-ins put their own in this file's place (see tests/cuda/primitives.cuh).
 *
 * Shared memory is named by 32-bit addresses. In the layouts below, a lane's number is 4 g + t. */
#ifndef ZF_CUDA_KERNELS_PRIMITIVES_CUH
#define ZF_CUDA_KERNELS_PRIMITIVES_CUH

#include <type_traits>

#include "pack.cuh"

/* A kernel that uses these instructions returns at once where this is false. */
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
constexpr bool HAS_PRIMITIVES = false;
#else
constexpr bool HAS_PRIMITIVES = true;
#endif

DEVICE uint32_t dynamic_shared_memory() {
    extern __shared__ uint4 dynamic[];
    return uint32_t(__cvta_generic_to_shared(dynamic));
}

/* Starts copying 4 or 16 bytes from global memory, or writing as many zeros unless they `exist`. */
template <int BYTES> DEVICE void copy_async(uint32_t to, const void *from, bool exist) {
    int read = exist ? BYTES : 0;
    if constexpr (BYTES == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                     "r"(read));
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(to), "l"(from),
                     "r"(read));
}

/* Waits for this thread's copies. Other threads see them after the next barrier. */
DEVICE void await_copies() {
    asm volatile("cp.async.wait_all;" ::: "memory");
}

/* A warp loads four 8 x 8 matrices of 16-bit elements. Lane 8 i + r gives the address of row r of
 * matrix i. Each lane gets, of every matrix, [g][2t] and [g][2t + 1]; or if TRANSPOSED, [2t][g] and
 * [2t + 1][g]. */
template <bool TRANSPOSED> DEVICE uint4 load_matrices(uint32_t row) {
    uint4 m;
    if constexpr (TRANSPOSED)
        asm volatile("ldmatrix.sync.aligned.x4.trans.m8n8.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                     : "r"(row));
    else
        asm volatile("ldmatrix.sync.aligned.x4.m8n8.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                     : "r"(row));
    return m;
}

/* A warp computes c[16][8] += a[16][16] b[16][8]. Each word holds two neighbours along the sum:
 *     a: [g][2t], [g + 8][2t], [g][2t + 8], [g + 8][2t + 8]
 *     b: [2t][g], [2t + 8][g]
 *     c: [g][2t], [g][2t + 1], [g + 8][2t], [g + 8][2t + 1] */
template <typename T> DEVICE void multiply_add(float (&c)[4], uint4 a, uint2 b) {
#define MMA(type)                                                                                  \
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "                    \
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                 \
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                  \
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y))
    if constexpr (std::is_same_v<T, __half>)
        MMA("f16");
    else
        MMA("bf16");
#undef MMA
}

DEVICE void store_shared_word(uint32_t to, uint32_t word) {
    asm volatile("st.shared.b32 [%0], %1;" ::"r"(to), "r"(word) : "memory");
}

DEVICE float2 load_shared_floats(uint32_t from) {
    float2 pair;
    asm volatile("ld.shared.v2.f32 {%0, %1}, [%2];" : "=f"(pair.x), "=f"(pair.y) : "r"(from));
    return pair;
}

DEVICE uint4 load_shared_chunk(uint32_t from) {
    uint4 chunk;
    asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(chunk.x), "=r"(chunk.y), "=r"(chunk.z), "=r"(chunk.w)
                 : "r"(from));
    return chunk;
}

/* 2 to the power of x, in one instruction; exp2f takes three more, to keep subnormal results. */
DEVICE float two_to_the(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

#endif

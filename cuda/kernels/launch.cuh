/* The host's side of a kernel: choosing its instance, and launching it. */
#ifndef ZF_CUDA_KERNELS_LAUNCH_CUH
#define ZF_CUDA_KERNELS_LAUNCH_CUH

#include "base/integers.h"
#include "kernels.h"
#include "pack.cuh"

constexpr int WARP = 32;
constexpr unsigned WHOLE_WARP = 0xffffffff;
constexpr int SHARED_BYTES_UNASKED = 48 << 10; /* a kernel that needs more must say so */

struct Grid {
    int64_t blocks;
    int64_t across, down; /* a block's threads, in x and in y */
    int shared_bytes = 0; /* of dynamic shared memory, for each block */
};

/* Blocks are numbered in x alone, where there may be 2^31 - 1 of them; y and z end at 65535. */
template <typename... Parameters>
cudaError_t launch(cudaStream_t stream, Grid grid, void (*kernel)(Parameters...),
                   Parameters... arguments) {
    if (grid.blocks == 0)
        return cudaSuccess;
    if (grid.blocks > INT32_MAX)
        return cudaErrorInvalidConfiguration;
    if (grid.shared_bytes > SHARED_BYTES_UNASKED)
        if (cudaError_t refused = cudaFuncSetAttribute(reinterpret_cast<const void *>(kernel),
                                                       cudaFuncAttributeMaxDynamicSharedMemorySize,
                                                       grid.shared_bytes))
            return refused;
    cudaLaunchConfig_t config = {};
    config.dynamicSmemBytes = size_t(grid.shared_bytes);
    config.gridDim = dim3(unsigned(grid.blocks));
    config.blockDim = dim3(unsigned(grid.across), unsigned(grid.down));
    config.stream = stream;
    return cudaLaunchKernelEx(&config, kernel, arguments...);
}

/* Calls `start` with an element of the C++ type that `type` names. */
template <typename Start> cudaError_t with_type(zf_dtype type, Start start) {
    if (type == ZF_FP32)
        return start(float());
    return type == ZF_BF16 ? start(__nv_bfloat16()) : start(__half());
}

/* The same with two elements, of which the second is of the first's type or fp32. */
template <typename Start> cudaError_t with_types(zf_dtype type, zf_dtype second, Start start) {
    return with_type(type, [&](auto element) {
        return second == ZF_FP32 ? start(element, float()) : start(element, element);
    });
}

template <typename T> bool keeps_alignment(const void *array) {
    return reinterpret_cast<uintptr_t>(array) % sizeof(uint4) == 0;
}

template <typename T> bool keeps_alignment(int64_t stride) {
    return stride % WIDE<T> == 0;
}

/* Whether every row starts on a 16-byte boundary, given the arrays and their strides. */
template <typename T, typename... Layout> bool aligned(Layout... layout) {
    return (keeps_alignment<T>(layout) && ...);
}

/* The first power of two from `least` to `most` that reaches `wanted`, or else `most`. */
inline int64_t power_of_two(int64_t wanted, int64_t least, int64_t most) {
    int64_t power = least;
    while (power < wanted && power < most)
        power *= 2;
    return power;
}

#endif

/* Launches, barriers and shuffles. */
#include <sanitizer/asan_interface.h>

#include "check.h"

constexpr int THREADS = 128, BLOCKS = 16;
constexpr unsigned ALL = ~0U;

static cudaError_t start(cudaStream_t stream, dim3 grid, dim3 block, void (*kernel)(float *),
                         float *values) {
    cudaLaunchConfig_t config = {};
    config.gridDim = grid;
    config.blockDim = block;
    config.stream = stream;
    return cudaLaunchKernelEx(&config, kernel, values);
}

/* Returns the number that each thread wrote. */
static const float *run(void (*kernel)(float *), dim3 grid = BLOCKS, dim3 block = THREADS) {
    cudaStream_t stream = new_stream();
    float *values = on_card(BLOCKS * THREADS);
    OK(start(stream, grid, block, kernel, values));
    return host_copy(stream, values, BLOCKS * THREADS * sizeof *values);
}

static int count_of(const float *values, float wanted) {
    int count = 0;
    for (int i = 0; i < BLOCKS * THREADS; i++)
        count += values[i] == wanted;
    return count;
}

static __device__ float &own(float *values) {
    return values[blockIdx.x * THREADS + threadIdx.x];
}

static __global__ void idle(float *) {
}

PASSES("every thread of a three-dimensional launch runs once") {
    const float *values = run(
        [](float *out) {
            unsigned block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
            unsigned thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
            out[block * 105 + thread] = isnan(out[block * 105 + thread]);
        },
        dim3(2, 3, 2), dim3(7, 5, 3));
    EXPECT(count_of(values, 1) == 12 * 105);
}

PASSES("a launch keeps to the card's limits") {
    const dim3 shapes[][2] = {{0, 1}, {1U << 31, 1},   {{1, 65536}, 1}, {{1, 1, 65536}, 1},
                              {1, 0}, {1, {1, 1, 65}}, {1, 1025},       {1, {32, 33}}};
    cudaStream_t stream = new_stream();
    for (auto &shape : shapes)
        EXPECT(start(stream, shape[0], shape[1], idle, nullptr) == cudaErrorInvalidConfiguration);
    OK(start(stream, 1, 1024, idle, nullptr));
    OK(cudaStreamSynchronize(stream));
}

STOPS("a launch's attributes are not passed over", "not emulated") {
    cudaLaunchAttribute attribute = {};
    cudaLaunchConfig_t config = {1, 1, 0, new_stream(), &attribute, 1};
    cudaLaunchKernelEx(&config, idle, nullptr);
}

STOPS("a kernel is given no pointer to pageable memory", "pageable host memory") {
    float value;
    start(new_stream(), 1, 1, idle, &value);
}

STOPS("a kernel cannot go past an allocation", "out of bounds at byte 8192") {
    run([](float *values) { values[BLOCKS * THREADS] = 0; });
}

PASSES("a fault shows only when the kernel has run, and then for ever") {
    MACHINE("fault=2");
    cudaStream_t stream = new_stream();
    run(idle);
    OK(start(stream, 1, 1, idle, nullptr));
    EXPECT(cudaStreamSynchronize(stream) == cudaErrorIllegalAddress);
    EXPECT(cudaGetLastError() == cudaErrorIllegalAddress);
    EXPECT(start(stream, 1, 1, idle, nullptr) == cudaErrorIllegalAddress);
}

PASSES("allocations and device-wide waits count only among the steps") {
    cudaStream_t stream = new_stream();
    run(idle);
    standin_count.gemms = 1;
    OK(cudaFree(on_card(1)));
    OK(cudaDeviceSynchronize());
    OK(start(stream, 1, 1, idle, nullptr));
    on_card(1);
    EXPECT(standin_count.interruptions == 3);
}

/* Each thread reads its opposite's number, twice over from one buffer. */
template <bool AFTER_WRITING, bool AFTER_READING> static __global__ void mirror(float *out) {
    __shared__ float numbers[THREADS];
    own(out) = 0;
    for (int round = 1; round <= 2; round++) {
        numbers[threadIdx.x] = float(round);
        if (AFTER_WRITING)
            __syncthreads();
        own(out) += numbers[THREADS - 1 - threadIdx.x];
        if (AFTER_READING)
            __syncthreads();
    }
}

PASSES("barriers order shared memory, and each that is missing shows") {
    EXPECT(count_of(run(mirror<true, true>), 3) == BLOCKS * THREADS);
    EXPECT(count_of(run(mirror<false, true>), 3) < BLOCKS * THREADS);
    EXPECT(count_of(run(mirror<true, false>), 3) < BLOCKS * THREADS);
}

template <typename T> __global__ void inherit(float *out) {
    __shared__ T left[THREADS];
    own(out) = isnan(left[threadIdx.x]);
    left[threadIdx.x] = 0;
}

PASSES("a block finds NaN in shared memory, not what the last one left") {
    EXPECT(count_of(run(inherit<float>), 1) == BLOCKS * THREADS);
}

#ifdef __SANITIZE_ADDRESS__
PASSES("AddressSanitizer guards the ends of shared arrays and of allocations") {
    const float *guarded = run([](float *out) {
        __shared__ float numbers[3];
        own(out) = __asan_address_is_poisoned(numbers + 3) && !__asan_address_is_poisoned(numbers);
    });
    EXPECT(count_of(guarded, 1) == BLOCKS * THREADS && __asan_address_is_poisoned(on_card(3) + 3));
}
#endif

PASSES("warps and lanes take their turns in varied orders") {
    const float *firsts = run([](float *out) {
        __shared__ int first;
        if (first < 0)
            first = int(threadIdx.x);
        own(out) = float(first);
    });
    int kinds = 0;
    for (int thread = 0; thread < THREADS; thread++)
        kinds += count_of(firsts, float(thread)) > 0;
    EXPECT(kinds > THREADS / warpSize);
}

STOPS("a barrier is reached by the whole block", "only 64 of a block's 128 threads") {
    run([](float *) {
        if (threadIdx.x < 64)
            __syncthreads();
    });
}

STOPS("and it is the same barrier", "different barriers") {
    run([](float *) {
        if (threadIdx.x < 64)
            __syncthreads();
        if (threadIdx.x >= 64)
            __syncthreads();
    });
}

PASSES("shuffles and votes fetch from the documented lanes") {
    const float *right = run([](float *out) {
        unsigned lane = threadIdx.x % 32, half = lane < 16 ? 0xffff : 0xffff0000;
        int wrong = __shfl_sync(ALL, lane, 9, 8) != lane / 8 * 8 + 1;
        wrong += __shfl_xor_sync(ALL, 0.5 * lane, 5) != 0.5 * (lane ^ 5);
        wrong += __shfl_xor_sync(ALL, lane, 16, 16) != lane % 16;
        wrong += __shfl_down_sync(half, lane, 3, 16) != (lane % 16 < 13 ? lane + 3 : lane);
        wrong += __ballot_sync(half, lane % 2) != (half & 0xaaaaaaaa);
        own(out) = wrong == 0;
    });
    EXPECT(count_of(right, 1) == BLOCKS * THREADS);
}

PASSES("a shuffle from a lane that has exited gives NaN") {
    const float *values = run([](float *out) {
        if (threadIdx.x % 32 < 16)
            own(out) = isnan(__shfl_xor_sync(ALL, 1.0F, 16));
    });
    EXPECT(count_of(values, 1) == BLOCKS * THREADS / 2);
}

STOPS("a shuffle is reached by every lane of its mask", "wait in a shuffle") {
    run([](float *) {
        if (threadIdx.x % 2)
            __syncwarp();
        __syncthreads();
    });
}

STOPS("a shuffle's mask names its caller", "leaves it out") {
    run([](float *) { __syncwarp(1); });
}

STOPS("a shuffle's width is a power of two", "width") {
    run([](float *) { __shfl_sync(ALL, 1, 0, 12); });
}

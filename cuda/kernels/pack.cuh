/* A few neighbouring elements of an array, which one thread loads, computes on in fp32, and stores.
 */
#ifndef ZF_CUDA_KERNELS_PACK_CUH
#define ZF_CUDA_KERNELS_PACK_CUH

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

#define DEVICE __device__ __forceinline__

/* How many elements fill the widest access that a thread can make. */
template <typename T> constexpr int WIDE = sizeof(uint4) / sizeof(T);

/* Elements `first` to `first + N - 1` of a row. Unless N is 1, they start on a 16-byte boundary. */
template <int N> struct Place {
    int64_t first;

    DEVICE bool holds(int64_t element) const {
        return first <= element && element < first + N;
    }
};

template <int N> struct Pack {
    float at[N];

    Pack() = default;

    DEVICE Pack(float everywhere) {
        for (int i = 0; i < N; i++)
            at[i] = everywhere;
    }

#define ELEMENTWISE(symbol)                                                                        \
    friend DEVICE Pack operator symbol(Pack a, Pack b) {                                           \
        for (int i = 0; i < N; i++)                                                                \
            a.at[i] = a.at[i] symbol b.at[i];                                                      \
        return a;                                                                                  \
    }
    ELEMENTWISE(+)
    ELEMENTWISE(-)
    ELEMENTWISE(*)
    ELEMENTWISE(/)
#undef ELEMENTWISE
};

template <int N, typename Function> DEVICE Pack<N> map(Pack<N> x, Function function) {
    for (int i = 0; i < N; i++)
        x.at[i] = function(x.at[i]);
    return x;
}

template <int N> DEVICE Pack<N> exponential(Pack<N> x) {
    return map(x, [](float power) { return __expf(power); });
}

template <int N> DEVICE float sum_of(Pack<N> x) {
    float sum = x.at[0];
    for (int i = 1; i < N; i++)
        sum += x.at[i];
    return sum;
}

/* `x` for the row's elements from `begin` up to `end`, and `outside` for the others. */
template <int N>
DEVICE Pack<N> between(Place<N> place, int64_t begin, int64_t end, Pack<N> x, float outside) {
    if (begin <= place.first && place.first + N <= end)
        return x;
    for (int i = 0; i < N; i++)
        x.at[i] = begin <= place.first + i && place.first + i < end ? x.at[i] : outside;
    return x;
}

/* What `x` becomes when it is stored as T: rounded to nearest even. */
template <typename T, int N> DEVICE Pack<N> rounded(Pack<N> x) {
    return map(x, [](float exact) { return float(T(exact)); });
}

template <typename T, int N> DEVICE Pack<N> load(const T *row, Place<N> place) {
    if constexpr (N == 1) {
        return float(row[place.first]);
    } else {
        Pack<N> x;
        for (int part = 0; part < N / WIDE<T>; part++) {
            uint4 bits = reinterpret_cast<const uint4 *>(row + place.first)[part];
            T stored[WIDE<T>];
            memcpy(static_cast<void *>(stored), &bits, sizeof bits);
            for (int i = 0; i < WIDE<T>; i++)
                x.at[part * WIDE<T> + i] = float(stored[i]);
        }
        return x;
    }
}

template <typename T, int N> DEVICE Pack<N> load_or(float absent, const T *row, Place<N> place) {
    return row ? load(row, place) : Pack<N>(absent);
}

template <typename T, int N> DEVICE void store(T *row, Place<N> place, Pack<N> x) {
    if constexpr (N == 1) {
        row[place.first] = T(x.at[0]);
    } else {
        for (int part = 0; part < N / WIDE<T>; part++) {
            T stored[WIDE<T>];
            for (int i = 0; i < WIDE<T>; i++)
                stored[i] = T(x.at[part * WIDE<T> + i]);
            uint4 bits;
            memcpy(&bits, stored, sizeof bits);
            reinterpret_cast<uint4 *>(row + place.first)[part] = bits;
        }
    }
}

/* An operation's array as elements of T, from element `first` on. NULL stays NULL. */
template <typename T> DEVICE T *elements(const void *array, int64_t first = 0) {
    return array ? static_cast<T *>(const_cast<void *>(array)) + first : nullptr;
}

#endif

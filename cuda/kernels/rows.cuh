/* How threads share out a matrix: a group takes a row, and its threads take the row's packs in
 * turn.
 *
 * A group is the threads of a block that have one threadIdx.y, and is as large as the row is long:
 * from one thread to many warps. A group of more than a warp has its block to itself. */
#ifndef ZF_CUDA_KERNELS_ROWS_CUH
#define ZF_CUDA_KERNELS_ROWS_CUH

#include "launch.cuh"

constexpr int MOST_ROW_THREADS = 256;
constexpr int SHARED_BLOCK = 128;   /* the threads of a block that holds several groups */
constexpr int PACKS_PER_THREAD = 4; /* enough to repay a thread's start and its reductions */
constexpr int PACKS_PER_LINE = 8;   /* a group that is smaller takes cache lines in pieces */

/* Without the second bound, ptxas may spill a few registers to make room for one more block. */
#define ROW_KERNEL static __global__ __launch_bounds__(MOST_ROW_THREADS, 1) void

/* A row of T: 16 bytes at a time up to `wide_end`, and from there one element at a time. */
template <typename T> struct Row {
    int64_t length, wide_end;

    int64_t packs() const {
        return wide_end / WIDE<T> + (length - wide_end);
    }

    /* A place goes to the same thread every time, so no barrier is needed between passes. */
    template <typename Visit>
    DEVICE void share(int64_t thread, int64_t threads, Visit visit) const {
        for (int64_t i = thread * WIDE<T>; i < wide_end; i += threads * WIDE<T>)
            visit(Place<WIDE<T>>{i});
        for (int64_t i = wide_end + thread; i < length; i += threads)
            visit(Place<1>{i});
    }
};

/* `layout` is every array that the kernel walks along, and every stride between their rows. */
template <typename T, typename... Layout> Row<T> row_of(int64_t length, Layout... layout) {
    return {length, aligned<T>(layout...) ? length - length % WIDE<T> : 0};
}

/* The last block may have spare groups. They stay for the shuffles, which take whole warps: they
 * are told the last row's index, but visit nothing and have no leader. */
template <typename T> struct Rows {
    int64_t count;
    Row<T> row;

    Grid grid() const {
        int64_t least = row.packs() < PACKS_PER_LINE ? 1 : PACKS_PER_LINE;
        int64_t group =
            power_of_two(zf_divide_up(row.packs(), PACKS_PER_THREAD), least, MOST_ROW_THREADS);
        int64_t groups = group > WARP ? 1 : SHARED_BLOCK / group;
        return {zf_divide_up(count, groups), group, groups};
    }

    DEVICE int64_t group() const {
        return int64_t(blockIdx.x) * blockDim.y + threadIdx.y;
    }

    DEVICE int64_t index() const {
        return group() < count ? group() : count - 1;
    }

    DEVICE bool is_leader() const {
        return group() < count && threadIdx.x == 0;
    }

    template <typename Visit> DEVICE void for_each(Visit visit) const {
        if (group() < count)
            row.share(threadIdx.x, blockDim.x, visit);
    }

    /* Stores make(place) all along the row `to`. That may lie over the row which `make` reads, with
     * elements no wider: the threads go in step, so that they write only over what all have read.
     * Every thread of the block must call this. */
    template <typename Make> DEVICE void overwrite(T *to, Make make) const {
        auto in_step = [&](auto at, int64_t begin, int64_t end, int64_t each) {
            for (int64_t first = begin; first < end; first += blockDim.x * each) {
                at.first = first + threadIdx.x * each;
                bool has_work = group() < count && at.first < end;
                auto made = has_work ? make(at) : 0;
                __syncthreads();
                if (has_work)
                    store(to, at, made);
            }
        };
        in_step(Place<WIDE<T>>{}, 0, row.wide_end, WIDE<T>);
        in_step(Place<1>{}, row.wide_end, row.length, 1);
    }
};

template <typename T, typename... Layout>
Rows<T> rows_of(int64_t count, int64_t length, Layout... layout) {
    return {count, row_of<T>(length, layout...)};
}

template <typename T, typename... Parameters>
cudaError_t launch(cudaStream_t stream, Rows<T> rows, void (*kernel)(Rows<T>, Parameters...),
                   Parameters... arguments) {
    return launch(stream, rows.grid(), kernel, rows, arguments...);
}

/* Combines the values of each `lanes` neighbours in a warp; all of them get the same bits. */
template <typename Combine> DEVICE float reduce_lanes(float value, int lanes, Combine combine) {
    for (int distance = lanes / 2; distance > 0; distance /= 2)
        value = combine(value, __shfl_xor_sync(WHOLE_WARP, value, distance));
    return value;
}

/* Every thread of the block must call this, and gets its group's result. */
template <typename Combine> DEVICE float reduce_row(float value, Combine combine) {
    int group = int(blockDim.x);
    if (group <= WARP)
        return reduce_lanes(value, group, combine);

    __shared__ float by_warp[MOST_ROW_THREADS / WARP];
    value = reduce_lanes(value, WARP, combine);
    if (threadIdx.x % WARP == 0)
        by_warp[threadIdx.x / WARP] = value;
    __syncthreads();
    value = by_warp[threadIdx.x & (blockDim.x / WARP - 1)];
    __syncthreads(); /* the next reduction overwrites by_warp */
    return reduce_lanes(value, group / WARP, combine);
}

DEVICE float row_sum(float value) {
    return reduce_row(value, [](float a, float b) { return a + b; });
}

DEVICE float row_max(float value) {
    return reduce_row(value, [](float a, float b) { return fmaxf(a, b); });
}

#endif

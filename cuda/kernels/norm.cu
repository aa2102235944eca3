/* Layer and RMS norms, and the sums over rows that give 1-D parameters their gradients. A norm
 * passes over its row several times, and after the first finds it in the cache. */
#include "rows.cuh"

struct Statistics {
    float mean, inverse_deviation;

    template <int N> DEVICE Pack<N> normalise(Pack<N> x) const {
        return (x - mean) * inverse_deviation;
    }
};

/* What a norm subtracts from a row. `for_each` visits this thread's places in it. */
template <typename T, typename ForEach>
DEVICE float find_mean(const zf_norm_op &op, const T *in, ForEach for_each) {
    if (!op.centred)
        return 0;
    float sum = 0;
    for_each([&](auto at) { sum += sum_of(load(in, at)); });
    return row_sum(sum) / float(op.width);
}

/* From this thread's sum of the squares of its elements, less their mean. */
DEVICE Statistics find_statistics(const zf_norm_op &op, float mean, float squares) {
    return {mean, 1 / sqrtf(row_sum(squares) / float(op.width) + op.epsilon)};
}

template <typename T> ROW_KERNEL normalise_rows(Rows<T> rows, zf_norm_op op) {
    int64_t row = rows.index();
    const T *in = elements<T>(op.in, ZF_NORM_ROW(op, row));
    const T *weight = elements<T>(op.weight), *bias = elements<T>(op.bias);
    const T *addend = elements<T>(op.addend, row * op.width);
    T *out = elements<T>(op.out, row * op.width);
    float mean = find_mean(op, in, [&](auto visit) { rows.for_each(visit); }), squares = 0;
    rows.for_each([&](auto at) {
        auto x = load(in, at) - mean;
        squares += sum_of(x * x);
    });
    Statistics statistics = find_statistics(op, mean, squares);
    rows.for_each([&](auto at) {
        auto y = statistics.normalise(load(in, at)) * (op.offset + load_or(0, weight, at));
        store(out, at, y + load_or(0, bias, at) + load_or(0, addend, at));
    });
}

cudaError_t zf_cuda_norm(cudaStream_t stream, const zf_norm_op *op) {
    return with_type(op->type, [&](auto element) {
        using T = decltype(element);
        auto rows = rows_of<T>(op->rows, op->width, op->width, op->in_stride, op->in, op->weight,
                               op->bias, op->out, op->addend);
        return launch(stream, rows, normalise_rows<T>, *op);
    });
}

constexpr int MOST_SUMMING_THREADS = 1024;
constexpr int ENOUGH_BLOCKS = 128; /* about one for each multiprocessor of a large card */
constexpr int SECTOR_BYTES = 32;   /* the least that memory delivers */
constexpr int LEAST_BAND_ROWS = 4096;

/* Adds up the block's values along y, pairwise, into the threads with y = 0. Each slot is written
 * once, so one barrier a round is enough. */
template <int N> DEVICE Pack<N> sum_down(Pack<N> sum) {
    __shared__ Pack<N> handed[MOST_SUMMING_THREADS];
    unsigned thread = threadIdx.y * blockDim.x + threadIdx.x;
    for (unsigned takers = blockDim.y / 2 * blockDim.x; takers >= blockDim.x; takers /= 2) {
        if (takers <= thread && thread < 2 * takers)
            handed[thread] = sum;
        __syncthreads();
        if (thread < takers)
            sum = sum + handed[thread + takers];
    }
    return sum;
}

/* A block owns a strip of columns in a band of rows, and its threads take those rows in turn. Each
 * band has a row of `sums`. */
template <typename T, int N>
static __global__ __launch_bounds__(MOST_SUMMING_THREADS) void sum_strips(zf_sum_rows_op op,
                                                                          unsigned bands) {
    int64_t band = blockIdx.x % bands;
    Place<N> at = {(int64_t(blockIdx.x / bands) * blockDim.x + threadIdx.x) * N};
    int64_t end = at.first < op.width ? op.rows * (band + 1) / bands : 0;
    Pack<N> sum = 0;
    for (int64_t row = op.rows * band / bands + threadIdx.y; row < end; row += blockDim.y)
        sum = sum + load(elements<T>(op.d_out, row * ZF_OR(op.stride, op.width)), at);
    sum = sum_down(sum) * ZF_OR(op.scale, 1);
    float *sums = op.sums + band * op.width;
    if (at.first < op.width && threadIdx.y == 0)
        store(sums, at, sum + load_or(0, op.accumulate ? sums : nullptr, at));
}

/* To occupy the card, few columns are cut into narrow strips. If that is not enough, bands of rows
 * are summed into the scratch memory first. */
template <typename T, int N>
cudaError_t sum_rows(cudaStream_t stream, const zf_sum_rows_op *op, zf_scratch scratch) {
    int64_t packs = op->width / N;
    int64_t across = power_of_two(packs / ENOUGH_BLOCKS, SECTOR_BYTES / (N * sizeof(T)), WARP);
    int64_t down = power_of_two(op->rows / PACKS_PER_THREAD, 1, MOST_SUMMING_THREADS / across);
    int64_t strips = zf_divide_up(packs, across);
    int64_t room = scratch.bytes / (op->width * int64_t(sizeof(float)));
    int64_t bands = zf_min(zf_min(op->rows / LEAST_BAND_ROWS, ENOUGH_BLOCKS / strips), room);
    if (bands < 2)
        return launch(stream, Grid{strips, across, down}, sum_strips<T, N>, *op, 1U);

    zf_sum_rows_op first = *op;
    first.accumulate = false;
    first.sums = static_cast<float *>(scratch.memory);
    zf_sum_rows_op second = {ZF_FP32, bands, op->width, first.sums, op->accumulate, op->sums, 1, 0};
    cudaError_t status = launch(stream, Grid{strips * bands, across, down}, sum_strips<T, N>, first,
                                unsigned(bands));
    return status == cudaSuccess ? zf_cuda_sum_rows(stream, &second, {}) : status;
}

cudaError_t zf_cuda_sum_rows(cudaStream_t stream, const zf_sum_rows_op *op, zf_scratch scratch) {
    return with_type(op->type, [&](auto element) {
        using T = decltype(element);
        bool is_wide = aligned<T>(op->width, op->stride, op->d_out, op->sums);
        return is_wide ? sum_rows<T, WIDE<T>>(stream, op, scratch)
                       : sum_rows<T, 1>(stream, op, scratch);
    });
}

/* A norm's backward pass. A block takes a band of rows, and sums the gradients of the weight and
 * the bias over it on the way. sum_rows then adds up the bands in a fixed order, with no atomics.
 */

constexpr int SHARED_SUMS = 8192; /* floats; wider rows are summed in the scratch memory itself */
constexpr int ROWS_PER_GROUP = 8; /* at least, or the bands' sums would rival the rows in bytes */
constexpr int MOST_NORM_BANDS = 512;

struct NormSums {
    float *weight, *bias; /* the second may be null */
};

/* Every thread of the block must call this, though only the groups that have a row do any work. */
template <typename T>
DEVICE void differentiate_row(Row<T> places, const zf_norm_backward_op &backward, int64_t row,
                              bool has_row, NormSums sums) {
    const zf_norm_op &op = backward.norm;
    int64_t start = ZF_NORM_ROW(op, row);
    const T *in = elements<T>(op.in, start), *d_out = elements<T>(backward.d_out, row * op.width);
    const T *weight = elements<T>(op.weight), *bias = elements<T>(op.bias);
    T *d_in = elements<T>(backward.d_in, start), *out = elements<T>(op.out, row * op.width);
    auto for_each = [&](auto visit) {
        if (has_row)
            places.share(threadIdx.x, blockDim.x, visit);
    };

    /* One pass makes all three sums, so that `in` and `d_out` come from memory together. */
    float mean = find_mean(op, in, for_each), squares = 0, d_sum = 0, projection = 0;
    for_each([&](auto at) {
        auto x = load(in, at) - mean, d = load(d_out, at) * (op.offset + load_or(0, weight, at));
        squares += sum_of(x * x);
        d_sum += sum_of(d);
        projection += sum_of(d * x);
    });
    Statistics statistics = find_statistics(op, mean, squares);
    float d_mean = op.centred ? row_sum(d_sum) / float(op.width) : 0;
    float along = row_sum(projection) * statistics.inverse_deviation / float(op.width);

    for_each([&](auto at) {
        auto earlier = load_or(0, backward.adds_to_d_in ? d_in : nullptr, at);
        auto x = statistics.normalise(load(in, at)), d = load(d_out, at);
        auto w = op.offset + load_or(0, weight, at);
        store(d_in, at, (d * w - d_mean - along * x) * statistics.inverse_deviation + earlier);
        store(sums.weight, at, load(sums.weight, at) + d * x);
        if (sums.bias)
            store(sums.bias, at, load(sums.bias, at) + d);
        if (out)
            store(out, at, x * w + load_or(0, bias, at));
    });
}

DEVICE float *shared_sums() {
    __shared__ float4 sums[SHARED_SUMS / 4];
    return reinterpret_cast<float *>(sums);
}

/* `bands` are [blocks][width]. Each group of threads has sums of its own, in which a place belongs
 * to one thread. Rows that are too wide for shared memory have a block with one group. */
template <typename T>
ROW_KERNEL differentiate_band(Row<T> places, zf_norm_backward_op backward, NormSums bands) {
    int64_t rows = backward.norm.rows, width = places.length,
            count = bands.bias ? 2 * width : width;
    NormSums band = {bands.weight + blockIdx.x * width,
                     elements<float>(bands.bias, blockIdx.x * width)};
    bool is_shared = count <= SHARED_SUMS;
    float *own = shared_sums() + threadIdx.y * count;
    NormSums sums = is_shared ? NormSums{own, band.bias ? own + width : nullptr} : band;
    places.share(threadIdx.x, blockDim.x, [&](auto at) {
        store(sums.weight, at, {0});
        if (sums.bias)
            store(sums.bias, at, {0});
    });

    int64_t end = rows * (blockIdx.x + 1) / gridDim.x;
    for (int64_t first = rows * blockIdx.x / gridDim.x; first < end; first += blockDim.y) {
        int64_t row = first + threadIdx.y;
        differentiate_row(places, backward, min(row, end - 1), row < end, sums);
    }
    if (!is_shared)
        return;

    __syncthreads(); /* every group's sums are complete */
    for (int64_t i = threadIdx.y * blockDim.x + threadIdx.x; i < count;
         i += blockDim.x * blockDim.y) {
        float sum = 0;
        for (unsigned group = 0; group < blockDim.y; group++)
            sum += shared_sums()[group * count + i];
        *(i < width ? band.weight + i : band.bias + (i - width)) = sum;
    }
}

cudaError_t zf_cuda_norm_backward(cudaStream_t stream, const zf_norm_backward_op *backward,
                                  zf_scratch scratch) {
    const zf_norm_op *op = &backward->norm;
    int64_t room =
        scratch.bytes / (op->width * (backward->d_bias ? 2 : 1) * int64_t(sizeof(float)));
    if (room == 0)
        return cudaErrorInvalidValue;
    return with_type(op->type, [&](auto element) {
        using T = decltype(element);
        auto places = row_of<T>(op->width, op->width, op->in_stride, op->in, op->weight, op->bias,
                                op->out, backward->d_out, backward->d_in);
        /* There are few blocks, so a row gets as many threads as it can use. */
        static_assert(2 * SHARED_BLOCK * WIDE<T> <= SHARED_SUMS, "several groups' sums fit");
        int64_t across = power_of_two(places.packs(), 1, MOST_ROW_THREADS);
        int64_t down = across > WARP ? 1 : SHARED_BLOCK / across;
        int64_t count = zf_min(op->rows / (down * ROWS_PER_GROUP), MOST_NORM_BANDS);
        count = zf_min(zf_max(count, 1), room);
        float *first = static_cast<float *>(scratch.memory);
        NormSums bands = {first, backward->d_bias ? first + count * op->width : nullptr};
        auto add_bands = [&](const float *from, float *to) {
            zf_sum_rows_op sum = {ZF_FP32, count, op->width, from, backward->accumulate, to, 1, 0};
            return to ? zf_cuda_sum_rows(stream, &sum, {}) : cudaSuccess;
        };
        cudaError_t status = launch(stream, Grid{count, across, down}, differentiate_band<T>,
                                    places, *backward, bands);
        status = status ? status : add_bands(bands.weight, backward->d_weight);
        return status ? status : add_bands(bands.bias, backward->d_bias);
    });
}

/* Layer and RMS norms, and the sums over rows that give 1-D parameters their gradients. A norm
 * passes over its row several times, and after the first finds it in the cache. */
#include "rows.cuh"

struct Statistics {
    float mean, inverse_deviation;

    template <int N> DEVICE Pack<N> normalise(Pack<N> x) const {
        return (x - mean) * inverse_deviation;
    }
};

template <typename T> DEVICE Statistics measure_row(Rows<T> rows, zf_norm_op op, const T *in) {
    float mean = 0, squares = 0;
    if (op.centred) {
        float sum = 0;
        rows.for_each([&](auto at) { sum += sum_of(load(in, at)); });
        mean = row_sum(sum) / float(op.width);
    }
    rows.for_each([&](auto at) {
        auto x = load(in, at) - mean;
        squares += sum_of(x * x);
    });
    return {mean, 1 / sqrtf(row_sum(squares) / float(op.width) + op.epsilon)};
}

template <typename T> ROW_KERNEL normalise_rows(Rows<T> rows, zf_norm_op op) {
    int64_t row = rows.index();
    const T *in = elements<T>(op.in, ZF_NORM_ROW(op, row));
    const T *weight = elements<T>(op.weight), *bias = elements<T>(op.bias);
    T *out = elements<T>(op.out, row * op.width);
    Statistics statistics = measure_row(rows, op, in);
    rows.for_each([&](auto at) {
        auto y = statistics.normalise(load(in, at)) * load(weight, at);
        store(out, at, y + load_or(0, bias, at));
    });
}

cudaError_t zf_cuda_norm(cudaStream_t stream, const zf_norm_op *op) {
    return with_type(op->type, [&](auto element) {
        using T = decltype(element);
        auto rows = rows_of<T>(op->rows, op->width, op->width, op->in_stride, op->in, op->weight,
                               op->bias, op->out);
        return launch(stream, rows, normalise_rows<T>, *op);
    });
}

template <typename T> ROW_KERNEL differentiate_rows(Rows<T> rows, zf_norm_backward_op backward) {
    const zf_norm_op &op = backward.norm;
    int64_t row = rows.index(), start = ZF_NORM_ROW(op, row);
    const T *in = elements<T>(op.in, start), *weight = elements<T>(op.weight);
    const T *d_out = elements<T>(backward.d_out, row * op.width);
    T *d_in = elements<T>(backward.d_in, start);
    Statistics statistics = measure_row(rows, op, in);
    if (rows.is_leader()) {
        backward.statistics[2 * row] = statistics.mean;
        backward.statistics[2 * row + 1] = statistics.inverse_deviation;
    }

    float sum = 0, projection = 0;
    rows.for_each([&](auto at) {
        auto d = load(d_out, at) * load(weight, at);
        sum += sum_of(d);
        projection += sum_of(d * statistics.normalise(load(in, at)));
    });
    float mean = op.centred ? row_sum(sum) / float(op.width) : 0;
    float along = row_sum(projection) / float(op.width);
    rows.for_each([&](auto at) {
        auto earlier = load_or(0, backward.accumulate ? d_in : nullptr, at);
        auto d = load(d_out, at) * load(weight, at);
        d = d - mean - along * statistics.normalise(load(in, at));
        store(d_in, at, d * statistics.inverse_deviation + earlier);
    });
}

cudaError_t zf_cuda_norm_backward(cudaStream_t stream, const zf_norm_backward_op *backward) {
    const zf_norm_op *op = &backward->norm;
    return with_type(op->type, [&](auto element) {
        using T = decltype(element);
        auto rows = rows_of<T>(op->rows, op->width, op->width, op->in_stride, op->in, op->weight,
                               backward->d_out, backward->d_in);
        return launch(stream, rows, differentiate_rows<T>, *backward);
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
    for (int64_t row = op.rows * band / bands + threadIdx.y; row < end; row += blockDim.y) {
        Pack<N> d = load(elements<T>(op.d_out, row * op.width), at);
        if (op.in) {
            Statistics statistics = {op.statistics[2 * row], op.statistics[2 * row + 1]};
            d = d * statistics.normalise(load(elements<T>(op.in, ZF_NORM_ROW(op, row)), at));
        }
        sum = sum + d;
    }
    sum = sum_down(sum) * ZF_OR(op.scale, 1);
    float *sums = op.sums + band * op.width;
    if (at.first < op.width && threadIdx.y == 0)
        store(sums, at, sum + load_or(0, op.accumulate ? sums : nullptr, at));
}

/* To occupy the card, few columns are cut into narrow strips. If that is not enough, as for a norm
 * over each head, bands of rows are summed into the scratch memory first. */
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
    zf_sum_rows_op second = {ZF_FP32,        bands,    op->width, first.sums, nullptr, nullptr,
                             op->accumulate, op->sums, 0,         0,          1};
    cudaError_t status = launch(stream, Grid{strips * bands, across, down}, sum_strips<T, N>, first,
                                unsigned(bands));
    return status == cudaSuccess ? zf_cuda_sum_rows(stream, &second, {}) : status;
}

cudaError_t zf_cuda_sum_rows(cudaStream_t stream, const zf_sum_rows_op *op, zf_scratch scratch) {
    return with_type(op->type, [&](auto element) {
        using T = decltype(element);
        bool is_wide = aligned<T>(op->width, op->in_stride, op->d_out, op->in, op->sums);
        return is_wide ? sum_rows<T, WIDE<T>>(stream, op, scratch)
                       : sum_rows<T, 1>(stream, op, scratch);
    });
}

/* The causal depthwise convolution. A row is a token's channels; its neighbours' come from cache.
 */
#include "delta_net.h"
#include "rows.cuh"

template <int N> static DEVICE Pack<N> sigmoid_of(Pack<N> x) {
    return map(x, [](float z) { return __fdividef(1, 1 + __expf(-z)); });
}

template <typename T> struct Taps {
    const zf_convolve_op &op;
    int64_t token;

    DEVICE T *input(int64_t back) const {
        return elements<T>(op.in, (token - back) * op.in_stride);
    }

    DEVICE T *tail(int64_t back) const {
        int64_t place = (op.positions[token] - int(back)) % int(op.taps);
        return elements<T>(op.tails, (op.slots[token] * op.taps + place) * op.channels);
    }

    DEVICE T *weights(int64_t back) const {
        return elements<T>(op.weights, (op.taps - 1 - back) * op.channels);
    }

    template <int N> DEVICE Pack<N> weighted_sum(Place<N> at) const {
        bool is_single = token >= op.tokens - op.single_tokens;
        Pack<N> sum = 0;
#pragma unroll 1
        for (int64_t back = 0; back < op.taps && back <= op.positions[token]; back++)
            sum = sum + load(weights(back), at) *
                            load(is_single && back > 0 ? tail(back) : input(back), at);
        return sum;
    }

    /* Whether fewer than `taps` tokens of its sequence follow it. */
    DEVICE bool is_in_tail() const {
        int64_t later = token + op.taps;
        return later >= op.tokens - op.single_tokens ||
               op.positions[later] != op.positions[token] + op.taps;
    }
};

template <typename T> ROW_KERNEL convolve(Rows<T> rows, zf_convolve_op op) {
    Taps<T> taps = {op, rows.index()};
    T *tail = op.tails && taps.is_in_tail() ? taps.tail(0) : nullptr;
    rows.for_each([&](auto at) {
        auto x = taps.weighted_sum(at);
        store(elements<T>(op.out, taps.token * op.channels), at, x * sigmoid_of(x));
        if (tail)
            store(tail, at, load(taps.input(0), at));
    });
}

cudaError_t zf_cuda_convolve(cudaStream_t stream, const zf_convolve_op *op) {
    return with_type(op->type, [&](auto element) {
        using T = decltype(element);
        auto rows = rows_of<T>(op->tokens, op->channels, op->channels, op->in_stride, op->in,
                               op->weights, op->out, op->tails);
        return launch(stream, rows, convolve<T>, *op);
    });
}

/* d_out becomes the weighted sum's gradient. */
template <typename T> ROW_KERNEL differentiate_silu(Rows<T> rows, zf_convolve_backward_op op) {
    Taps<T> taps = {op.convolve, rows.index()};
    T *d_out = elements<T>(op.d_out, taps.token * op.convolve.channels);
    rows.for_each([&](auto at) {
        auto x = taps.weighted_sum(at), sigmoid = sigmoid_of(x);
        store(d_out, at, load(d_out, at) * (sigmoid + x * sigmoid * (1 - sigmoid)));
    });
}

/* Here a row is one tap of one band. */
template <typename T> ROW_KERNEL sum_bands(Rows<T> rows, zf_convolve_backward_op op) {
    const zf_convolve_op &of = op.convolve;
    int64_t first = rows.index() / of.taps * ZF_CONVOLVED_BAND;
    int64_t back = of.taps - 1 - rows.index() % of.taps;
    rows.for_each([&](auto at) {
        decltype(load(op.band_sums, at)) sum = 0;
#pragma unroll 2
        for (int64_t token = first; token < first + ZF_CONVOLVED_BAND && token < of.tokens; token++)
            if (of.positions[token] >= back)
                sum = sum + load(elements<T>(op.d_out, token * of.channels), at) *
                                load(Taps<T>{of, token}.input(back), at);
        store(op.band_sums + rows.index() * of.channels, at, sum);
    });
}

template <typename T> ROW_KERNEL differentiate_input(Rows<T> rows, zf_convolve_backward_op op) {
    const zf_convolve_op &of = op.convolve;
    int64_t token = rows.index();
    rows.for_each([&](auto at) {
        decltype(load(op.band_sums, at)) sum = 0;
#pragma unroll 1
        for (int64_t on = 0;
             on < of.taps && token + on < of.tokens && of.positions[token + on] >= on; on++)
            sum = sum + load(Taps<T>{of, token}.weights(on), at) *
                            load(elements<T>(op.d_out, (token + on) * of.channels), at);
        store(elements<T>(op.d_in, token * of.in_stride), at, sum);
    });
}

cudaError_t zf_cuda_convolve_backward(cudaStream_t stream, const zf_convolve_backward_op *op,
                                      zf_scratch scratch) {
    const zf_convolve_op &of = op->convolve;
    zf_sum_rows_op bands = {};
    bands.type = ZF_FP32;
    bands.rows = zf_divide_up(of.tokens, ZF_CONVOLVED_BAND);
    bands.width = of.taps * of.channels;
    bands.d_out = op->band_sums;
    bands.accumulate = op->accumulate;
    bands.sums = op->d_weights;
    return with_type(of.type, [&](auto element) {
        using T = decltype(element);
        auto rows = rows_of<T>(of.tokens, of.channels, of.channels, of.in_stride, of.in, of.weights,
                               op->d_out, op->d_in, op->band_sums);
        cudaError_t status = launch(stream, rows, differentiate_silu<T>, *op);
        if (!status && op->d_weights)
            status = launch(stream, Rows<T>{bands.rows * of.taps, rows.row}, sum_bands<T>, *op);
        if (!status && op->d_weights)
            status = zf_cuda_sum_rows(stream, &bands, scratch);
        return status ? status : launch(stream, rows, differentiate_input<T>, *op);
    });
}

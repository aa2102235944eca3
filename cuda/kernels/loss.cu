/* The losses and their gradients. Cross-entropy reads the logits twice, and writes once. */
#include "softmax.cuh"

template <int N> DEVICE Pack<N> capped(Pack<N> logits, float cap) {
    return cap > 0 ? map(logits * (1 / cap), [](float x) { return tanhf(x); }) * cap : logits;
}

/* From the gradient of the capped logits to that of the logits. */
template <int N> DEVICE Pack<N> through_cap(Pack<N> gradient, Pack<N> capped_logits, float cap) {
    return cap > 0 ? gradient * (1 - capped_logits * capped_logits * (1 / (cap * cap))) : gradient;
}

template <typename T> ROW_KERNEL score_tokens(Rows<T> rows, zf_cross_entropy_op op) {
    int64_t token = rows.index(), target = op.targets[token];
    const float *logits = op.logits + token * op.stride;
    T *d_logits = elements<T>(op.d_logits, token * ZF_OR(op.d_stride, op.stride));

    Softmax softmax;
    if (target >= 0)
        rows.for_each([&](auto at) { softmax.add(capped(load(logits, at), op.cap)); });
    softmax.join_threads();

    if (rows.is_leader()) {
        float shortfall =
            target < 0 ? 0 : softmax.greatest - capped(Pack<1>(logits[target]), op.cap).at[0];
        op.results[2 * token] = target < 0 ? 0 : shortfall + logf(softmax.sum);
        op.results[2 * token + 1] = target >= 0 && shortfall == 0 ? 1 : 0;
        if (op.logsumexp && target >= 0)
            op.logsumexp[token] = softmax.greatest + logf(softmax.sum);
    }
    if (!d_logits)
        return;
    float scale = op.scale / softmax.sum;
    rows.overwrite(d_logits, [&](auto at) -> decltype(load(logits, at)) {
        if (target < 0)
            return 0;
        auto x = capped(load(logits, at), op.cap), powers = exponential(x - softmax.greatest);
        if (at.holds(target))
            powers = powers - between(at, target, target + 1, {softmax.sum}, 0);
        return through_cap(powers * scale, x, op.cap);
    });
}

template <typename T> ROW_KERNEL differentiate_slice(Rows<T> rows, zf_cross_entropy_op op) {
    int64_t token = rows.index(), target = op.targets[token] - op.first;
    const float *logits = op.logits + token * op.stride;
    float logsumexp = op.logsumexp[token];
    rows.overwrite(elements<T>(op.d_logits, token * ZF_OR(op.d_stride, op.stride)), [&](auto at) {
        auto x = capped(load(logits, at), op.cap), chances = exponential(x - logsumexp);
        if (at.holds(target))
            chances = chances - between(at, target, target + 1, {1}, 0);
        return through_cap(chances * op.scale, x, op.cap);
    });
}

cudaError_t zf_cuda_cross_entropy(cudaStream_t stream, const zf_cross_entropy_op *op) {
    return with_type(op->type, [&](auto element) {
        using T = decltype(element);
        auto rows =
            rows_of<T>(op->tokens, op->vocab, op->stride, op->d_stride, op->logits, op->d_logits);
        return launch(stream, rows, op->is_slice ? differentiate_slice<T> : score_tokens<T>, *op);
    });
}

template <typename T> ROW_KERNEL square_errors(Rows<T> rows, zf_squared_error_op op) {
    if (!rows.is_leader())
        return;
    int64_t token = rows.index();
    float error = op.logits[token * op.stride] - op.targets[token];
    op.results[2 * token] = error * error;
    op.results[2 * token + 1] = 0;
    if (op.d_logits)
        store(elements<T>(op.d_logits, token * op.d_stride), Place<1>{0},
              Pack<1>(2 * op.scale * error));
}

cudaError_t zf_cuda_squared_error(cudaStream_t stream, const zf_squared_error_op *op) {
    return with_type(op->type, [&](auto element) {
        using T = decltype(element);
        return launch(stream, rows_of<T>(op->tokens, 1, op->stride), square_errors<T>, *op);
    });
}

/* Both activations have the form x sigmoid(z), with z = x (linear + cubic x^2). */
#include "rows.cuh"

constexpr float GELU_LINEAR = 1.5957691216F; /* 2 sqrt(2 / pi) */
constexpr float GELU_CUBIC = GELU_LINEAR * 0.044715F;

template <int N> DEVICE Pack<N> sigmoid_of(Pack<N> z) {
    return map(z, [](float x) { return __fdividef(1, 1 + __expf(-x)); });
}

template <typename T> ROW_KERNEL activate_rows(Rows<T> rows, zf_activate_op op) {
    int64_t start = rows.index() * ZF_OR(op.stride, op.width);
    T *in = elements<T>(op.in, start), *factors = elements<T>(op.factor, start);
    T *out = elements<T>(op.out, rows.index() * op.width);
    float linear = op.gelu ? GELU_LINEAR : 1, cubic = op.gelu ? GELU_CUBIC : 0;
    rows.for_each([&](auto at) {
        auto x = load(in, at), factor = load_or(1, factors, at);
        auto d_out = load_or(0, op.backward ? out : nullptr, at);
        auto sigmoid = sigmoid_of(x * (linear + cubic * x * x));
        store(out, at, x * sigmoid * factor);
        if (!op.backward)
            return;
        auto slope = sigmoid + x * sigmoid * (1 - sigmoid) * (linear + 3 * cubic * x * x);
        store(in, at, d_out * factor * slope);
        if (factors)
            store(factors, at, d_out * x * sigmoid);
    });
}

cudaError_t zf_cuda_activate(cudaStream_t stream, const zf_activate_op *op) {
    return with_type(op->type, [&](auto element) {
        using T = decltype(element);
        auto rows =
            rows_of<T>(op->rows, op->width, op->width, op->stride, op->in, op->factor, op->out);
        return launch(stream, rows, activate_rows<T>, *op);
    });
}

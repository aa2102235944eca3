/* See graph/activation.h. */
#include "rows.cuh"

template <int N> struct Point { Pack<N> value, slope; };

template <int N> DEVICE Point<N> evaluate(zf_activation_kind f, Pack<N> x) {
    if (f == ZF_GELU) {
        auto share = map(x, [](float at) { return erfcf(at * -float(M_SQRT1_2)) / 2; });
        return {x * share, share + x * ZF_NORMAL_PEAK * exponential(-0.5F * x * x)};
    }
    if (f == ZF_RELU)
        return {map(x, [](float at) { return at <= 0 ? 0 : at; }),
                map(x, [](float at) { return float(at > 0); })};
    if (f == ZF_TANH) {
        auto y = map(x, [](float at) { return tanhf(at); });
        return {y, 1 - y * y};
    }
    float linear = ZF_LINEAR_TERM(f), cubic = ZF_CUBIC_TERM(f);
    auto sigmoid =
        map(x * (linear + cubic * x * x), [](float z) { return __fdividef(1, 1 + __expf(-z)); });
    if (f == ZF_SIGMOID)
        return {sigmoid, sigmoid * (1 - sigmoid)};
    return {x * sigmoid, sigmoid + x * sigmoid * (1 - sigmoid) * (linear + 3 * cubic * x * x)};
}

template <int N> DEVICE Point<N> clamp(Pack<N> x, float least, float most) {
    return {map(x, [&](float at) { return at < least  ? least
                                          : at > most ? most
                                                      : at; }),
            map(x, [&](float at) { return at < least || at > most ? 0.0F : 1.0F; })};
}

template <typename T> ROW_KERNEL activate_rows(Rows<T> rows, zf_activate_op op) {
    int64_t start = rows.index() * ZF_OR(op.stride, op.width);
    int64_t factor_start = op.factor_stride ? rows.index() * op.factor_stride : start;
    T *in = elements<T>(op.in, start), *factors = elements<T>(op.factor, factor_start);
    T *d_in = op.d_in ? elements<T>(op.d_in, start) : in;
    T *d_factors = op.d_factor ? elements<T>(op.d_factor, factor_start) : factors;
    T *out = elements<T>(op.out, rows.index() * op.width);
    bool clamps = op.function == ZF_CLAMPED_SWIGLU;
    float limit = clamps ? ZF_SWIGLU_LIMIT : INFINITY;
    rows.for_each([&](auto at) {
        auto x = clamp(load(in, at), -INFINITY, limit);
        auto factor = clamp(load_or(1, factors, at), -limit, limit);
        auto d_out = load_or(0, op.backward ? out : nullptr, at);
        auto y = evaluate(op.function, x.value);
        factor.value = factor.value + float(clamps);
        store(out, at, y.value * factor.value);
        if (!op.backward)
            return;
        store(d_in, at, d_out * factor.value * y.slope * x.slope);
        if (factors)
            store(d_factors, at, d_out * y.value * factor.slope);
    });
}

cudaError_t zf_cuda_activate(cudaStream_t stream, const zf_activate_op *op) {
    return with_type(op->type, [&](auto element) {
        using T = decltype(element);
        auto rows = rows_of<T>(op->rows, op->width, op->width, op->stride, op->factor_stride,
                               op->in, op->factor, op->out, op->d_in, op->d_factor);
        return launch(stream, rows, activate_rows<T>, *op);
    });
}

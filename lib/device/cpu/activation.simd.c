/* Both activations have the form x sigmoid(z), with z = x (linear + cubic x^2). */
#include "device/cpu/kernels.h"
#include "device/cpu/streaming.h"

static const float gelu_linear = 1.5957691216F; /* 2 sqrt(2 / pi) */
static const float gelu_cubic = 1.5957691216F * 0.044715F;

VEC_INLINE void activate_row(zf_dtype type, zf_activate_op op, int64_t row) {
    float linear = op.gelu ? gelu_linear : 1, cubic = op.gelu ? gelu_cubic : 0;
    int64_t n = op.width, start = row * ZF_OR(op.stride, n);
    void *in = zf_element(op.in, type, start), *out = zf_element(op.out, type, row * n);
    void *factors = op.factor ? zf_element(op.factor, type, start) : NULL;
    for (int64_t i = 0; i < n; i += LANES) {
        int64_t ahead = i * zf_dtype_bytes(type) + AHEAD_BYTES;
        fetch_ahead(in, ahead);
        fetch_ahead(out, ahead);
        if (factors)
            fetch_ahead(factors, ahead);
        vec x = vec_load(in, type, i, n);
        vec factor = factors ? vec_load(factors, type, i, n) : vec_splat(1);
        vec sigmoid = 1 / (1 + vec_exp(-x * (linear + cubic * x * x)));
        if (op.backward) {
            vec d_out = vec_load(out, type, i, n);
            vec slope = sigmoid + x * sigmoid * (1 - sigmoid) * (linear + 3 * cubic * x * x);
            vec_store(in, type, i, n, d_out * factor * slope);
            if (factors)
                vec_store(factors, type, i, n, d_out * x * sigmoid);
        }
        vec_store(out, type, i, n, x * sigmoid * factor);
    }
}

static void activate_rows(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)scratch;
    const zf_activate_op *op = arguments;
    for (int64_t row = begin; row < end; row++)
        FOR_TYPE(op->type, activate_row, *op, row);
}

ZF_CPU_KERNEL(activate) {
    return (zf_work){activate_rows, op->rows, zf_grain(op->width)};
}

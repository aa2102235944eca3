/* Both activations have the form x sigmoid(z), with z = x (linear + cubic x^2). */
#include "device/cpu/kernels.h"
#include "device/cpu/streaming.h"

static const float gelu_linear = 1.5957691216F; /* 2 sqrt(2 / pi) */
static const float gelu_cubic = 1.5957691216F * 0.044715F;

VEC_INLINE void activate_as(zf_dtype type, zf_activate_op op, int64_t begin, int64_t end) {
    float linear = op.gelu ? gelu_linear : 1, cubic = op.gelu ? gelu_cubic : 0;
    for (int64_t i = begin; i < end; i += LANES) {
        int64_t ahead = i * zf_dtype_bytes(type) + AHEAD_BYTES;
        fetch_ahead(op.in, ahead);
        fetch_ahead(op.out, ahead);
        if (op.factor)
            fetch_ahead(op.factor, ahead);
        vec x = vec_load(op.in, type, i, end);
        vec factor = op.factor ? vec_load(op.factor, type, i, end) : vec_splat(1);
        vec sigmoid = 1 / (1 + vec_exp(-x * (linear + cubic * x * x)));
        if (!op.backward) {
            vec_store(op.out, type, i, end, x * sigmoid * factor);
            continue;
        }
        vec d_out = vec_load(op.out, type, i, end);
        vec slope = sigmoid + x * sigmoid * (1 - sigmoid) * (linear + 3 * cubic * x * x);
        vec_store(op.in, type, i, end, d_out * factor * slope);
        if (op.factor)
            vec_store(op.factor, type, i, end, d_out * x * sigmoid);
    }
}

static void activate(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)scratch;
    const zf_activate_op *op = arguments;
    FOR_TYPE(op->type, activate_as, *op, begin, end);
}

ZF_CPU_KERNEL(activate) {
    return (zf_work){activate, op->count, LANES * zf_grain(LANES)};
}

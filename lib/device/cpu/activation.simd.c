/* See graph/activation.h. */
#include "device/cpu/kernels.h"
#include "device/cpu/streaming.h"

typedef struct {
    vec value, slope;
} point;

/* The normal distribution's tail is by Abramowitz and Stegun's 26.2.17, to within 7.5e-8. */
VEC_INLINE point exact_gelu(vec x) {
    vec density = ZF_NORMAL_PEAK * vec_exp(-0.5F * x * x);
    vec t = 1 / (1 + 0.2316419F * vec_max(x, -x));
    vec series = ((1.330274429F * t - 1.821255978F) * t + 1.781477937F) * t - 0.356563782F;
    vec tail = density * t * (series * t + 0.319381530F);
    vec share = vec_select(x < 0, tail, 1 - tail);
    return (point){x * share, share + x * density};
}

VEC_INLINE point evaluate(zf_activation_kind f, vec x) {
    if (f == ZF_GELU)
        return exact_gelu(x);
    if (f == ZF_RELU)
        return (point){vec_select(x <= 0, (vec){0}, x), vec_select(x > 0, vec_splat(1), (vec){0})};
    if (f == ZF_TANH) {
        vec y = vec_tanh(x);
        return (point){y, 1 - y * y};
    }
    float linear = ZF_LINEAR_TERM(f), cubic = ZF_CUBIC_TERM(f);
    vec sigmoid = 1 / (1 + vec_exp(-x * (linear + cubic * x * x)));
    if (f == ZF_SIGMOID)
        return (point){sigmoid, sigmoid * (1 - sigmoid)};
    return (point){x * sigmoid,
                   sigmoid + x * sigmoid * (1 - sigmoid) * (linear + 3 * cubic * x * x)};
}

VEC_INLINE point clamp(vec x, float least) {
    vec_mask is_low = x<least, is_high = x> ZF_SWIGLU_LIMIT;
    return (point){
        vec_select(is_low, vec_splat(least), vec_select(is_high, vec_splat(ZF_SWIGLU_LIMIT), x)),
        vec_select(is_low | is_high, (vec){0}, vec_splat(1))};
}

VEC_INLINE void activate_row(zf_dtype type, zf_activate_op op, int64_t row) {
    int64_t n = op.width, start = row * ZF_OR(op.stride, n);
    int64_t factor_start = op.factor_stride ? row * op.factor_stride : start;
    void *in = zf_element(op.in, type, start), *out = zf_element(op.out, type, row * n);
    void *factors = op.factor ? zf_element(op.factor, type, factor_start) : NULL;
    void *d_in = op.d_in ? zf_element(op.d_in, type, start) : in;
    void *d_factors = op.d_factor ? zf_element(op.d_factor, type, factor_start) : factors;
    for (int64_t i = 0; i < n; i += LANES) {
        int64_t ahead = i * zf_dtype_bytes(type) + AHEAD_BYTES;
        fetch_ahead(in, ahead);
        fetch_ahead(out, ahead);
        if (factors)
            fetch_ahead(factors, ahead);
        point x = {vec_load(in, type, i, n), vec_splat(1)};
        point factor = {factors ? vec_load(factors, type, i, n) : vec_splat(1), vec_splat(1)};
        if (op.function == ZF_CLAMPED_SWIGLU) {
            x = clamp(x.value, -INFINITY);
            factor = clamp(factor.value, -ZF_SWIGLU_LIMIT);
            factor.value += 1;
        }
        point y = evaluate(op.function, x.value);
        if (op.backward) {
            vec d_out = vec_load(out, type, i, n);
            vec_store(d_in, type, i, n, d_out * factor.value * y.slope * x.slope);
            if (factors)
                vec_store(d_factors, type, i, n, d_out * y.value * factor.slope);
        }
        vec_store(out, type, i, n, y.value * factor.value);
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

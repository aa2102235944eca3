/* The losses and their gradients, in one visit to each row of logits. */
#include "base/integers.h"
#include "device/cpu/kernels.h"
#include "device/cpu/vector.h"

enum { SUMMED_AT_ONCE = 1024 }; /* a longer fp32 sum would lose the smallest terms */

static float greatest_of(const float *logits, int64_t n) {
    vec greatest = vec_splat(-INFINITY);
    for (int64_t i = 0; i < n; i += LANES)
        greatest = vec_select(vec_before(i, n), vec_max(vec_load(logits, ZF_FP32, i, n), greatest),
                              greatest);
    return vec_greatest(greatest);
}

/* The cap's slope where it gave `capped`, which is 1 without a cap. */
#define CAP_SLOPE(capped, cap) (1 - (capped) * (capped) * ((cap) > 0 ? 1 / ((cap) * (cap)) : 0))

/* Returns the sum of e^(logit - shift), and replaces each logit with that times the cap's slope. */
static double exponentiate(float *logits, int64_t n, float shift, float cap) {
    double total = 0;
    for (int64_t first = 0; first < n; first += SUMMED_AT_ONCE) {
        vec sum = {0};
        for (int64_t i = first; i < zf_min(first + SUMMED_AT_ONCE, n); i += LANES) {
            vec logit = vec_load(logits, ZF_FP32, i, n), power = vec_exp(logit - shift);
            vec_store(logits, ZF_FP32, i, n, cap > 0 ? power * CAP_SLOPE(logit, cap) : power);
            sum += vec_select(vec_before(i, n), power, vec_splat(0));
        }
        total += vec_sum(sum);
    }
    return total;
}

static void score_token(const zf_cross_entropy_op *op, int64_t token) {
    int64_t n = op->vocab, target = op->targets[token], d_stride = ZF_OR(op->d_stride, op->stride);
    float *logits = op->logits + token * op->stride, *results = op->results + 2 * token;
    void *d_logits = op->d_logits ? zf_element(op->d_logits, op->type, token * d_stride) : NULL;
    if (target < 0) {
        results[0] = results[1] = 0;
        if (d_logits)
            memset(d_logits, 0, (size_t)(n * zf_dtype_bytes(op->type)));
        return;
    }
    vec_soft_cap(logits, n, op->cap);
    float slope = CAP_SLOPE(logits[target], op->cap);
    float greatest = greatest_of(logits, n), shortfall = greatest - logits[target];
    double sum = exponentiate(logits, n, greatest, op->cap);
    results[0] = (float)(shortfall + log(sum));
    results[1] = shortfall == 0 ? 1 : 0;
    if (op->logsumexp)
        op->logsumexp[token] = (float)(greatest + log(sum));
    if (d_logits) {
        logits[target] = (float)(logits[target] - sum * slope);
        view_copy(view_of(d_logits, op->type, n), view_of(logits, ZF_FP32, n), 1, n,
                  (float)(op->scale / sum));
    }
}

static void differentiate_slice(const zf_cross_entropy_op *op, int64_t token) {
    int64_t n = op->vocab, target = op->targets[token] - op->first;
    float *logits = op->logits + token * op->stride;
    void *d_logits = zf_element(op->d_logits, op->type, token * ZF_OR(op->d_stride, op->stride));
    vec_soft_cap(logits, n, op->cap);
    bool has_target = target >= 0 && target < n;
    float slope = has_target ? CAP_SLOPE(logits[target], op->cap) : 0;
    exponentiate(logits, n, op->logsumexp[token], op->cap);
    if (has_target)
        logits[target] -= slope;
    view_copy(view_of(d_logits, op->type, n), view_of(logits, ZF_FP32, n), 1, n, op->scale);
}

static void score_tokens(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)scratch;
    const zf_cross_entropy_op *op = arguments;
    for (int64_t token = begin; token < end; token++)
        (op->is_slice ? differentiate_slice : score_token)(op, token);
}

ZF_CPU_KERNEL(cross_entropy) {
    return (zf_work){score_tokens, op->tokens, zf_grain(op->vocab)};
}

static void square_errors(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)scratch;
    const zf_squared_error_op *op = arguments;
    for (int64_t token = begin; token < end; token++) {
        float error = op->logits[token * op->stride] - op->targets[token];
        op->results[2 * token] = error * error;
        op->results[2 * token + 1] = 0;
        if (op->d_logits)
            vec_store(zf_element(op->d_logits, op->type, token * op->d_stride), op->type, 0, 1,
                      vec_splat(2 * op->scale * error));
    }
}

ZF_CPU_KERNEL(squared_error) {
    return (zf_work){square_errors, op->tokens, zf_grain(1)};
}

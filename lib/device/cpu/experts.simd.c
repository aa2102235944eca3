/* Routing, and the sums of the experts' results. */
#include "device/cpu/kernels.h"
#include "device/cpu/vector.h"

_Static_assert(2 * ZF_MOST_EXPERTS + 1 <= ZF_SCRATCH_FLOATS, "logits and chances fit in scratch");

static int64_t logit_count(const zf_route_op *op) {
    return op->experts + (op->gates != NULL);
}

/* Writes a token's logits as floats, and its chances. */
static void softmax(const zf_route_op *op, int64_t token, float *logits, float *chances) {
    int64_t n = op->experts;
    zf_to_floats(logits, zf_element(op->logits, op->type, token * logit_count(op)), op->type,
                 logit_count(op));
    float greatest = -INFINITY;
    for (int64_t i = 0; i < n; i++)
        greatest = logits[i] > greatest ? logits[i] : greatest;
    vec sums = {0};
    for (int64_t i = 0; i < n; i += LANES) {
        vec powers = vec_exp(vec_load(logits, ZF_FP32, i, n) - greatest);
        vec_store(chances, ZF_FP32, i, n, powers);
        sums += vec_select(vec_before(i, n), powers, (vec){0});
    }
    view row = view_of(chances, ZF_FP32, n);
    view_copy(row, row, 1, n, 1 / vec_sum(sums));
}

/* `chosen` stays in ascending order, while each later expert may push the worst out. */
static void choose(const zf_route_op *op, float *logits, int32_t *chosen) {
    for (int64_t i = 0; i < op->experts; i++)
        logits[i] = isnan(logits[i]) ? INFINITY : logits[i];
    for (int64_t expert = 0, count = 0, worst = 0; expert < op->experts; expert++) {
        if (count == op->top_k && logits[expert] <= logits[chosen[worst]])
            continue;
        if (count == op->top_k)
            memmove(chosen + worst, chosen + worst + 1, (size_t)(--count - worst) * sizeof *chosen);
        chosen[count++] = (int32_t)expert;
        worst = 0;
        for (int64_t j = 1; j < count; j++)
            worst = logits[chosen[j]] <= logits[chosen[worst]] ? j : worst;
    }
}

static void route(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    const zf_route_op *op = arguments;
    for (int64_t token = begin; token < end; token++) {
        float *chances =
            op->chances ? op->chances + token * op->experts : scratch + op->experts + 1;
        int32_t *chosen = op->chosen + token * op->top_k;
        softmax(op, token, scratch, chances);
        choose(op, scratch, chosen);
        float sum = 0;
        for (int64_t j = 0; j < op->top_k; j++)
            sum += chances[chosen[j]];
        for (int64_t j = 0; j < op->top_k; j++)
            op->weights[token * op->top_k + j] = chances[chosen[j]] / (op->normalizes ? sum : 1);
        if (op->gates)
            op->gates[token] = 1 / (1 + expf(-scratch[op->experts]));
    }
}

ZF_CPU_KERNEL(route) {
    return (zf_work){route, op->tokens, zf_grain(8 * op->experts)};
}

static void route_token_back(const zf_route_backward_op *op, int64_t token, float *d_logits) {
    const zf_route_op *of = &op->route;
    float *chances = d_logits + of->experts + 1, by_weight = 0, by_chance = 0;
    int64_t first = token * of->top_k, end = first + of->top_k;
    softmax(of, token, d_logits, chances);
    for (int64_t choice = first; choice < end; choice++)
        by_weight += of->weights[choice] * op->d_weights[choice];
    for (int64_t i = 0; op->d_chances && i < of->experts; i++)
        by_chance += chances[i] * op->d_chances[i];
    float mean = by_chance + (of->normalizes ? 0 : by_weight);
    for (int64_t i = 0; i < of->experts; i++)
        d_logits[i] = chances[i] * ((op->d_chances ? op->d_chances[i] : 0) - mean);
    for (int64_t choice = first; choice < end; choice++)
        d_logits[of->chosen[choice]] +=
            of->weights[choice] * (op->d_weights[choice] - (of->normalizes ? by_weight : 0));
    if (of->gates)
        d_logits[of->experts] = op->d_gates[token] * of->gates[token] * (1 - of->gates[token]);
    zf_from_floats(zf_element(op->d_logits, of->type, token * logit_count(of)), of->type, d_logits,
                   logit_count(of));
}

static void route_back(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    for (int64_t token = begin; token < end; token++)
        route_token_back(arguments, token, scratch);
}

ZF_CPU_KERNEL(route_backward) {
    return (zf_work){route_back, op->route.tokens, zf_grain(8 * op->route.experts)};
}

VEC_INLINE void add_row(zf_dtype type, float *sums, const void *in, int64_t n, float weight,
                        bool overwrites) {
    for (int64_t i = 0; i < n; i += LANES) {
        vec before = overwrites ? (vec){0} : vec_load(sums, ZF_FP32, i, n);
        vec_store(sums, ZF_FP32, i, n,
                  vec_fma(vec_load(in, type, i, n), vec_splat(weight), before));
    }
}

/* The first of a token's rows adds them all, so that each sum has one writer. */
static void combine(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)scratch;
    const zf_combine_op op = *(const zf_combine_op *)arguments;
    for (int64_t i = begin; i < end; i++) {
        int64_t first = op.choices ? op.choices[op.first + i] : i, token = first / op.top_k;
        if (first % op.top_k > 0 && op.places[first - 1] >= op.first)
            continue;
        for (int64_t choice = first; choice < (token + 1) * op.top_k; choice++) {
            int64_t row = op.choices ? op.places[choice] - op.first : i;
            if (row < op.rows)
                FOR_TYPE(op.type, add_row, op.sums + token * op.width,
                         zf_element(op.in, op.type, row * op.width), op.width,
                         op.weights ? op.weights[choice] : 1, op.overwrites && choice == first);
        }
    }
}

ZF_CPU_KERNEL(combine) {
    return (zf_work){combine, op->rows, zf_grain(op->width)};
}

VEC_INLINE void weigh_row(zf_dtype type, zf_weigh_op op, int64_t row) {
    int64_t n = op.width, choice = op.choices ? op.choices[row] : row;
    void *gradient = zf_element(op.gradient, type, row * n);
    void *values = zf_element(op.values, type, op.is_bias ? 0 : row * n);
    float weight = op.weights[choice];
    vec sums = {0};
    for (int64_t i = 0; i < n; i += LANES) {
        vec g = vec_load(gradient, type, i, n), x = vec_load(values, type, i, n);
        sums = vec_fma(g, x, sums);
        vec_store(gradient, type, i, n, g * weight);
        if (op.weighs_values)
            vec_store(values, type, i, n, x * weight);
    }
    op.d_weights[choice] = vec_sum(sums) + (op.is_bias ? op.d_weights[choice] : 0);
}

static void weigh(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)scratch;
    const zf_weigh_op op = *(const zf_weigh_op *)arguments;
    for (int64_t row = begin; row < end; row++)
        FOR_TYPE(op.type, weigh_row, op, row);
}

ZF_CPU_KERNEL(weigh) {
    return (zf_work){weigh, op->rows, zf_grain(op->width)};
}

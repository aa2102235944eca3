/* Top-k and top-p both keep the tokens whose weight is at least some threshold. That is found by
 * bisection, a few dozen quick passes over the vocabulary, so nothing is sorted. */
#include <float.h>

#include "device/cpu/vector.h"
#include "generate/sampling.h"

/* Not finite if any logit is NaN or infinitely large. */
static float greatest_of(const float *logits, int64_t vocab) {
    vec greatest = vec_splat(-INFINITY);
    vec_mask is_sound = ~(vec_mask){0};
    for (int64_t i = 0; i < vocab; i += LANES) {
        vec some = vec_load(logits, ZF_FP32, i, vocab);
        greatest = vec_select(vec_before(i, vocab), vec_max(some, greatest), greatest);
        is_sound &= some < INFINITY;
    }
    return vec_greatest(vec_select(is_sound, greatest, vec_splat(INFINITY)));
}

typedef enum { COUNT, MASS } measure;

/* Of the weights that are at least `threshold`, which is above 0. */
static float measure_from(const float *weights, int64_t vocab, float threshold, measure what) {
    vec sums[2] = {{0}, {0}};
    for (int64_t i = 0; i < vocab; i += 2 * LANES)
        for (int half = 0; half < 2 && i + half * LANES < vocab; half++) {
            vec some = vec_load(weights, ZF_FP32, i + half * LANES, vocab);
            sums[half] +=
                vec_select(some >= threshold, what == MASS ? some : vec_splat(1), (vec){0});
        }
    return vec_sum(sums[0] + sums[1]);
}

typedef union {
    float value;
    int32_t bits; /* positive floats are in the order of these */
} float_bits;

/* The highest threshold from `least` to 1 at which the measure still reaches `wanted`. */
static float raise_threshold(const float *weights, int64_t vocab, float least, measure what,
                             double wanted) {
    float_bits low = {least}, high = {1};
    while (low.bits < high.bits) {
        float_bits middle = {.bits = high.bits - (high.bits - low.bits) / 2};
        if (measure_from(weights, vocab, middle.value, what) >= wanted)
            low = middle;
        else
            high.bits = middle.bits - 1;
    }
    return low.value;
}

/* If rounding leaves some of the mass over, the last token that is kept gets it. */
static int32_t draw(const float *weights, int64_t vocab, float threshold, double chance) {
    double left = chance * measure_from(weights, vocab, threshold, MASS);
    int32_t chosen = 0;
    for (int32_t id = 0; id < vocab && left >= 0; id++) {
        if (weights[id] < threshold)
            continue;
        chosen = id;
        left -= weights[id];
    }
    return chosen;
}

void ZF_SIMD(zf_soft_cap)(float *logits, int64_t vocab, float cap) {
    vec_soft_cap(logits, vocab, cap);
}

int32_t ZF_SIMD(zf_choose_token)(const zf_sampling *sampling, float *logits, int64_t vocab,
                                 double chance) {
    float greatest = greatest_of(logits, vocab);
    if (!isfinite(greatest))
        return -1;
    if (sampling->temperature == 0) {
        int32_t id = 0;
        while (logits[id] < greatest)
            id++;
        return id;
    }
    float sharpness = (float)fmin(1 / sampling->temperature, FLT_MAX), threshold = FLT_MIN;
    for (int64_t i = 0; i < vocab; i += LANES) /* the likeliest token gets a weight of 1 */
        vec_store(logits, ZF_FP32, i, vocab,
                  vec_exp((vec_load(logits, ZF_FP32, i, vocab) - greatest) * sharpness));
    if (sampling->top_k > 0)
        threshold = raise_threshold(logits, vocab, threshold, COUNT, (double)sampling->top_k);
    if (sampling->top_p < 1)
        threshold = raise_threshold(logits, vocab, threshold, MASS,
                                    sampling->top_p * measure_from(logits, vocab, threshold, MASS));
    return draw(logits, vocab, threshold, chance);
}

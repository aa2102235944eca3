/* The causal depthwise convolution. A task takes a strip of the channels. */
#include "base/integers.h"
#include "device/cpu/kernels.h"
#include "device/cpu/streaming.h"

enum { STRIP = 256, BAND = 128 /* of tokens, in forward */, TOKENS_AHEAD = 4 };

/* In one strip, the inputs that a token sees, from its own back, and their weights. */
typedef struct {
    int64_t first, width; /* of the channels */
    int64_t count;
    const void *inputs[ZF_MOST_TAPS];
    float *weights; /* [taps][STRIP], from the token's own back */
} taps;

static void start_strip(taps *seen, const zf_convolve_op *op, int64_t strip, float *scratch) {
    seen->first = strip * STRIP;
    seen->width = zf_min(STRIP, op->channels - seen->first);
    seen->weights = scratch;
    memset(scratch, 0, (size_t)op->taps * STRIP * sizeof *scratch);
    view last = view_from(view_of(op->weights, op->type, op->channels), op->taps - 1, seen->first);
    last.stride = -last.stride;
    view_copy(view_of(scratch, ZF_FP32, STRIP), last, op->taps, seen->width, 1);
}

VEC_INLINE void *tail_row(const zf_convolve_op *op, int64_t token, int64_t back, int64_t channel) {
    int64_t row = op->slots[token] * op->taps + (op->positions[token] - back) % op->taps;
    return zf_element(op->tails, op->type, row * op->channels + channel);
}

VEC_INLINE void look_back(taps *seen, const zf_convolve_op *op, int64_t token) {
    bool is_single = token >= op->tokens - op->single_tokens;
    seen->count = zf_min(op->taps, op->positions[token] + 1);
    seen->inputs[0] = zf_element(op->in, op->type, token * op->in_stride + seen->first);
    for (int64_t back = 1; back < seen->count; back++)
        seen->inputs[back] = is_single
                                 ? tail_row(op, token, back, seen->first)
                                 : zf_element(seen->inputs[0], op->type, -back * op->in_stride);
}

VEC_INLINE vec strip_at(const float *rows, int64_t row, int64_t i) {
    return *(const vec *)(rows + row * STRIP + i);
}

VEC_INLINE vec weighted_sum(zf_dtype type, const taps *seen, int64_t i) {
    vec sum = {0};
    for (int64_t back = 0; back < seen->count; back++)
        sum = vec_fma(strip_at(seen->weights, back, i),
                      vec_load(seen->inputs[back], type, i, seen->width), sum);
    return sum;
}

/* Whether fewer than `taps` tokens of its sequence follow it. */
static bool is_in_tail(const zf_convolve_op *op, int64_t token) {
    int64_t later = token + op->taps;
    return later >= op->tokens - op->single_tokens ||
           op->positions[later] != op->positions[token] + op->taps;
}

VEC_INLINE void convolve_token(zf_dtype type, const zf_convolve_op *op, const taps *seen,
                               int64_t token) {
    void *out = zf_element(op->out, type, token * op->channels + seen->first);
    int64_t size = zf_dtype_bytes(type), width = seen->width;
    for (int64_t i = 0; i < width; i += LANES) {
        fetch_ahead(seen->inputs[0], (TOKENS_AHEAD * op->in_stride + i) * size);
        fetch_ahead(out, (TOKENS_AHEAD * op->channels + i) * size);
        vec x = weighted_sum(type, seen, i);
        vec_store(out, type, i, width, x / (1 + vec_exp(-x)));
    }
    if (op->tails && is_in_tail(op, token))
        memcpy(tail_row(op, token, 0, seen->first), seen->inputs[0], (size_t)(width * size));
}

static void convolve(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    const zf_convolve_op *op = arguments;
    int64_t strips = zf_divide_up(op->channels, STRIP);
    taps seen;
    for (int64_t task = begin; task < end; task++) {
        start_strip(&seen, op, task % strips, scratch);
        int64_t first = task / strips * BAND;
        for (int64_t token = first; token < zf_min(first + BAND, op->tokens); token++) {
            look_back(&seen, op, token);
            FOR_TYPE(op->type, convolve_token, op, &seen, token);
        }
    }
}

ZF_CPU_KERNEL(convolve) {
    return (zf_work){convolve, zf_divide_up(op->channels, STRIP) * zf_divide_up(op->tokens, BAND),
                     1};
}

/* `owed` [taps][STRIP] has what the later tokens have given to the gradient of this one's input,
 * and of those before it. It moves on by one token. */
VEC_INLINE void differentiate_token(zf_dtype type, const zf_convolve_backward_op *backward,
                                    const taps *seen, int64_t token, float *owed, float *sums) {
    const zf_convolve_op *op = &backward->convolve;
    const void *d_out = zf_element(backward->d_out, type, token * op->channels + seen->first);
    void *d_in = zf_element(backward->d_in, type, token * op->in_stride + seen->first);
    int64_t size = zf_dtype_bytes(type), width = seen->width, count = seen->count;
    for (int64_t i = 0; i < width; i += LANES) {
        fetch_ahead(seen->inputs[count - 1], (i - TOKENS_AHEAD * op->in_stride) * size);
        fetch_ahead(d_in, (i - TOKENS_AHEAD * op->in_stride) * size);
        fetch_ahead(d_out, (i - TOKENS_AHEAD * op->channels) * size);
        vec x = weighted_sum(type, seen, i), sigmoid = 1 / (1 + vec_exp(-x));
        vec d_x = vec_load(d_out, type, i, width) * (sigmoid + x * sigmoid * (1 - sigmoid));
        for (int64_t back = 0; back < count; back++)
            *(vec *)(sums + back * STRIP + i) += d_x * vec_load(seen->inputs[back], type, i, width);
        vec_store(d_in, type, i, width, strip_at(owed, 0, i) + d_x * strip_at(seen->weights, 0, i));
        for (int64_t back = 1; back < count; back++)
            *(vec *)(owed + (back - 1) * STRIP + i) =
                strip_at(owed, back, i) + d_x * strip_at(seen->weights, back, i);
        *(vec *)(owed + (count - 1) * STRIP + i) = (vec){0};
    }
}

/* From the last token to the first, so that an input's gradient may replace it. */
static void differentiate(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    const zf_convolve_backward_op *backward = arguments;
    const zf_convolve_op *op = &backward->convolve;
    float *owed = scratch + op->taps * STRIP, *sums = owed + op->taps * STRIP;
    taps seen;
    for (int64_t strip = begin; strip < end; strip++) {
        start_strip(&seen, op, strip, scratch);
        memset(owed, 0, 2 * (size_t)op->taps * STRIP * sizeof *owed);
        for (int64_t token = op->tokens - 1; token >= 0; token--) {
            look_back(&seen, op, token);
            FOR_TYPE(op->type, differentiate_token, backward, &seen, token, owed, sums);
        }
        for (int64_t back = 0; backward->d_weights && back < op->taps; back++) {
            float *to = backward->d_weights + (op->taps - 1 - back) * op->channels + seen.first;
            for (int64_t i = 0; i < seen.width; i++)
                to[i] = sums[back * STRIP + i] + (backward->accumulate ? to[i] : 0);
        }
    }
}

ZF_CPU_KERNEL(convolve_backward) {
    return (zf_work){differentiate, zf_divide_up(op->convolve.channels, STRIP), 1};
}

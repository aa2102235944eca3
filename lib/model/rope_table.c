#include "model/rope_table.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"

/* A family with one RoPE for all layers leaves `sliding_rope` empty. */
static bool has_sliding_rope(const zf_shape *shape) {
    return shape->sliding_rope.theta > 0;
}

static const zf_rope_settings *rope_of(const zf_shape *shape, bool slides) {
    return slides && has_sliding_rope(shape) ? &shape->sliding_rope : &shape->rope;
}

static int64_t head_size_of(const zf_shape *shape, bool slides) {
    int64_t full = shape->quirks.full_head_size;
    return !slides && full > 0 ? full : shape->head_size;
}

/* The part of the head that the frequencies are spread over. It may be odd. Proportional RoPE pairs
 * elements across the whole head, and stops its slowest waves. */
static int64_t span_of(const zf_shape *shape, bool slides) {
    const zf_rope_settings *rope = rope_of(shape, slides);
    double fraction = rope->scaling == ZF_ROPE_PROPORTIONAL ? 1 : rope->fraction;
    return (int64_t)((double)head_size_of(shape, slides) * fraction);
}

int64_t zf_rope_size(const zf_shape *shape, bool slides) {
    return (span_of(shape, slides) + 1) / 2 * 2;
}

/* Frequencies */

/* Short waves are kept, long ones are stretched, and those between get a blend. Torch divides a
 * number by a tensor as a product with its reciprocal, hence the order of the roundings. */
static float llama3_frequency(const zf_rope_settings *rope, float frequency) {
    double low = rope->low_frequency_factor, high = rope->high_frequency_factor;
    double positions = (double)rope->original_positions;
    float factor = (float)rope->factor, wavelength = 1 / frequency * (float)(2 * M_PI);
    if (wavelength < (float)(positions / high))
        return frequency;
    if (wavelength > (float)(positions / low))
        return frequency / factor;
    float blend = (1 / wavelength * (float)positions - (float)low) / (float)(high - low);
    return (1 - blend) * frequency / factor + blend * frequency;
}

/* The pair whose wave makes so many turns in the original context. */
static double pair_with_turns(const zf_rope_settings *rope, double span, double turns) {
    return span * log((double)rope->original_positions / (turns * 2 * M_PI)) /
           (2 * log(rope->theta));
}

/* YaRN blends likewise, along the pairs. `period` is the inverse of the plain frequency. */
static float yarn_frequency(const zf_rope_settings *rope, double span, int64_t pair, float period) {
    double low = pair_with_turns(rope, span, rope->beta_fast);
    double high = pair_with_turns(rope, span, rope->beta_slow);
    low = fmax(rope->truncates ? floor(low) : low, 0);
    high = fmin(rope->truncates ? ceil(high) : high, span - 1);
    float ramp = ((float)pair - (float)low) / (float)(high == low ? 0.001 : high - low);
    float kept = 1 - fminf(fmaxf(ramp, 0), 1);
    return 1 / ((float)rope->factor * period) * (1 - kept) + 1 / period * kept;
}

/* Dynamic scaling raises the base, once a sequence is longer than the model's context. */
static double base_of(const zf_rope_settings *rope, double span, double contexts) {
    if (rope->scaling != ZF_ROPE_DYNAMIC || contexts <= 1 || span <= 2)
        return rope->theta;
    return rope->theta * pow(rope->factor * (contexts - 1) + 1, span / (span - 2));
}

static float frequency_of(const zf_rope_settings *rope, double span, int64_t seq_len, int64_t pair,
                          float period) {
    switch (rope->scaling) {
    case ZF_ROPE_LINEAR:
        return 1 / period / (float)rope->factor;
    case ZF_ROPE_LLAMA3:
        return llama3_frequency(rope, 1 / period);
    case ZF_ROPE_YARN:
        return yarn_frequency(rope, span, pair, period);
    case ZF_ROPE_LONG:
        return 1 / (period * (seq_len > rope->original_positions ? rope->long_factors
                                                                 : rope->short_factors)[pair]);
    case ZF_ROPE_PROPORTIONAL:
        return pair < (int64_t)(rope->fraction * span / 2) ? 1 / period / (float)rope->factor : 0;
    case ZF_ROPE_PLAIN:
    case ZF_ROPE_DYNAMIC:
        break;
    }
    return 1 / period;
}

void zf_rope_frequencies(const zf_shape *shape, bool slides, int64_t seq_len, float *frequencies) {
    const zf_rope_settings *rope = rope_of(shape, slides);
    double span = (double)span_of(shape, slides);
    float base = (float)base_of(rope, span, (double)seq_len / (double)shape->max_positions);
    for (int64_t pair = 0; pair < zf_rope_size(shape, slides) / 2; pair++)
        frequencies[pair] =
            frequency_of(rope, span, seq_len, pair, powf(base, (float)(2 * pair) / (float)span));
}

/* Tables. Those of the layers that slide come last, and the queries' follows the keys'. */

static int64_t width_of(const zf_shape *shape, bool slides) {
    return zf_rope_size(shape, slides) * (rope_of(shape, slides)->query_beta > 0 ? 2 : 1);
}

static zf_rotation rotation_of(const zf_shape *shape, bool slides) {
    int64_t size = zf_rope_size(shape, slides);
    int64_t first = slides && has_sliding_rope(shape) ? width_of(shape, false) : 0;
    return (zf_rotation){size, .k_table = first, .q_table = first + width_of(shape, slides) - size};
}

zf_rotation zf_rope_rotation(const zf_shape *shape, int64_t layer) {
    if (shape->positions != ZF_ROTARY_POSITIONS || shape->lacks_rope[layer])
        return (zf_rotation){0};
    return rotation_of(shape, shape->slides[layer]);
}

int64_t zf_rope_tables_width(const zf_shape *shape) {
    if (shape->positions != ZF_ROTARY_POSITIONS)
        return 0;
    return width_of(shape, false) + (has_sliding_rope(shape) ? width_of(shape, true) : 0);
}

bool zf_has_short_rope(const zf_shape *shape, int64_t seq_len) {
    return shape->rope.scaling == ZF_ROPE_LONG && !has_sliding_rope(shape) &&
           seq_len > shape->rope.original_positions;
}

int64_t zf_first_rope_row(const zf_shape *shape, int64_t seq_len, int64_t length) {
    bool is_short = zf_has_short_rope(shape, seq_len) && length <= shape->rope.original_positions;
    return is_short ? seq_len * width_of(shape, false) / zf_rope_size(shape, false) : 0;
}

/* For sequences of `length` tokens. */
static void fill_tables(const zf_shape *shape, bool slides, int64_t seq_len, int64_t length,
                        float *tables) {
    const zf_rope_settings *rope = rope_of(shape, slides);
    zf_rotation rotation = rotation_of(shape, slides);
    int64_t half = rotation.size / 2;
    float *frequencies = ZF_NEW(float, half + 1);
    zf_rope_frequencies(shape, slides, length, frequencies);
    for (int64_t position = 0; position < seq_len; position++) {
        float *k = tables + rotation.k_table * seq_len + position * rotation.size;
        float *q = tables + rotation.q_table * seq_len + position * rotation.size;
        int64_t contexts = position / rope->original_positions;
        float query_scale = (float)(1 + rope->query_beta * log1p((double)contexts));
        for (int64_t i = 0; i < half; i++) {
            float angle = (float)position * frequencies[i];
            k[i] = cosf(angle) * (float)rope->magnitude;
            k[half + i] = sinf(angle) * (float)rope->magnitude;
        }
        for (int64_t i = 0; i < rotation.size; i++)
            q[i] = k[i] * query_scale;
    }
    free(frequencies);
}

void zf_rope_fill_tables(const zf_shape *shape, int64_t seq_len, float *tables) {
    fill_tables(shape, false, seq_len, seq_len, tables);
    if (has_sliding_rope(shape))
        fill_tables(shape, true, seq_len, seq_len, tables);
    if (zf_has_short_rope(shape, seq_len))
        fill_tables(shape, false, seq_len, 1, tables + seq_len * width_of(shape, false));
}

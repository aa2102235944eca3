#include "model/rope.h"

#include <math.h>

#include "base/json.h"
#include "model/field.h"

static bool read_needed(const json_t *settings, const char *key, double *number, zf_error *error) {
    if (!zf_field_value(settings, key))
        return zf_field_refuse(settings, key, "this scaling needs a number", error);
    return zf_field_positive(settings, key, number, error);
}

static bool read_llama3(const json_t *settings, zf_rope_settings *rope, zf_error *error) {
    if (!read_needed(settings, "factor", &rope->factor, error) ||
        !read_needed(settings, "low_freq_factor", &rope->low_frequency_factor, error) ||
        !read_needed(settings, "high_freq_factor", &rope->high_frequency_factor, error))
        return false;
    return rope->high_frequency_factor > rope->low_frequency_factor ||
           zf_field_refuse(settings, "high_freq_factor", "it must exceed low_freq_factor", error);
}

static bool read_scaling(const json_t *settings, zf_rope_settings *rope, zf_error *error) {
    const char *key = zf_field_value(settings, "rope_type") ? "rope_type" : "type";
    const json_t *type = zf_field_value(settings, key);
    if (!type || zf_json_is_text(type, "default"))
        return true;
    if (zf_json_is_text(type, "linear")) {
        rope->scaling = ZF_ROPE_LINEAR;
        return read_needed(settings, "factor", &rope->factor, error);
    }
    if (zf_json_is_text(type, "llama3")) {
        rope->scaling = ZF_ROPE_LLAMA3;
        return read_llama3(settings, rope, error);
    }
    return zf_field_refuse(settings, key, "the supported RoPE scalings are default, linear, llama3",
                           error);
}

/* These may stand beside the scaling or at the top of the config. */
static bool read_common(const json_t *object, zf_rope_settings *rope, zf_error *error) {
    const json_t *fraction = zf_field_value(object, "partial_rotary_factor");
    if (fraction && json_number_value(fraction) != 1)
        return zf_field_refuse(object, "partial_rotary_factor",
                               "only RoPE over the whole head is supported", error);
    return zf_field_positive(object, "rope_theta", &rope->theta, error) &&
           zf_field_count(object, "original_max_position_embeddings", 1, &rope->original_positions,
                          error);
}

static bool check_flat(json_t *settings, zf_error *error) {
    ZF_FOR_EACH_MEMBER (key, value, settings)
        if (json_is_object(value))
            return zf_field_refuse(settings, key, "RoPE must be the same in all layers", error);
    return true;
}

bool zf_rope_read(const json_t *config, zf_shape *shape, zf_error *error) {
    zf_rope_settings *rope = &shape->rope;
    rope->original_positions = shape->max_positions;
    if (!read_common(config, rope, error))
        return false;
    const json_t *old = zf_field_value(config, "rope_scaling");
    bool has_old = old && !(json_is_object(old) && json_object_size(old) == 0);
    const char *key = has_old ? "rope_scaling" : "rope_parameters";
    if (!zf_field_value(config, key))
        return true;
    json_t *settings = json_object_get(config, key);
    if (!json_is_object(settings))
        return zf_field_refuse(config, key, "expected an object or null", error);
    if (!check_flat(settings, error) || !read_common(settings, rope, error) ||
        !read_scaling(settings, rope, error))
        return zf_fail_in(error, "%s", key);
    /* For this key alone, transformers lets the top of the config win. */
    return zf_field_count(config, "original_max_position_embeddings", 1, &rope->original_positions,
                          error);
}

static json_t *describe_scaling(const zf_rope_settings *rope) {
    if (rope->scaling == ZF_ROPE_PLAIN)
        return json_null();
    if (rope->scaling == ZF_ROPE_LINEAR)
        return json_pack("{s:s, s:s, s:f}", "rope_type", "linear", "type", "linear", "factor",
                         rope->factor);
    return json_pack("{s:s, s:f, s:f, s:f, s:I}", "rope_type", "llama3", "factor", rope->factor,
                     "low_freq_factor", rope->low_frequency_factor, "high_freq_factor",
                     rope->high_frequency_factor, "original_max_position_embeddings",
                     (json_int_t)rope->original_positions);
}

void zf_rope_write(json_t *config, const zf_shape *shape) {
    json_object_del(config, "rope_parameters");
    json_object_set_new(config, "rope_theta", json_real(shape->rope.theta));
    json_object_set_new(config, "rope_scaling", describe_scaling(&shape->rope));
}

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

void zf_shape_rope_frequencies(const zf_shape *shape, float *frequencies) {
    const zf_rope_settings *rope = &shape->rope;
    for (int64_t i = 0; i < shape->head_size / 2; i++) {
        float plain = 1 / powf((float)rope->theta, (float)(2 * i) / (float)shape->head_size);
        frequencies[i] = rope->scaling == ZF_ROPE_LLAMA3 ? llama3_frequency(rope, plain)
                                                         : plain / (float)rope->factor;
    }
}

zf_rotation zf_rope_rotation(const zf_shape *shape, int64_t layer) {
    bool rotates = shape->positions == ZF_ROTARY_POSITIONS && !shape->lacks_rope[layer];
    return (zf_rotation){.size = rotates ? shape->head_size : 0};
}

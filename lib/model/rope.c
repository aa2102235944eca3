#include "model/rope.h"

#include <inttypes.h>
#include <math.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/yaml.h"
#include "model/family.h"
#include "model/rope_table.h"

static const char fraction_key[] = "partial_rotary_factor";
static const char original_key[] = "original_max_position_embeddings";
static const char full_key[] = "full_attention", sliding_key[] = "sliding_attention";

static const char *const scaling_names[] = {
    [ZF_ROPE_PLAIN] = "default",
    [ZF_ROPE_LINEAR] = "linear",
    [ZF_ROPE_LLAMA3] = "llama3",
    [ZF_ROPE_DYNAMIC] = "dynamic",
    [ZF_ROPE_YARN] = "yarn",
    [ZF_ROPE_LONG] = "longrope",
    [ZF_ROPE_PROPORTIONAL] = "proportional",
};

/* Where the settings are */

static bool has_old_spelling(const json_t *config) {
    const json_t *old = zf_field_value(config, "rope_scaling");
    return old && !(json_is_object(old) && json_object_size(old) == 0);
}

/* rope_parameters, or else the family's. The caller releases them. */
static json_t *parameters_of(const json_t *config, const zf_rope_rule *rule) {
    const json_t *given = zf_field_value(config, "rope_parameters");
    zf_error impossible;
    return given ? json_deep_copy(given)
                 : zf_yaml_parse(rule->parameters ? rule->parameters : "{}", &impossible);
}

/* A new object with the settings of the layers that slide, or of the others. Where the two differ,
 * rope_scaling is for the others alone. */
static json_t *settings_of(const json_t *config, const zf_rope_rule *rule, bool slides) {
    json_t *parameters = parameters_of(config, rule), *settings = json_object();
    if (rule->sliding_theta > 0)
        json_object_update(settings, json_object_get(parameters, slides ? sliding_key : full_key));
    else if (!has_old_spelling(config))
        json_object_update(settings, parameters);
    if (!slides)
        json_object_update(settings, json_object_get(config, "rope_scaling"));
    json_decref(parameters);
    return settings;
}

static bool check_nesting(const json_t *config, const char *key, bool is_by_layer,
                          zf_error *error) {
    const json_t *object = zf_field_value(config, key);
    if (object && !json_is_object(object))
        return zf_field_refuse(config, key, "expected an object or null", error);
    const char *wanted = is_by_layer ? "expected objects under full_attention and sliding_attention"
                                     : "RoPE must be the same in all layers";
    ZF_FOR_EACH_MEMBER (name, value, object)
        if (!json_is_null(value) && json_is_object(value) != is_by_layer) {
            zf_field_refuse(object, name, wanted, error);
            return zf_fail_in(error, "%s", key);
        }
    return true;
}

/* The scalings */

static bool read_needed(const json_t *settings, const char *key, double *number, zf_error *error) {
    if (!zf_field_value(settings, key))
        return zf_field_refuse(settings, key, "this scaling needs a number", error);
    return zf_field_positive(settings, key, number, error);
}

/* transformers takes 0 for these as if they were absent. */
static bool read_optional(const json_t *settings, const char *key, double *number,
                          zf_error *error) {
    return zf_json_is_off(json_object_get(settings, key)) ||
           zf_field_positive(settings, key, number, error);
}

static bool read_llama3(const json_t *settings, zf_rope_settings *rope, zf_error *error) {
    if (!read_needed(settings, "factor", &rope->factor, error) ||
        !read_needed(settings, "low_freq_factor", &rope->low_frequency_factor, error) ||
        !read_needed(settings, "high_freq_factor", &rope->high_frequency_factor, error))
        return false;
    return rope->high_frequency_factor > rope->low_frequency_factor ||
           zf_field_refuse(settings, "high_freq_factor", "it must exceed low_freq_factor", error);
}

static double yarn_magnitude(double factor, double mscale) {
    return factor > 1 ? 1 + 0.1 * mscale * log(factor) : 1;
}

/* A factor of null stands for the ratio of the context to the original one. */
static bool read_yarn(const json_t *settings, const zf_shape *shape, zf_rope_settings *rope,
                      zf_error *error) {
    double mscale = 0, mscale_all = 0;
    rope->factor = (double)shape->max_positions / (double)rope->original_positions;
    rope->beta_fast = 32, rope->beta_slow = 1, rope->truncates = true;
    /* transformers does not look for `truncate` in a kind of layer's own settings. */
    const char *truncate_key = shape->family->rope.sliding_theta > 0 ? NULL : "truncate";
    if ((!json_is_null(json_object_get(settings, "factor")) &&
         !read_needed(settings, "factor", &rope->factor, error)) ||
        !read_optional(settings, "beta_fast", &rope->beta_fast, error) ||
        !read_optional(settings, "beta_slow", &rope->beta_slow, error) ||
        !read_optional(settings, "mscale", &mscale, error) ||
        !read_optional(settings, "mscale_all_dim", &mscale_all, error) ||
        !zf_field_flag(settings, truncate_key, &rope->truncates, error))
        return false;
    if (rope->theta <= 1)
        return zf_refuse(error, "rope_theta: found %g; yarn needs a number above 1", rope->theta);
    rope->magnitude = mscale > 0 && mscale_all > 0 ? yarn_magnitude(rope->factor, mscale) /
                                                         yarn_magnitude(rope->factor, mscale_all)
                                                   : yarn_magnitude(rope->factor, 1);
    return zf_field_positive(settings, "attention_factor", &rope->magnitude, error);
}

static bool read_factors(const json_t *settings, const char *key, int64_t count, float *factors,
                         zf_error *error) {
    const json_t *list = json_object_get(settings, key);
    if (count > ZF_MOST_ROPE_FACTORS)
        return zf_refuse(error, "%s: longrope may rotate at most %d elements of a head", key,
                         2 * ZF_MOST_ROPE_FACTORS);
    bool is_well = zf_json_length(list) == count;
    for (int64_t i = 0; is_well && i < count; i++) {
        factors[i] = (float)json_number_value(json_array_get(list, (size_t)i));
        is_well = factors[i] > 0;
    }
    return is_well || zf_refuse(error, "%s: found %s; expected %" PRId64 " numbers above 0", key,
                                zf_json_show(list).text, count);
}

static bool read_longrope(const json_t *settings, const zf_shape *shape, bool slides,
                          zf_rope_settings *rope, zf_error *error) {
    double original = (double)rope->original_positions;
    int64_t count = zf_rope_size(shape, slides) / 2;
    rope->factor = (double)shape->max_positions / original;
    if (!zf_field_positive(settings, "factor", &rope->factor, error))
        return false;
    if (rope->factor > 1 && original > 1)
        rope->magnitude = sqrt(1 + log(rope->factor) / log(original));
    return zf_field_positive(settings, "attention_factor", &rope->magnitude, error) &&
           read_factors(settings, "short_factor", count, rope->short_factors, error) &&
           read_factors(settings, "long_factor", count, rope->long_factors, error);
}

/* mrope gives each part of the head one of three positions, which for text are all the same.
 * Phi-3's early configs call longrope su or yarn. */
static bool read_type(const json_t *settings, zf_rope_settings *rope, zf_error *error) {
    const char *key = zf_field_value(settings, "rope_type") ? "rope_type" : "type";
    const json_t *type = zf_field_value(settings, key);
    if (!type || zf_json_is_text(type, "mrope"))
        return true;
    if (zf_json_is_text(type, "su") ||
        (zf_json_is_text(type, "yarn") && zf_field_value(settings, "long_factor"))) {
        rope->scaling = ZF_ROPE_LONG;
        return true;
    }
    for (; rope->scaling < ZF_COUNT(scaling_names); rope->scaling++)
        if (zf_json_is_text(type, scaling_names[rope->scaling]))
            return true;
    return zf_field_refuse(settings, key,
                           "the supported RoPE scalings are default, linear, llama3, dynamic, "
                           "yarn, longrope, proportional",
                           error);
}

static bool read_scaling(const json_t *settings, const zf_shape *shape, bool slides,
                         zf_rope_settings *rope, zf_error *error) {
    switch (rope->scaling) {
    case ZF_ROPE_LINEAR:
    case ZF_ROPE_DYNAMIC:
        return read_needed(settings, "factor", &rope->factor, error);
    case ZF_ROPE_LLAMA3:
        return read_llama3(settings, rope, error);
    case ZF_ROPE_YARN:
        return read_yarn(settings, shape, rope, error);
    case ZF_ROPE_LONG:
        return read_longrope(settings, shape, slides, rope, error);
    case ZF_ROPE_PROPORTIONAL:
        return zf_field_positive(settings, "factor", &rope->factor, error);
    case ZF_ROPE_PLAIN:
        break;
    }
    return true;
}

/* Reading */

/* In most families transformers rotates whole heads, whatever the config says. */
static bool read_fraction(const json_t *object, const char *key, const zf_rope_rule *rule,
                          zf_rope_settings *rope, zf_error *error) {
    if (!zf_field_value(object, key))
        return true;
    rope->fraction = json_number_value(json_object_get(object, key));
    if (rope->fraction <= 0 || rope->fraction > 1)
        return zf_field_refuse(object, key, "expected a number above 0, up to 1", error);
    return rope->fraction == 1 || rule->fraction > 0 || rope->scaling == ZF_ROPE_PROPORTIONAL ||
           zf_field_refuse(object, key, "this family has RoPE over the whole head", error);
}

/* What stands at the top of the config. The settings come before it. */
static bool read_top(const json_t *config, const zf_rope_rule *rule, bool slides,
                     zf_rope_settings *rope, zf_error *error) {
    return (slides || zf_field_positive(config, "rope_theta", &rope->theta, error)) &&
           zf_field_positive(config, slides ? rule->sliding_theta_key : rule->theta_key,
                             &rope->theta, error) &&
           read_fraction(config, fraction_key, rule, rope, error) &&
           read_fraction(config, rule->fraction_key, rule, rope, error);
}

/* For the original context alone, transformers lets the top of the config win. */
static bool read_settings(const json_t *config, const json_t *settings, zf_shape *shape,
                          bool slides, zf_error *error) {
    const zf_rope_rule *rule = &shape->family->rope;
    zf_rope_settings *rope = slides ? &shape->sliding_rope : &shape->rope;
    *rope = (zf_rope_settings){.theta = slides            ? rule->sliding_theta
                                        : rule->theta > 0 ? rule->theta
                                                          : 10000,
                               .factor = 1,
                               .fraction = rule->fraction > 0 ? rule->fraction : 1,
                               .magnitude = 1,
                               .original_positions = shape->max_positions};
    const char *key = has_old_spelling(config) && !slides ? "rope_scaling" : "rope_parameters";
    int64_t original = rule->original_positions;
    if (!read_type(settings, rope, error))
        return zf_fail_in(error, "%s", key);
    if (!read_top(config, rule, slides, rope, error) ||
        !zf_field_count(config, rule->sliding_theta > 0 ? NULL : original_key, 1, &original, error))
        return false;
    bool is_well = zf_field_positive(settings, "rope_theta", &rope->theta, error) &&
                   read_fraction(settings, fraction_key, rule, rope, error) &&
                   zf_field_count(settings, original_key, 1, &rope->original_positions, error) &&
                   read_optional(settings, rule->scales_queries ? "llama_4_scaling_beta" : NULL,
                                 &rope->query_beta, error);
    if (original > 0)
        rope->original_positions = original;
    return (is_well && read_scaling(settings, shape, slides, rope, error)) ||
           zf_fail_in(error, "%s", key);
}

/* In spite of its name, no_rope_layers has 1 for a layer with RoPE. */
static bool read_layers(const json_t *config, zf_shape *shape, zf_error *error) {
    const char *key = "no_rope_layers";
    const json_t *list = zf_field_value(config, key);
    int64_t period = shape->family->rope.no_rope_period;
    if (period == 0)
        return true;
    if (!zf_field_count(config, "no_rope_layer_interval", 1, &period, error))
        return false;
    for (int64_t layer = 0; layer < shape->layers; layer++) {
        const json_t *mark = json_array_get(list, (size_t)layer);
        if (list && !json_is_integer(mark) && !json_is_boolean(mark))
            return zf_field_refuse(config, key, "expected 0 or 1 for each layer", error);
        shape->lacks_rope[layer] = list ? zf_json_is_off(mark) : (layer + 1) % period == 0;
    }
    return true;
}

bool zf_rope_read(const json_t *config, zf_shape *shape, zf_error *error) {
    const zf_rope_rule *rule = &shape->family->rope;
    bool is_by_layer = rule->sliding_theta > 0;
    bool is_well = check_nesting(config, "rope_scaling", false, error) &&
                   ((has_old_spelling(config) && !is_by_layer) ||
                    check_nesting(config, "rope_parameters", is_by_layer, error));
    for (int slides = 0; is_well && slides <= is_by_layer; slides++) {
        json_t *settings = settings_of(config, rule, slides);
        is_well = read_settings(config, settings, shape, slides, error);
        json_decref(settings);
    }
    return is_well && read_layers(config, shape, error);
}

/* Writing */

/* The settings that were read, with what readers would otherwise assume, each in its own way. */
static json_t *describe(const json_t *config, const zf_shape *shape, bool slides) {
    const zf_rope_settings *rope = slides ? &shape->sliding_rope : &shape->rope;
    json_t *settings = settings_of(config, &shape->family->rope, slides);
    json_object_del(settings, "type");
    zf_set_members(settings, "{s:s, s:f}", "rope_type", scaling_names[rope->scaling], "rope_theta",
                   rope->theta);
    if (rope->fraction < 1)
        zf_set_number(settings, fraction_key, rope->fraction);
    if (rope->scaling == ZF_ROPE_LLAMA3 || rope->scaling == ZF_ROPE_YARN ||
        rope->scaling == ZF_ROPE_LONG)
        zf_set_integer(settings, original_key, rope->original_positions);
    return settings;
}

/* Moves a setting to the config's top, where it may have a second key. */
static void lift(json_t *config, json_t *settings, const char *key, const char *second_key) {
    json_t *value = json_object_get(settings, key);
    if (value)
        json_object_set(config, key, value);
    if (value && second_key)
        json_object_set(config, second_key, value);
    json_object_del(settings, key);
}

/* Takes over `settings`. The oldest readers know only `type`, and Phi-3's refuse any key but that
 * and the two lists. Plain RoPE has no rope_scaling, unless the family would take that for YaRN. */
static void write_old_spelling(json_t *config, json_t *settings, const zf_shape *shape) {
    const zf_rope_rule *rule = &shape->family->rope;
    lift(config, settings, "rope_theta", rule->theta_key);
    if (rule->fraction > 0)
        zf_set_number(settings, fraction_key, shape->rope.fraction);
    if (rule->sliding_theta == 0)
        lift(config, settings, fraction_key, rule->fraction_key);
    bool is_plain = shape->rope.scaling == ZF_ROPE_PLAIN;
    if (!is_plain)
        zf_set_text(settings, "type", scaling_names[shape->rope.scaling]);
    if (shape->rope.scaling == ZF_ROPE_LONG && rule->original_positions > 0) {
        lift(config, settings, original_key, NULL);
        json_object_del(settings, "rope_type");
    }
    bool is_needed = !is_plain || json_object_size(settings) > 1 || rule->parameters;
    json_object_set(config, "rope_scaling", is_needed ? settings : json_null());
    json_decref(settings);
}

void zf_rope_write(json_t *config, const zf_shape *shape) {
    const zf_rope_rule *rule = &shape->family->rope;
    json_t *full = describe(config, shape, false);
    if (rule->sliding_theta == 0) {
        json_object_del(config, "rope_parameters");
        write_old_spelling(config, full, shape);
        return;
    }
    zf_set_members(config, "{s:{s:o, s:o}}", "rope_parameters", full_key, full, sliding_key,
                   describe(config, shape, true));
    json_object_del(config, "rope_scaling");
    if (rule->sliding_theta_key)
        zf_set_number(config, rule->sliding_theta_key, shape->sliding_rope.theta);
    if (!rule->parameters) /* a family whose default is nested never had the old spelling */
        write_old_spelling(config, json_copy(full), shape);
}

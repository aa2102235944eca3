#include "model/field.h"

#include <inttypes.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"

const json_t *zf_field_value(const json_t *object, const char *key) {
    const json_t *value = key ? json_object_get(object, key) : NULL;
    return json_is_null(value) ? NULL : value;
}

bool zf_field_refuse(const json_t *object, const char *key, const char *wanted, zf_error *error) {
    return zf_refuse(error, "%s: found %s; %s", key,
                     zf_json_show(json_object_get(object, key)).text, wanted);
}

bool zf_field_count(const json_t *object, const char *key, int64_t least, int64_t *count,
                    zf_error *error) {
    const json_t *value = zf_field_value(object, key);
    if (!value)
        return true;
    int64_t found = json_integer_value(value);
    if (!json_is_integer(value) || found < least || found > INT32_MAX)
        return zf_refuse(error, "%s: found %s; expected a whole number from %" PRId64 " to %d", key,
                         zf_json_show(value).text, least, INT32_MAX);
    *count = found;
    return true;
}

bool zf_field_positive(const json_t *object, const char *key, double *number, zf_error *error) {
    const json_t *value = zf_field_value(object, key);
    if (!value)
        return true;
    if (json_number_value(value) <= 0)
        return zf_field_refuse(object, key, "expected a number above 0", error);
    *number = json_number_value(value);
    return true;
}

bool zf_field_flag(const json_t *object, const char *key, bool *flag, zf_error *error) {
    const json_t *value = zf_field_value(object, key);
    if (!value)
        return true;
    if (!json_is_boolean(value))
        return zf_field_refuse(object, key, "expected true or false", error);
    *flag = json_is_true(value);
    return true;
}

bool zf_field_marks(const json_t *object, const char *key, const char *off, const char *on,
                    int64_t layers, bool *marks, zf_error *error) {
    const json_t *list = zf_field_value(object, key);
    if (list && zf_json_length(list) != layers)
        return zf_refuse(error,
                         "%s: found %s; expected an entry for each of the %" PRId64 " layers", key,
                         zf_json_show(list).text, layers);
    for (int64_t layer = 0; list && layer < layers; layer++) {
        const json_t *word = json_array_get(list, (size_t)layer);
        marks[layer] = zf_json_is_text(word, on);
        if (!marks[layer] && !zf_json_is_text(word, off))
            return zf_refuse(error, "%s: found %s; the supported types are %s, %s", key,
                             zf_json_show(word).text, off, on);
    }
    return true;
}

bool zf_json_is_text(const json_t *value, const char *text) {
    return json_is_string(value) && strcmp(json_string_value(value), text) == 0;
}

#define EACH(field, fields)                                                                        \
    for (const zf_field *const *list = (fields); *list; list++)                                    \
        for ((field) = *list; (field)->key; (field)++)

const zf_field zf_usual_fields[] = {
    ZF_FIELD("num_hidden_layers", SIZE, layers),
    ZF_FIELD("hidden_size", SIZE, hidden),
    ZF_FIELD("num_attention_heads", SIZE, heads),
    ZF_FIELD("vocab_size", SIZE, vocab),
    ZF_FIELD("max_position_embeddings", SIZE, max_positions),
    ZF_FIELD("tie_word_embeddings", FLAG, tied),
    ZF_FIELD("attention_dropout", RATE, attention_dropout),
    {0},
};

const zf_field zf_attention_bias_fields[] = {
    ZF_FIELD("attention_bias", FLAG, qkv_bias),
    ZF_FIELD("attention_bias", FLAG, output_bias),
    {0},
};

const zf_field zf_mlp_bias_fields[] = {ZF_FIELD("mlp_bias", FLAG, mlp_bias), {0}};

static bool is_whole(const zf_field *field) {
    return field->kind <= ZF_COUNT_FIELD;
}

static const void *member_of(const zf_shape *shape, const zf_field *field) {
    return (const char *)shape + field->offset;
}

zf_activation_form zf_form_of(const char *activation) {
    if (zf_ends_with(activation, "relu"))
        return ZF_RECTIFIER;
    return zf_is_one_of(activation, "gelu_new|gelu_fast|gelu_accurate|gelu_python|quick_gelu")
               ? ZF_SPELT_OUT
               : ZF_ONE_KERNEL;
}

static bool read_rate(const json_t *object, const char *key, double *rate, zf_error *error) {
    const json_t *value = zf_field_value(object, key);
    if (!value)
        return true;
    *rate = json_number_value(value);
    return (json_is_number(value) && *rate >= 0 && *rate < 1) ||
           zf_field_refuse(object, key, "expected a number from 0 to below 1", error);
}

static bool read_cap(const json_t *object, const char *key, double *cap, zf_error *error) {
    if (json_is_null(json_object_get(object, key)))
        *cap = 0;
    return zf_field_positive(object, key, cap, error);
}

static bool read_activation(const json_t *object, const char *key, zf_activation_form *form,
                            zf_error *error) {
    const json_t *value = zf_field_value(object, key);
    if (value && !json_is_string(value))
        return zf_field_refuse(object, key, "expected a name such as silu or gelu", error);
    if (value)
        *form = zf_form_of(json_string_value(value));
    return true;
}

static bool read_value(const json_t *object, const char *key, zf_field_kind kind, void *member,
                       zf_error *error) {
    switch (kind) {
    case ZF_SIZE_OR_NULL_FIELD:
        if (json_is_null(json_object_get(object, key)))
            *(int64_t *)member = 0;
        return zf_field_count(object, key, 1, member, error);
    case ZF_SIZE_FIELD:
    case ZF_COUNT_FIELD:
        return zf_field_count(object, key, kind == ZF_SIZE_FIELD, member, error);
    case ZF_NUMBER_FIELD:
        return zf_field_positive(object, key, member, error);
    case ZF_RATE_FIELD:
        return read_rate(object, key, member, error);
    case ZF_FLAG_FIELD:
        return zf_field_flag(object, key, member, error);
    case ZF_CAP_FIELD:
        return read_cap(object, key, member, error);
    case ZF_ACTIVATION_FIELD:
        break;
    }
    return read_activation(object, key, member, error);
}

static bool read_field(const json_t *object, const zf_field *field, zf_shape *shape,
                       zf_error *error) {
    const json_t *value = zf_field_value(object, field->key),
                 *other = zf_field_value(object, field->alias);
    if (value && other && !json_equal(value, other))
        return zf_refuse(error, "%s (%s) and %s (%s) name the same size; keep one", field->key,
                         zf_json_show(value).text, field->alias, zf_json_show(other).text);
    return read_value(object, other ? field->alias : field->key, field->kind,
                      (char *)shape + field->offset, error);
}

bool zf_fields_read(const json_t *object, const zf_fields fields, zf_shape *shape,
                    zf_error *error) {
    const zf_field *field;
    EACH (field, fields) {
        if (!read_field(object, field, shape, error))
            return false;
    }
    return true;
}

void zf_fields_write(json_t *object, const zf_fields fields, const zf_shape *shape) {
    const zf_field *field;
    EACH (field, fields) {
        const void *member = member_of(shape, field);
        if (field->kind == ZF_SIZE_FIELD && *(const int64_t *)member == 0)
            continue; /* it follows from the others, or the model has no such part */
        if (is_whole(field))
            zf_set_integer(object, field->key, *(const int64_t *)member);
        else if (field->kind == ZF_NUMBER_FIELD || field->kind == ZF_RATE_FIELD)
            json_object_set_new(object, field->key, json_real(*(const double *)member));
        else if (field->kind == ZF_FLAG_FIELD)
            json_object_set_new(object, field->key, json_boolean(*(const bool *)member));
    }
}

void zf_fields_set_dropout(const zf_fields fields, zf_shape *shape, double rate) {
    const zf_field *field;
    EACH (field, fields) {
        if (field->kind == ZF_RATE_FIELD && strstr(field->key, "drop"))
            *(double *)((char *)shape + field->offset) = rate;
    }
}

const char *zf_fields_key(const zf_fields fields, const zf_shape *shape, const void *member) {
    const zf_field *field;
    EACH (field, fields) {
        if (member_of(shape, field) == member)
            return field->key;
    }
    return NULL;
}

const int64_t *zf_fields_largest(const zf_fields fields, const zf_shape *shape) {
    const int64_t *largest = &shape->hidden;
    const zf_field *field;
    EACH (field, fields) {
        const int64_t *member = member_of(shape, field);
        if (is_whole(field) && *member > *largest)
            largest = member;
    }
    return largest;
}

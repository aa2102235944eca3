/* Reading the fields of a config.json or of the short form: one at a time, or by a table that maps
 * keys to the members of a shape. A key that is NULL, absent or null leaves the result as it was.
 * An error names the key and what was found. */
#ifndef ZF_MODEL_FIELD_H
#define ZF_MODEL_FIELD_H

#include <jansson.h>
#include <stddef.h>

#include "model/shape.h"

/* The value, or NULL if it is absent or null. */
const json_t *zf_field_value(const json_t *object, const char *key);

/* From `least` to INT32_MAX, the widest matrix that cuBLAS takes. */
bool zf_field_count(const json_t *object, const char *key, int64_t least, int64_t *count,
                    zf_error *error);

bool zf_field_positive(const json_t *object, const char *key, double *number, zf_error *error);
bool zf_field_flag(const json_t *object, const char *key, bool *flag, zf_error *error);

/* A list of the words `off` and `on`, one for each layer. */
bool zf_field_marks(const json_t *object, const char *key, const char *off, const char *on,
                    int64_t layers, bool *marks, zf_error *error);

/* Whether `value` is this string. */
bool zf_json_is_text(const json_t *value, const char *text);

/* Fails with "KEY: found VALUE; WANTED". */
bool zf_field_refuse(const json_t *object, const char *key, const char *wanted, zf_error *error);

/* Null leaves a member as it was, unless its kind says otherwise. */
typedef enum {
    ZF_SIZE_FIELD,         /* from 1 */
    ZF_SIZE_OR_NULL_FIELD, /* from 1; null gives 0 */
    ZF_COUNT_FIELD,        /* from 0 */
    ZF_NUMBER_FIELD,       /* above 0 */
    ZF_RATE_FIELD,         /* from 0 to below 1 */
    ZF_FLAG_FIELD,
    ZF_CAP_FIELD,        /* above 0; null gives 0 */
    ZF_ACTIVATION_FIELD, /* a name gives a zf_activation_form */
} zf_field_kind;

typedef struct {
    const char *key, *alias;
    zf_field_kind kind;
    size_t offset;
} zf_field;

/* A row, as in ZF_FIELD("hidden_size", SIZE, hidden). An alias is a second key for the same. */
#define ZF_ALIASED(key, alias, kind, member)                                                       \
    { key, alias, ZF_##kind##_FIELD, offsetof(zf_shape, member) }
#define ZF_FIELD(key, kind, member) ZF_ALIASED(key, NULL, kind, member)

/* Lists of fields. An empty row ends a list, and NULL ends the lists. */
typedef const zf_field *zf_fields[7];

/* Keys that many families spell alike: the main sizes, attention_bias and mlp_bias. */
extern const zf_field zf_usual_fields[], zf_attention_bias_fields[], zf_mlp_bias_fields[];

bool zf_fields_read(const json_t *object, const zf_fields fields, zf_shape *shape, zf_error *error);

/* Writes the members that their keys can give back exactly. */
void zf_fields_write(json_t *object, const zf_fields fields, const zf_shape *shape);

void zf_fields_set_dropout(const zf_fields fields, zf_shape *shape, double rate);

/* The key that sets a member of `shape`, or NULL. */
const char *zf_fields_key(const zf_fields fields, const zf_shape *shape, const void *member);

/* The largest whole number that has a field. */
const int64_t *zf_fields_largest(const zf_fields fields, const zf_shape *shape);

/* The form of an activation function, by transformers' name for it. */
zf_activation_form zf_form_of(const char *activation);

#endif

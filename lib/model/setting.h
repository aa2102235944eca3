/* One typed value of a JSON object. A key that is NULL, absent or null leaves the result as it was.
 * An error names the key and what was found. */
#ifndef ZF_MODEL_SETTING_H
#define ZF_MODEL_SETTING_H

#include <jansson.h>
#include <stdint.h>

#include "base/error.h"

/* The value, or NULL in those three cases. */
const json_t *zf_setting(const json_t *object, const char *key);

/* From `least` to INT32_MAX, the widest matrix that cuBLAS takes. */
bool zf_setting_count(const json_t *object, const char *key, int64_t least, int64_t *count,
                      zf_error *error);

bool zf_setting_positive(const json_t *object, const char *key, double *number, zf_error *error);
bool zf_setting_flag(const json_t *object, const char *key, bool *flag, zf_error *error);

/* A list of the words `off` and `on`, one for each layer. */
bool zf_setting_marks(const json_t *object, const char *key, const char *off, const char *on,
                      int64_t layers, bool *marks, zf_error *error);

/* Whether `value` is this string. */
bool zf_setting_is(const json_t *value, const char *text);

/* Fails with "KEY: found VALUE; WANTED". */
bool zf_setting_refuse(const json_t *object, const char *key, const char *wanted, zf_error *error);

#endif

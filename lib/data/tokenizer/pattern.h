/* The regular expressions of tokenizer.json, which are written for Oniguruma, run by PCRE2. */
#ifndef ZF_DATA_TOKENIZER_PATTERN_H
#define ZF_DATA_TOKENIZER_PATTERN_H

#include "data/tokenizer/part.h"

typedef struct zf_pattern zf_pattern;

/* A construct that the two libraries read differently is translated, or refused by name. */
zf_pattern *zf_pattern_compile(const char *source, zf_error *error);

/* The String or Regex in a part's "pattern", which errors call `key`. `part` must outlive it.
 */
zf_pattern *zf_pattern_read(const json_t *part, const char *key, zf_error *error);

/* Finds the first match at or after `from`. With none, both ends are `text.size`. */
bool zf_pattern_find(zf_pattern *pattern, zf_span text, int64_t from, int64_t *start, int64_t *end,
                     zf_error *error);

typedef struct {
    char text[24];
} zf_pattern_version;

zf_pattern_version zf_pattern_unicode_version(void);

void zf_pattern_free(zf_pattern *pattern);

#endif

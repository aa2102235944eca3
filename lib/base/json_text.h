/* Parsing untrusted JSON. A parsed value takes up to a hundred times its text's size, so its depth
 * and its number of parts are checked first. */
#ifndef ZF_BASE_JSON_TEXT_H
#define ZF_BASE_JSON_TEXT_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

/* json_loadb for text from outside: a value that is nested too deeply, or has too many parts, is
 * refused unparsed, at position 0. `syntax` may be NULL. */
json_t *zf_json_parse(const char *text, int64_t size, size_t flags, json_error_t *syntax);

/* A new reference to the value that a JSON string spells, as a table's cell may, or NULL if it
 * spells none. Any other value is returned itself. */
json_t *zf_json_unwrap(json_t *value, size_t flags);

/* U+FFFF, which replaces an unpaired surrogate such as \ud83d: half of a character. */
#define ZF_HALF_CHARACTER "\xef\xbf\xbf"

/* zf_json_parse for what Python writes and Jansson refuses. NaN and the infinities become null, and
 * an integer beyond 64 bits a real. An unpaired surrogate is an error if `has_half` is NULL;
 * otherwise it becomes ZF_HALF_CHARACTER and sets `*has_half`. */
json_t *zf_json_parse_loosely(const char *text, int64_t size, size_t flags, bool *has_half,
                              json_error_t *syntax);

/* Says whether the text ends inside its first value, which so far is within the limits. */
bool zf_json_runs_on(const char *text, int64_t size);

/* The length of the first value, unparsed; `size` if its end is not in sight. */
int64_t zf_json_value_length(const char *text, int64_t size);

#endif

/* JSON as text. Parsed, it takes up to a hundred times the room, so it is measured first. */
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

/* Takes the place of an escape such as \ud83d that is half of a character. It is a noncharacter. */
#define ZF_HALF_CHARACTER "\xef\xbf\xbf"

/* The same for what Python writes and Jansson refuses. NaN and the infinities become null, and an
 * integer beyond 64 bits a real. Half of a character is an error if `has_half` is NULL. Otherwise
 * it becomes ZF_HALF_CHARACTER, and that is set. */
json_t *zf_json_parse_loosely(const char *text, int64_t size, size_t flags, bool *has_half,
                              json_error_t *syntax);

/* Says whether the text ends inside its first value, with no fault or excess in sight. */
bool zf_json_runs_on(const char *text, int64_t size);

/* The length of the first value, unparsed; `size` if its end is not in sight. */
int64_t zf_json_value_length(const char *text, int64_t size);

#endif

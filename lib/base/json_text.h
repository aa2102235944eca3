/* JSON as text. Parsed, it takes up to a hundred times the room, so it is measured first. */
#ifndef ZF_BASE_JSON_TEXT_H
#define ZF_BASE_JSON_TEXT_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

/* json_loadb for text from outside: a value that is nested too deeply, or has too many parts, is
 * refused unparsed, at position 0. `syntax` may be NULL. */
json_t *zf_json_parse(const char *text, int64_t size, size_t flags, json_error_t *syntax);

/* Says whether the text ends inside its first value, with no fault or excess in sight. */
bool zf_json_runs_on(const char *text, int64_t size);

/* Respells each integer beyond 64 bits, which Jansson refuses, as a real of the same length. */
void zf_json_widen(char *text);

#endif

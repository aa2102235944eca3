/* JSON files, and the versioned documents that the tools pipe to each other. */
#ifndef ZF_BASE_JSON_H
#define ZF_BASE_JSON_H

#include <jansson.h>
#include <stdio.h>

#include "base/error.h"

/* Reads a JSON file, or stdin for "-". The error names the file and the line. As Python
 * writes them, NaN and the infinities are read as null, and an integer beyond 64 bits as a real. */
json_t *zf_json_read(const char *path, zf_error *error);

/* The same for a file that must hold an object, and may be up to ZF_LARGEST_FILE instead of
 * ZF_LARGEST_DOCUMENT. */
json_t *zf_json_read_object(const char *path, zf_error *error);

/* Writes `value` and a newline, indented or on one line, and flushes. Numbers keep 15 digits, so
 * what a person typed comes back as typed. */
bool zf_json_print(FILE *stream, const json_t *value, bool indented, zf_error *error);

/* Writes a JSON file, indented, which appears whole or not at all. */
bool zf_json_save(const char *path, const json_t *value, zf_error *error);

/* A number, or null for one that is not finite. */
json_t *zf_json_number(double value);

/* A new string from a string or an integer, since a name may look like a number. Otherwise NULL. */
json_t *zf_json_name(const json_t *value);

/* An object's value for a key: "", 0 or false if it is missing or of another type. */
const char *zf_text_at(const json_t *object, const char *key);
double zf_number_at(const json_t *object, const char *key);
bool zf_flag_at(const json_t *object, const char *key);

/* Says whether a value is false or the number 0. */
static inline bool zf_json_is_off(const json_t *value) {
    return json_is_false(value) || (json_is_number(value) && json_number_value(value) == 0);
}

/* Like json_equal, but NULL equals NULL, and 0 equals 0.0, which tools like jq mix up. */
bool zf_json_same(json_t *a, json_t *b);

/* The first key that two objects do not hold the same value for, or NULL. */
const char *zf_json_differing_key(json_t *a, json_t *b);

/* New arrays of an object's keys, and of its values. They are empty for anything else. */
json_t *zf_json_keys(json_t *object);
json_t *zf_json_members(json_t *object);

/* A value as a message shows it: compact JSON, cut short if long; "nothing" for NULL. */
typedef struct {
    char text[80];
} zf_json_excerpt;

zf_json_excerpt zf_json_show(const json_t *value);

/* An object holding only "schema": "zf.NAME/1". */
json_t *zf_document_new(const char *name);

/* Accepts a "zf.NAME/1" document, and refuses any other kind or a later version by name. */
bool zf_document_check(const json_t *document, const char *name, zf_error *error);

/* zf_json_read and zf_document_check. Empty input is blamed on the tool before this one. */
json_t *zf_document_read(const char *path, const char *name, zf_error *error);

#endif

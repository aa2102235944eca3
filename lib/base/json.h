/* JSON files, and the versioned documents that the tools pipe to each other. */
#ifndef ZF_BASE_JSON_H
#define ZF_BASE_JSON_H

#include <jansson.h>
#include <stdint.h>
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
int64_t zf_integer_at(const json_t *object, const char *key);
bool zf_flag_at(const json_t *object, const char *key);

/* An object's or an array's string: NULL if it is missing or of another type. */
const char *zf_string_at(const json_t *object, const char *key);
const char *zf_string_in(const json_t *array, size_t index);

void zf_set_text(json_t *object, const char *key, const char *text);
void zf_set_number(json_t *object, const char *key, double value); /* as zf_json_number */
void zf_set_integer(json_t *object, const char *key, json_int_t value);
void zf_add_text(json_t *array, const char *text);

/* These take json_pack's arguments: an object whose members are set, or an item to append. */
#define zf_set_members(object, ...) json_object_update_new(object, json_pack(__VA_ARGS__))
#define zf_add_item(array, ...) json_array_append_new(array, json_pack(__VA_ARGS__))

/* Loops over an array that declare their variable: a borrowed item, or its zf_string_in. The outer
 * `for` runs once, only to declare the index, so `break` works as usual. */
#define ZF_JSON_LOOP(type, name, array, get)                                                       \
    for (size_t name##_index = 0, name##_once = 1; name##_once; name##_once = 0)                   \
        for (type name;                                                                            \
             name##_index < json_array_size(array) && ((name) = get(array, name##_index), true);   \
             name##_index++)
#define ZF_FOR_EACH_ITEM(name, array) ZF_JSON_LOOP(json_t *, name, array, json_array_get)
#define ZF_FOR_EACH_TEXT(name, array) ZF_JSON_LOOP(const char *, name, array, zf_string_in)

/* json_object_foreach, with its two variables declared in the same way. */
#define ZF_FOR_EACH_MEMBER(key, value, object)                                                     \
    for (const char *(key), *key##_once = ""; key##_once; key##_once = NULL)                       \
        for (json_t * (value); key##_once; key##_once = NULL)                                      \
    json_object_foreach((json_t *)(object), key, value)

static inline int64_t zf_json_length(const json_t *array) {
    return (int64_t)json_array_size(array);
}

/* `value` if it is wanted. Otherwise NULL, and it is released. */
static inline json_t *zf_json_keep_if(bool is_wanted, json_t *value) {
    if (!is_wanted)
        json_decref(value);
    return is_wanted ? value : NULL;
}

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

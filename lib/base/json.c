#include "base/json.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/json_text.h"
#include "base/path.h"
#include "base/syntax.h"
#include "base/text.h"

#define DUMP_FLAGS (JSON_ENCODE_ANY | JSON_REAL_PRECISION(15))

static json_t *read_json(const char *path, int64_t most_bytes, const char *if_empty,
                         zf_error *error) {
    zf_bytes text;
    if (!zf_file_read_text(path, most_bytes, &text, error))
        return NULL;
    json_error_t syntax;
    json_t *value = zf_json_parse_loosely(text.data, text.size, JSON_ALLOW_NUL, NULL, &syntax);
    if (text.data[strspn(text.data, " \t\r\n")] == '\0')
        zf_refuse(error, "%s: %s", zf_path_shown(path), if_empty);
    else if (!value)
        zf_refuse(error, "%s: line %d: not valid JSON%s: %s", zf_path_shown(path), syntax.line,
                  json_error_code(&syntax) == json_error_premature_end_of_input
                      ? " (is it cut off?)"
                      : "",
                  syntax.text);
    if (!value)
        zf_hint_at_cause(text.data, syntax.line, error);
    free(text.data);
    return value;
}

json_t *zf_json_read(const char *path, zf_error *error) {
    return read_json(path, ZF_LARGEST_DOCUMENT, "the file is empty", error);
}

json_t *zf_json_read_object(const char *path, zf_error *error) {
    json_t *value = read_json(path, ZF_LARGEST_FILE, "the file is empty", error);
    if (!value || json_is_object(value))
        return value;
    zf_refuse(error, "%s: expected an object, found %s; get a fresh copy of the file", path,
              zf_json_show(value).text);
    json_decref(value);
    return NULL;
}

bool zf_json_print(FILE *stream, const json_t *value, bool indented, zf_error *error) {
    size_t flags = DUMP_FLAGS | (indented ? JSON_INDENT(2) : 0);
    if (json_dumpf(value, stream, flags) != 0 || fputc('\n', stream) == EOF || fflush(stream) != 0)
        return zf_fail(error, ZF_FAILED, "cannot write the output: %m");
    return true;
}

bool zf_json_save(const char *path, const json_t *value, zf_error *error) {
    zf_new_file file;
    if (!zf_new_file_open(&file, path, error))
        return false;
    if (zf_json_print(file.stream, value, true, error))
        return zf_new_file_commit(&file, error);
    zf_new_file_discard(&file);
    return zf_fail_in(error, "%s", path);
}

json_t *zf_json_number(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

json_t *zf_json_name(const json_t *value) {
    if (json_is_integer(value))
        return json_string(zf_json_show(value).text);
    return json_is_string(value) ? json_deep_copy(value) : NULL;
}

const char *zf_text_at(const json_t *object, const char *key) {
    const char *text = zf_string_at(object, key);
    return text ? text : "";
}

double zf_number_at(const json_t *object, const char *key) {
    return json_number_value(json_object_get(object, key));
}

bool zf_flag_at(const json_t *object, const char *key) {
    return json_equal(json_object_get(object, key), json_true());
}

int64_t zf_integer_at(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

const char *zf_string_at(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

const char *zf_string_in(const json_t *array, size_t index) {
    return json_string_value(json_array_get(array, index));
}

void zf_set_text(json_t *object, const char *key, const char *text) {
    json_object_set_new(object, key, json_string(text));
}

void zf_set_number(json_t *object, const char *key, double value) {
    json_object_set_new(object, key, zf_json_number(value));
}

void zf_set_integer(json_t *object, const char *key, json_int_t value) {
    json_object_set_new(object, key, json_integer(value));
}

void zf_add_text(json_t *array, const char *text) {
    json_array_append_new(array, json_string(text));
}

static bool same_elements(json_t *a, json_t *b) {
    for (size_t i = 0; i < json_array_size(a); i++)
        if (!zf_json_same(json_array_get(a, i), json_array_get(b, i)))
            return false;
    return json_array_size(a) == json_array_size(b);
}

bool zf_json_same(json_t *a, json_t *b) {
    if (json_is_object(a) && json_is_object(b))
        return !zf_json_differing_key(a, b);
    if (json_is_array(a) && json_is_array(b))
        return same_elements(a, b);
    if (json_is_number(a) && json_is_number(b) && json_typeof(a) != json_typeof(b))
        return json_number_value(a) == json_number_value(b);
    return a == b || json_equal(a, b);
}

const char *zf_json_differing_key(json_t *a, json_t *b) {
    ZF_FOR_EACH_MEMBER (key, value, a)
        if (!zf_json_same(value, json_object_get(b, key)))
            return key;
    ZF_FOR_EACH_MEMBER (key, value, b)
        if (!json_object_get(a, key))
            return key;
    return NULL;
}

json_t *zf_json_keys(json_t *object) {
    json_t *keys = json_array();
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at))
        json_array_append_new(keys, json_string_nocheck(json_object_iter_key(at)));
    return keys;
}

json_t *zf_json_members(json_t *object) {
    json_t *members = json_array();
    ZF_FOR_EACH_MEMBER (key, member, object)
        json_array_append(members, member);
    return members;
}

/* Stops the dump when the excerpt is full: the value may be of any size. */
static int add_to_excerpt(const char *text, size_t size, void *context) {
    zf_json_excerpt *excerpt = context;
    size_t used = strlen(excerpt->text), room = sizeof excerpt->text - 1 - used;
    memcpy(excerpt->text + used, text, size < room ? size : room);
    if (size <= room)
        return 0;
    memcpy(excerpt->text + sizeof excerpt->text - sizeof "...", "...", sizeof "...");
    return -1;
}

zf_json_excerpt zf_json_show(const json_t *value) {
    zf_json_excerpt excerpt = {""};
    json_dump_callback(value, add_to_excerpt, &excerpt, DUMP_FLAGS | JSON_ENSURE_ASCII);
    return *excerpt.text ? excerpt : (zf_json_excerpt){"nothing"};
}

json_t *zf_document_new(const char *name) {
    return json_pack("{s:o}", "schema", json_sprintf("zf.%s/1", name));
}

bool zf_document_check(const json_t *document, const char *name, zf_error *error) {
    const char *schema = zf_string_at(document, "schema");
    if (!schema)
        return zf_refuse(error, "expected a zf.%s/1 document, found no \"schema\"", name);
    char prefix[64];
    snprintf(prefix, sizeof prefix, "zf.%s/", name);
    if (!zf_starts_with(schema, prefix))
        return zf_refuse(error, "expected a %s1 document, found %s", prefix, schema);
    if (strcmp(schema + strlen(prefix), "1") != 0)
        return zf_refuse(error, "found %s, and this version reads %s1; upgrade zf", schema, prefix);
    return true;
}

json_t *zf_document_read(const char *path, const char *name, zf_error *error) {
    json_t *document =
        read_json(path, ZF_LARGEST_DOCUMENT, "empty; did the command that writes it fail?", error);
    if (document && !zf_document_check(document, name, error)) {
        zf_error_prefix(error, "%s", zf_path_shown(path));
        json_decref(document);
        return NULL;
    }
    return document;
}

#include "base/members.h"

#include <math.h>
#include <string.h>

#include "base/json.h"
#include "base/syntax.h"
#include "base/text.h"
#include "base/units.h"

static bool read_text(const json_t *value, const char **text, zf_error *error) {
    if (json_string_length(value) == 0)
        return zf_refuse(error, "expected text, found %s%s", zf_json_show(value).text,
                         json_is_number(value) ? "; put it in quotes" : "");
    *text = json_string_value(value);
    return true;
}

static bool is_quoted_number(const json_t *value) {
    json_t *number =
        json_is_string(value) ? zf_numeral_value(json_string_value(value), ZF_YAML_NUMERAL) : NULL;
    bool is_number = number != NULL;
    json_decref(number);
    return is_number;
}

static bool read_number(const zf_member *row, const json_t *value, void *member, zf_error *error) {
    double number = json_number_value(value);
    bool is_whole = row->kind == ZF_MEMBER_INTEGER;
    if (!json_is_number(value) || number < row->minimum || number > row->maximum ||
        (is_whole && number != floor(number)))
        return zf_refuse(error, "expected a %snumber from %.10g to %.10g, found %s%s",
                         is_whole ? "whole " : "", row->minimum, row->maximum,
                         zf_json_show(value).text,
                         is_quoted_number(value) ? "; remove the quotes" : "");
    if (is_whole)
        *(int64_t *)member = (int64_t)number;
    else
        *(double *)member = number;
    return true;
}

static bool read_bytes(const zf_member *row, const json_t *value, int64_t *bytes, zf_error *error) {
    zf_json_excerpt shown = zf_json_show(value);
    if (!zf_parse_bytes(json_is_string(value) ? json_string_value(value) : shown.text, bytes,
                        error))
        return false;
    return (double)*bytes >= row->minimum ||
           zf_refuse(error, "%s is only %s; write a size with its unit, like 24GiB", shown.text,
                     zf_show_bytes(*bytes).text);
}

static bool read_member(const zf_member *row, json_t *value, void *member, zf_error *error) {
    switch (row->kind) {
    case ZF_MEMBER_TEXT:
        return read_text(value, member, error);
    case ZF_MEMBER_BYTES:
        return read_bytes(row, value, member, error);
    case ZF_MEMBER_VALUE:
        *(json_t **)member = value;
        return true;
    default:
        return read_number(row, value, member, error);
    }
}

bool zf_members_read(const json_t *mapping, const zf_member *rows, int64_t row_count, void *target,
                     zf_error *error) {
    if (!json_is_object(mapping))
        return zf_refuse(error, "expected a mapping with keys such as %s, found %s", rows[0].key,
                         zf_json_show(mapping).text);
    for (const zf_member *row = rows; row < rows + row_count; row++) {
        json_t *value = json_object_get(mapping, row->key);
        if (!value || json_is_null(value)) {
            if (row->is_required)
                return zf_refuse(error, "%s: missing, and it is required", row->key);
        } else if (!read_member(row, value, (char *)target + row->offset, error)) {
            return zf_fail_in(error, "%s", row->key);
        }
    }
    return true;
}

static bool check_key(const char *key, const zf_member *rows, int64_t row_count, zf_error *error) {
    zf_suggestion suggestion = {.word = key};
    for (int64_t i = 0; i < row_count; i++) {
        if (strcmp(key, rows[i].key) == 0)
            return true;
        zf_suggestion_offer(&suggestion, rows[i].key);
    }
    if (suggestion.nearest)
        return zf_refuse(error, "%s: unknown key; did you mean %s?", key, suggestion.nearest);
    zf_refuse(error, "%s: unknown key; the keys are %s", key, rows[0].key);
    for (int64_t i = 1; i < row_count; i++)
        zf_refuse(error, "%s, %s", error->message, rows[i].key);
    return false;
}

bool zf_members_read_all(const json_t *mapping, const zf_member *rows, int64_t row_count,
                         void *target, zf_error *error) {
    ZF_FOR_EACH_MEMBER (key, value, mapping)
        if (!check_key(key, rows, row_count, error))
            return false;
    return zf_members_read(mapping, rows, row_count, target, error);
}

#include "data/tokenizer/part.h"

#include <stdarg.h>

#include "base/bounds.h"

enum { MOST_STEPS = 64 }; /* each is a pass over all the text, and may be a level of recursion */

static bool read_part(const zf_part_kind *kind, const json_t *part, void *stage, int *steps,
                      zf_error *error);

static bool read_sequence(const zf_part_kind *kind, const json_t *members, void *stage, int *steps,
                          zf_error *error) {
    if (!json_is_array(members))
        return zf_part_damaged(error, kind->members_key, "a list", members);
    ZF_FOR_EACH_ITEM (member, members)
        if (!read_part(kind, member, stage, steps, error))
            return false;
    return true;
}

static bool read_part(const zf_part_kind *kind, const json_t *part, void *stage, int *steps,
                      zf_error *error) {
    if (!part || json_is_null(part))
        return true;
    const char *type = zf_text_at(part, "type");
    if (!*type)
        return zf_part_damaged(error, kind->noun, "an object with a \"type\"", part);
    if (strcmp(type, "Sequence") == 0)
        return read_sequence(kind, json_object_get(part, kind->members_key), stage, steps, error);
    if (++*steps > MOST_STEPS)
        return zf_refuse(error, "the %s is " ZF_OVER_LIMIT("%d steps"), kind->noun, MOST_STEPS);
    for (int64_t i = 0; i < kind->type_count; i++)
        if (strcmp(type, kind->types[i].name) == 0)
            return kind->types[i].read(stage, part, error);
    return zf_part_refuse(error, "the %s %s", type, kind->noun);
}

bool zf_part_read(const zf_part_kind *kind, const json_t *part, void *stage, zf_error *error) {
    return read_part(kind, part, stage, &(int){0}, error);
}

bool zf_part_refuse(zf_error *error, const char *format, ...) {
    char what[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    return zf_refuse(error,
                     "%s is not supported; zf reads BPE and WordPiece tokenizers "
                     "(see zf-model(5)). Tokenize the text beforehand: "
                     "{\"input_ids\": [...]} records work with any model",
                     what);
}

bool zf_part_damaged(zf_error *error, const char *key, const char *expected, const json_t *found) {
    return zf_refuse(error, "%s: expected %s, found %s; get a fresh copy of the file", key,
                     expected, zf_json_show(found).text);
}

zf_span zf_part_span(const json_t *string) {
    const char *text = json_string_value(string);
    return zf_span_at(text ? text : "", (int64_t)json_string_length(string));
}

int32_t zf_part_id(const json_t *value) {
    json_int_t id = json_is_integer(value) ? json_integer_value(value) : -1;
    return id >= 0 && id <= INT32_MAX ? (int32_t)id : -1;
}

/* Old files have no "type"; their fields tell. */
const char *zf_part_model_type(const json_t *model) {
    if (*zf_text_at(model, "type"))
        return zf_text_at(model, "type");
    if (json_object_get(model, "max_input_chars_per_word"))
        return "WordPiece";
    return json_object_get(model, "unk_id") ? "Unigram" : "BPE";
}

/* Text and token records, and what all kinds share. */
#include "data/records.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/integers.h"
#include "base/json.h"
#include "base/json_text.h"
#include "base/text.h"

bool zf_expect_text(const json_t *value, const char *name, zf_error *error) {
    if (!json_is_string(value))
        return zf_fail(error, ZF_BAD_INPUT, "%s: expected a string, found %s", name,
                       zf_json_show(value).text);
    return strlen(json_string_value(value)) == json_string_length(value) ||
           zf_fail(error, ZF_BAD_INPUT, "%s: holds a NUL character (\\u0000); remove it", name);
}

json_t *zf_list_field(const zf_record_fields *fields, zf_record_role role, const char *items,
                      zf_error *error) {
    json_t *value = fields->values[role];
    json_t *list =
        json_is_string(value)
            ? zf_json_parse(json_string_value(value), (int64_t)json_string_length(value), 0, NULL)
            : json_incref(value);
    if (json_is_array(list))
        return list;
    json_decref(list);
    zf_error_set(error, ZF_BAD_INPUT, "%s: expected a %slist of %s, found %s", fields->names[role],
                 fields->is_row ? "JSON " : "", items, zf_json_show(value).text);
    return NULL;
}

bool zf_read_text_record(zf_reader *reader, const zf_record_fields *fields, zf_error *error) {
    const json_t *text = fields->values[ZF_ROLE_TEXT];
    if (!json_is_string(text))
        return zf_expect_text(text, fields->names[ZF_ROLE_TEXT], error);
    if (json_string_length(text) > 0)
        return zf_read_document(reader, json_string_value(text), (int64_t)json_string_length(text),
                                error);
    zf_summary_count(&reader->summary, ZF_DROPPED_EMPTY_TEXT, fields->names[ZF_ROLE_TEXT]);
    return true;
}

static bool read_list(const zf_reader *reader, const zf_record_fields *fields, zf_record_role role,
                      zf_ids *ids, zf_error *error) {
    bool are_labels = role == ZF_ROLE_TOKEN_LABELS;
    int64_t vocab = reader->model->shape.vocab;
    json_t *list = zf_list_field(fields, role, "token ids", error);
    bool read = list != NULL;
    for (size_t i = 0; read && i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        double id = json_is_number(item) ? json_number_value(item) : ZF_NO_TOKEN;
        read = (id >= 0 && id < (double)vocab && id == floor(id)) ||
               (are_labels && id == ZF_NO_LABEL) ||
               zf_fail(error, ZF_BAD_INPUT,
                       "%s[%zu]: expected %san id in the model's vocabulary (0 to %" PRId64
                       "), found %s",
                       fields->names[role], i, are_labels ? "-100 or " : "", vocab - 1,
                       zf_json_show(item).text);
        if (read)
            zf_ids_add(ids, (int32_t)id);
    }
    json_decref(list);
    return read;
}

bool zf_read_ids(zf_reader *reader, const zf_record_fields *fields, zf_error *error) {
    return read_list(reader, fields, ZF_ROLE_IDS, &reader->ids, error);
}

static bool refuse_length(const char *name, int64_t found, const zf_ids *ids, const char *advice,
                          zf_error *error) {
    return zf_fail(error, ZF_BAD_INPUT,
                   "%s: expected one for each of the %" PRId64 " input_ids, found %" PRId64 "%s",
                   name, ids->count, found, advice);
}

static bool read_labels(zf_reader *reader, const zf_record_fields *fields, zf_error *error) {
    if (!fields->values[ZF_ROLE_TOKEN_LABELS])
        return true;
    if (json_is_number(fields->values[ZF_ROLE_TOKEN_LABELS]))
        return zf_fail(error, ZF_BAD_INPUT,
                       "labels: expected a list of token ids, found %s; a class needs --task "
                       "classify",
                       zf_json_show(fields->values[ZF_ROLE_TOKEN_LABELS]).text);
    if (!read_list(reader, fields, ZF_ROLE_TOKEN_LABELS, &reader->labels, error))
        return false;
    return reader->labels.count == reader->ids.count ||
           refuse_length("labels", reader->labels.count, &reader->ids,
                         "; do not shift them, and write -100 for none", error);
}

/* Records are packed, so padding that stayed would be attended to like any other token. */
bool zf_remove_padding(zf_reader *reader, const zf_record_fields *fields, zf_error *error) {
    if (!fields->values[ZF_ROLE_MASK])
        return true;
    zf_ids *ids = &reader->ids, *labels = &reader->labels;
    json_t *mask = zf_list_field(fields, ZF_ROLE_MASK, "ones and zeros", error);
    bool is_sound =
        mask && ((int64_t)json_array_size(mask) == ids->count ||
                 refuse_length("attention_mask", (int64_t)json_array_size(mask), ids, "", error));
    int64_t kept = 0;
    for (int64_t i = 0; is_sound && i < ids->count; i++) {
        if (zf_json_is_off(json_array_get(mask, (size_t)i)))
            continue;
        if (labels->count > 0)
            labels->items[kept] = labels->items[i];
        ids->items[kept++] = ids->items[i];
    }
    json_decref(mask);
    if (is_sound && kept < ids->count)
        zf_summary_note(&reader->summary, "leaving out the padding, where attention_mask is 0");
    ids->count = kept;
    labels->count = zf_min(labels->count, kept);
    return is_sound;
}

bool zf_add_record(zf_reader *reader, zf_loss loss, zf_error *error) {
    const int32_t *labels = reader->labels.count > 0 ? reader->labels.items : NULL;
    int64_t length = zf_min(reader->ids.count, reader->seq_len), targets = 0;
    for (int64_t i = 1; i < length; i++)
        targets += !labels || labels[i] != ZF_NO_LABEL;
    if (targets == 0) {
        zf_summary_count(&reader->summary, loss, NULL);
        return true;
    }
    if (length < reader->ids.count)
        zf_summary_count(&reader->summary, ZF_CUT_TO_FIT, NULL);
    reader->summary.untrained_tokens += length - 1 - targets;
    return zf_dataset_append(reader->dataset, reader->ids.items, labels, length, 0, error);
}

bool zf_read_token_record(zf_reader *reader, const zf_record_fields *fields, zf_error *error) {
    return zf_read_ids(reader, fields, error) && read_labels(reader, fields, error) &&
           zf_remove_padding(reader, fields, error) &&
           zf_add_record(reader, ZF_DROPPED_NO_TARGET, error);
}

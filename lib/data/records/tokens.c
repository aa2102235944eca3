/* Records that come as token ids, with optional labels and masks, as transformers and TRL save
 * them. */
#include <inttypes.h>
#include <math.h>

#include "base/integers.h"
#include "base/json.h"
#include "data/records/kinds.h"

/* Whether it is a whole number, from 0 on. */
static bool is_below(const json_t *item, int64_t limit) {
    double number = json_number_value(item);
    return json_is_number(item) && number >= 0 && number < (double)limit && number == floor(number);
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
        read = is_below(item, vocab) || (are_labels && id == ZF_NO_LABEL) ||
               zf_refuse(error,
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

static bool refuse_length(const char *name, int64_t found, const zf_ids *ids, const char *advice,
                          zf_error *error) {
    return zf_refuse(error,
                     "%s: expected one for each of the %" PRId64 " input_ids, found %" PRId64 "%s",
                     name, ids->count, found, advice);
}

static bool read_labels(zf_reader *reader, const zf_record_fields *fields, zf_error *error) {
    if (!fields->values[ZF_ROLE_TOKEN_LABELS])
        return true;
    if (json_is_number(fields->values[ZF_ROLE_TOKEN_LABELS]))
        return zf_refuse(error,
                         "labels: expected a list of token ids, found %s; a class needs --task "
                         "classify",
                         zf_json_show(fields->values[ZF_ROLE_TOKEN_LABELS]).text);
    if (!read_list(reader, fields, ZF_ROLE_TOKEN_LABELS, &reader->labels, error))
        return false;
    return reader->labels.count == reader->ids.count ||
           refuse_length("labels", reader->labels.count, &reader->ids,
                         "; do not shift them, and write -100 for none", error);
}

/* A new reference to a mask that has a number or a boolean for each of the reader's `ids`. */
static json_t *read_mask(const zf_reader *reader, const zf_record_fields *fields,
                         zf_record_role role, zf_error *error) {
    const char *name = fields->names[role];
    json_t *mask = zf_list_field(fields, role, "ones and zeros", error);
    int64_t count = zf_json_length(mask);
    bool is_sound =
        mask && (count == reader->ids.count || refuse_length(name, count, &reader->ids, "", error));
    for (size_t i = 0; is_sound && i < json_array_size(mask); i++) {
        const json_t *item = json_array_get(mask, i);
        is_sound = json_is_boolean(item) ||
                   (json_is_number(item) && json_number_value(item) >= 0) ||
                   zf_refuse(error, "%s[%zu]: expected 1 or 0, found %s", name, i,
                             zf_json_show(item).text);
    }
    return zf_json_keep_if(is_sound, mask);
}

/* As in TRL, a token is trained only if its label and every mask allow it. */
static bool apply_loss_mask(zf_reader *reader, const zf_record_fields *fields, zf_record_role role,
                            zf_error *error) {
    if (!fields->values[role])
        return true;
    json_t *mask = read_mask(reader, fields, role, error);
    if (reader->labels.count == 0)
        zf_ids_add_all(&reader->labels, &reader->ids);
    for (size_t i = 0; i < json_array_size(mask); i++)
        if (zf_json_is_off(json_array_get(mask, i)))
            reader->labels.items[i] = ZF_NO_LABEL;
    json_decref(mask);
    return mask != NULL;
}

/* Takes out of the reader's record each token whose attention_mask is 0. Records are
 * packed, so padding that stayed would be attended to like any other token. */
static bool remove_padding(zf_reader *reader, const zf_record_fields *fields, zf_error *error) {
    if (!fields->values[ZF_ROLE_MASK])
        return true;
    json_t *mask = read_mask(reader, fields, ZF_ROLE_MASK, error);
    if (!mask)
        return false;
    zf_ids *ids = &reader->ids, *labels = &reader->labels, *types = &reader->token_types;
    int64_t kept = 0;
    for (int64_t i = 0; i < ids->count; i++) {
        if (zf_json_is_off(json_array_get(mask, (size_t)i)))
            continue;
        if (labels->count > 0)
            labels->items[kept] = labels->items[i];
        if (types->count > 0)
            types->items[kept] = types->items[i];
        ids->items[kept++] = ids->items[i];
    }
    json_decref(mask);
    if (kept < ids->count)
        zf_summary_note(&reader->summary, "leaving out the padding, where attention_mask is 0");
    ids->count = kept;
    labels->count = zf_min(labels->count, kept);
    types->count = zf_min(types->count, kept);
    return true;
}

bool zf_read_token_record(zf_reader *reader, const zf_record_fields *fields, zf_error *error) {
    return read_list(reader, fields, ZF_ROLE_IDS, &reader->ids, error) &&
           read_labels(reader, fields, error) &&
           apply_loss_mask(reader, fields, ZF_ROLE_COMPLETION_MASK, error) &&
           apply_loss_mask(reader, fields, ZF_ROLE_ASSISTANT_MASK, error) &&
           remove_padding(reader, fields, error) &&
           zf_add_record(reader, ZF_DROPPED_NO_TARGET, error);
}

static bool read_token_types(zf_reader *reader, const zf_record_fields *fields, zf_error *error) {
    const char *name = fields->names[ZF_ROLE_TOKEN_TYPES];
    int64_t known = reader->model->shape.quirks.token_types;
    if (name && known == 0)
        zf_summary_note(&reader->summary, "the model has no token types, so it ignores %s", name);
    if (!fields->values[ZF_ROLE_TOKEN_TYPES] || known == 0)
        return true;
    json_t *list = zf_list_field(fields, ZF_ROLE_TOKEN_TYPES, "token types", error);
    int64_t count = zf_json_length(list);
    bool read =
        list && (count == reader->ids.count || refuse_length(name, count, &reader->ids, "", error));
    for (size_t i = 0; read && i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        read = is_below(item, known) ||
               zf_refuse(error, "%s[%zu]: expected a type below the model's %" PRId64 ", found %s",
                         name, i, known, zf_json_show(item).text);
        if (read)
            zf_ids_add(&reader->token_types, (int32_t)json_number_value(item));
    }
    json_decref(list);
    return read;
}

bool zf_read_labelled_tokens(zf_reader *reader, const zf_record_fields *fields, zf_error *error) {
    if (!read_list(reader, fields, ZF_ROLE_IDS, &reader->ids, error) ||
        !read_token_types(reader, fields, error) || !remove_padding(reader, fields, error))
        return false;
    return reader->ids.count == 0
               ? zf_reader_drop(reader, ZF_DROPPED_EMPTY_TEXT, fields->names[ZF_ROLE_IDS])
               : zf_add_labelled(reader, fields, error);
}

/* Records to classify. They are cut as transformers cuts them, and get no end token. */
#include <stdlib.h>

#include "base/integers.h"
#include "base/text.h"
#include "data/records.h"

static bool add_labelled(zf_reader *reader, const zf_record_fields *fields, zf_error *error) {
    int64_t length = zf_min(reader->ids.count, reader->seq_len);
    int32_t seen;
    if (!zf_classes_count(&reader->classes, fields->values[ZF_ROLE_LABEL], &reader->summary, length,
                          &seen, error))
        return zf_fail_in(error, "%s", fields->names[ZF_ROLE_LABEL]);
    if (seen == ZF_NO_CLASS) {
        zf_summary_count(&reader->summary, ZF_DROPPED_UNLABELLED, fields->names[ZF_ROLE_LABEL]);
        return true;
    }
    if (length < reader->ids.count)
        zf_summary_count(&reader->summary, ZF_CUT_TO_FIT, NULL);
    return zf_dataset_append(reader->dataset, reader->ids.items, NULL, length, seen, error);
}

static bool drop_empty(zf_reader *reader, const char *field) {
    zf_summary_count(&reader->summary, ZF_DROPPED_EMPTY_TEXT, field);
    return true;
}

bool zf_read_labelled_tokens(zf_reader *reader, const zf_record_fields *fields, zf_error *error) {
    if (!zf_read_ids(reader, fields, error) || !zf_remove_padding(reader, fields, error))
        return false;
    return reader->ids.count == 0 ? drop_empty(reader, fields->names[ZF_ROLE_IDS])
                                  : add_labelled(reader, fields, error);
}

/* The longer text gives way first. An odd token goes to it too, or to the second of equals. */
static void share_room(zf_ids *first, zf_ids *second, int64_t room) {
    zf_ids *shorter = first->count <= second->count ? first : second;
    zf_ids *longer = shorter == first ? second : first;
    shorter->count = zf_min(shorter->count, room / 2);
    longer->count = room - shorter->count;
}

static void frame_texts(zf_reader *reader, zf_ids texts[2], int64_t count) {
    const zf_post_processor *frame = zf_tokenizer_post_processor(reader->tokenizer);
    int64_t room = reader->seq_len - count * (frame->before.count + frame->after.count);
    if (room >= count && texts[0].count + texts[1].count > room) {
        zf_summary_count(&reader->summary, ZF_CUT_TO_FIT, NULL);
        share_room(&texts[0], &texts[1], room);
    }
    for (int64_t i = 0; i < count; i++) {
        zf_ids_add_all(&reader->ids, &frame->before);
        zf_ids_add_all(&reader->ids, &texts[i]);
        zf_ids_add_all(&reader->ids, &frame->after);
    }
}

bool zf_read_labelled_text(zf_reader *reader, const zf_record_fields *fields, zf_error *error) {
    int64_t count = fields->names[ZF_ROLE_TEXT_PAIR] ? 2 : 1;
    json_t *const *values = &fields->values[ZF_ROLE_TEXT];
    const char *const *names = &fields->names[ZF_ROLE_TEXT];
    for (int64_t i = 0; i < count; i++) {
        if (!zf_expect_text(values[i], names[i], error))
            return false;
        if (zf_is_blank(json_string_value(values[i])))
            return drop_empty(reader, names[i]);
    }
    zf_ids texts[2] = {0};
    bool read = zf_reader_open_tokenizer(reader, error);
    for (int64_t i = 0; read && i < count; i++)
        read = zf_encode_unframed(reader, values[i], &texts[i], error);
    if (read)
        frame_texts(reader, texts, count);
    free(texts[0].items);
    free(texts[1].items);
    if (!read || !zf_reader_check_ids(reader, &reader->ids, error))
        return false;
    return reader->ids.count == 0 ? drop_empty(reader, names[0])
                                  : add_labelled(reader, fields, error);
}

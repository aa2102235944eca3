/* Records of plain text: documents to model, and texts or pairs of texts to classify. Text that was
 * formatted for training often spells out its BOS and EOS tokens, which are then not added a second
 * time. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/integers.h"
#include "base/text.h"
#include "data/records/kinds.h"

typedef struct {
    int32_t id; /* or ZF_NO_TOKEN */
    int64_t size;
} spelt_token;

/* Which of `tokens` the text spells out at its start or its end. BOS and EOS tokens are written in
 * brackets, so most texts need no search. */
static spelt_token find_spelt(const zf_reader *reader, const zf_ids *tokens, const char *text,
                              int64_t size, bool at_end) {
    bool has_bracket = size > 0 && strchr("<>[]", text[at_end ? size - 1 : 0]);
    for (int64_t i = 0; has_bracket && i < tokens->count; i++) {
        const char *token = zf_tokenizer_added_text(reader->tokenizer, tokens->items[i]);
        int64_t length = token ? (int64_t)strlen(token) : 0;
        if (token && length <= size &&
            memcmp(at_end ? text + size - length : text, token, (size_t)length) == 0)
            return (spelt_token){tokens->items[i], length};
    }
    return (spelt_token){ZF_NO_TOKEN, 0};
}

/* Encodes a text, without the white space outside a spelt BOS or stop token (ChatML ends a turn
 * with a newline), so that the token ends up first or last. */
static bool encode_spelt(zf_reader *reader, const char *text, int64_t size, zf_ids *ids,
                         zf_error *error) {
    zf_tokenizer *tokenizer = reader->tokenizer;
    int64_t start = ids->count, inner_size = size;
    const char *inner = zf_trim(text, &inner_size), *end = text + size;
    if (find_spelt(reader, &zf_tokenizer_post_processor(tokenizer)->before, inner, inner_size,
                   false)
            .size)
        text = inner;
    spelt_token stop = find_spelt(reader, zf_tokenizer_stops(tokenizer), inner, inner_size, true);
    if (stop.size > 0)
        end = inner + inner_size;
    if (!zf_tokenizer_encode(tokenizer, text, end - text, false, ids, error))
        return false;
    if (stop.size == 0 || (ids->count > start && ids->items[ids->count - 1] == stop.id))
        return true;
    /* Llama 2's first tokenizer.json finds its "</s>" only after a space. */
    ids->count = start;
    if (!zf_tokenizer_encode(tokenizer, text, end - text - stop.size, false, ids, error))
        return false;
    zf_ids_add(ids, stop.id);
    return true;
}

/* Appends a string's ids, less any copies that it holds of the tokens that the tokenizer puts
 * around a text. The tokenizer is open. */
static bool encode_bare(zf_reader *reader, const json_t *text, zf_ids *ids, zf_error *error) {
    const zf_post_processor *post_processor = zf_tokenizer_post_processor(reader->tokenizer);
    int64_t start = ids->count;
    if (!encode_spelt(reader, json_string_value(text), (int64_t)json_string_length(text), ids,
                      error))
        return false;
    zf_ids_remove_copies(ids, start, &post_processor->before);
    while (ids->count - post_processor->after.count >= start &&
           zf_ids_have_at(ids, ids->count - post_processor->after.count, &post_processor->after))
        ids->count -= post_processor->after.count;
    return true;
}

/* Leaves exactly one stop token at the end: the text's own if it has one, or else EOS. */
static void end_once(const zf_reader *reader, zf_ids *ids) {
    if (ids->count == 0 || !zf_tokenizer_stops_at(reader->tokenizer, ids->items[ids->count - 1])) {
        if (reader->end_of_text != ZF_NO_TOKEN)
            zf_ids_add(ids, (int32_t)reader->end_of_text);
        return;
    }
    while (ids->count > 2 && ids->items[ids->count - 2] == ids->items[ids->count - 1])
        ids->count--;
}

bool zf_read_text_record(zf_reader *reader, const zf_record_fields *fields, zf_error *error) {
    const json_t *text = fields->values[ZF_ROLE_TEXT];
    if (!json_is_string(text))
        return zf_expect_text(text, fields->names[ZF_ROLE_TEXT], error);
    if (json_string_length(text) == 0)
        return zf_reader_drop(reader, ZF_DROPPED_EMPTY_TEXT, fields->names[ZF_ROLE_TEXT]);
    if (!zf_reader_open_tokenizer(reader, error))
        return false;
    const zf_post_processor *post_processor = zf_tokenizer_post_processor(reader->tokenizer);
    zf_ids *ids = &reader->ids;
    zf_ids_add_all(ids, &post_processor->before);
    if (!encode_bare(reader, text, ids, error))
        return false;
    zf_ids_add_all(ids, &post_processor->after);
    end_once(reader, ids);
    return zf_add_document(reader, ids, error);
}

/* Texts to classify. They are truncated as transformers does it, and get no EOS token. */

/* transformers' longest_first. An odd token goes to the longer text, or to the second of equals. */
static void truncate_pair(zf_ids *first, zf_ids *second, int64_t room) {
    zf_ids *shorter = first->count <= second->count ? first : second;
    zf_ids *longer = shorter == first ? second : first;
    shorter->count = zf_min(shorter->count, room / 2);
    longer->count = room - shorter->count;
}

/* Leaves room for so many special tokens. */
static bool truncate_texts(zf_reader *reader, zf_ids texts[2], int64_t count, int64_t special) {
    int64_t room = reader->seq_len - special;
    if (room >= count && texts[0].count + texts[1].count > room) {
        zf_summary_count(&reader->summary, ZF_CUT_TO_FIT, NULL);
        truncate_pair(&texts[0], &texts[1], room);
    }
    return room >= count;
}

/* Each text gets the tokens that a single one does. */
static void join_texts(zf_reader *reader, zf_ids texts[2], int64_t count) {
    const zf_post_processor *post_processor = zf_tokenizer_post_processor(reader->tokenizer);
    truncate_texts(reader, texts, count,
                   count * (post_processor->before.count + post_processor->after.count));
    for (int64_t i = 0; i < count; i++) {
        zf_ids_add_all(&reader->ids, &post_processor->before);
        zf_ids_add_all(&reader->ids, &texts[i]);
        zf_ids_add_all(&reader->ids, &post_processor->after);
    }
}

/* An encoder was pretrained on its tokenizer's forms. With one token type, it needs none named. */
static bool put_in_form(zf_reader *reader, zf_ids texts[2], int64_t count, zf_error *error) {
    const zf_text_form *form = &zf_tokenizer_post_processor(reader->tokenizer)->forms[count - 1];
    int64_t known_types = reader->model->shape.quirks.token_types;
    bool has_types = known_types > 1 && zf_tokenizer_gives_types(reader->tokenizer);
    if (form->ids.count == 0)
        return zf_refuse(error, "the tokenizer's post_processor has no sound form for a pair of "
                                "texts; get a fresh copy of tokenizer.json");
    if (!truncate_texts(reader, texts, count, form->ids.count - count))
        return zf_refuse(error,
                         "seq_len is %" PRId64 ", which leaves no room for text beside the "
                         "tokenizer's special tokens; raise --seq-len",
                         reader->seq_len);
    for (int64_t i = 0; i < form->ids.count; i++) {
        int32_t id = form->ids.items[i], type = form->types.items[i];
        if (id >= 0)
            zf_ids_add(&reader->ids, id);
        else
            zf_ids_add_all(&reader->ids, &texts[id == ZF_SECOND_TEXT]);
        if (has_types && type >= known_types)
            return zf_refuse(error,
                             "the tokenizer gives the token type %d, and the model's "
                             "type_vocab_size is %" PRId64,
                             type, known_types);
        while (has_types && reader->token_types.count < reader->ids.count)
            zf_ids_add(&reader->token_types, type);
    }
    return true;
}

bool zf_read_labelled_text(zf_reader *reader, const zf_record_fields *fields, zf_error *error) {
    int64_t count = fields->names[ZF_ROLE_TEXT_PAIR] ? 2 : 1;
    json_t *const *values = &fields->values[ZF_ROLE_TEXT];
    const char *const *names = &fields->names[ZF_ROLE_TEXT];
    for (int64_t i = 0; i < count; i++) {
        if (!zf_expect_text(values[i], names[i], error))
            return false;
        if (zf_is_blank(json_string_value(values[i])))
            return zf_reader_drop(reader, ZF_DROPPED_EMPTY_TEXT, names[i]);
    }
    zf_ids texts[2] = {0};
    bool read = zf_reader_open_tokenizer(reader, error);
    for (int64_t i = 0; read && i < count; i++)
        read = encode_bare(reader, values[i], &texts[i], error);
    if (read && zf_is_encoder(&reader->model->shape) &&
        zf_tokenizer_post_processor(reader->tokenizer)->forms[0].ids.count > 0)
        read = put_in_form(reader, texts, count, error);
    else if (read)
        join_texts(reader, texts, count);
    free(texts[0].items);
    free(texts[1].items);
    if (!read || !zf_reader_check_ids(reader, &reader->ids, error))
        return false;
    return reader->ids.count == 0 ? zf_reader_drop(reader, ZF_DROPPED_EMPTY_TEXT, names[0])
                                  : zf_add_labelled(reader, fields, error);
}

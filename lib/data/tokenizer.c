#include "data/tokenizer.h"

#include <stdlib.h>
#include <utf8proc.h>

#include "data/tokenizer/classes.h"
#include "data/tokenizer/files.h"
#include "data/tokenizer/pattern.h"
#include "data/tokenizer/pipeline.h"
#include "model/folder.h"

enum { NO_ID = -1 };

struct zf_tokenizer {
    zf_pipeline for_text, for_chats;
    zf_bpe *bpe; /* NULL for plain bytes */
    zf_post_processor frame;
    json_t *settings;
    json_t *special_ids; /* by the settings' names */
    json_t *named_tokens, *added;
    zf_ids stops;
};

/* The tokenizers package wants every flag to be written. */
static void list_added(zf_tokenizer *tokenizer, const json_t *list, const json_t *vocab) {
    static const char *const FLAGS[] = {"single_word", "lstrip", "rstrip", "normalized", "special"};
    tokenizer->added = json_array();
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *given = json_array_get(list, i);
        const char *content = zf_part_text(given, "content");
        json_t *entry =
            json_pack("{s:i, s:s}", "id", zf_pipeline_id(&tokenizer->for_text, vocab, content),
                      "content", content);
        for (int64_t j = 0; j < ZF_COUNT(FLAGS); j++)
            json_object_set_new(entry, FLAGS[j], json_boolean(zf_part_flag(given, FLAGS[j])));
        json_array_append_new(tokenizer->added, entry);
    }
}

static void find_special_ids(zf_tokenizer *tokenizer, const json_t *vocab) {
    const char *name;
    json_t *token;
    json_object_foreach(tokenizer->settings, name, token) {
        const char *content = zf_token_content(token);
        int32_t id = content ? zf_pipeline_id(&tokenizer->for_text, vocab, content) : NO_ID;
        if (id != NO_ID)
            json_object_set_new(tokenizer->special_ids, name, json_integer(id));
    }
}

/* add_bos_token and add_eos_token, where they are given, overrule the post-processor. */
static void follow_setting(zf_tokenizer *tokenizer, const char *flag, const char *name,
                           zf_ids *side) {
    const json_t *adds = json_object_get(tokenizer->settings, flag);
    int32_t id = zf_tokenizer_special_id(tokenizer, name);
    if (id == NO_ID || !json_is_boolean(adds))
        return;
    if (json_is_true(adds) && side->count == 0)
        zf_ids_add(side, id);
    else if (json_is_false(adds) && side->count == 1 && side->items[0] == id)
        side->count = 0;
}

static bool read_chat_pipeline(zf_tokenizer *tokenizer, json_t *file, const char *model_type,
                               zf_error *error) {
    json_t *rebuilt = zf_class_rebuild(file, tokenizer->settings, model_type);
    bool read = zf_pipeline_read(&tokenizer->for_chats, rebuilt, error);
    json_decref(rebuilt);
    if (!read ||
        tokenizer->for_chats.splitter.is_byte_level == tokenizer->for_text.splitter.is_byte_level)
        return read;
    zf_pipeline_free(&tokenizer->for_chats); /* the class does not belong to this vocabulary */
    tokenizer->for_chats = (zf_pipeline){0};
    return zf_pipeline_read(&tokenizer->for_chats, file, error);
}

static bool read_stages(zf_tokenizer *tokenizer, json_t *file, const char *model_type,
                        zf_error *error) {
    const json_t *model = json_object_get(file, "model");
    if (!zf_bpe_check(model, error) || !zf_pipeline_read(&tokenizer->for_text, file, error) ||
        !read_chat_pipeline(tokenizer, file, model_type, error) ||
        !zf_post_processor_read(&tokenizer->frame, json_object_get(file, "post_processor"), error))
        return false;
    find_special_ids(tokenizer, json_object_get(model, "vocab"));
    list_added(tokenizer, json_object_get(file, "added_tokens"), json_object_get(model, "vocab"));
    tokenizer->named_tokens = zf_class_named_tokens(tokenizer->settings, model_type);
    follow_setting(tokenizer, "add_bos_token", "bos_token", &tokenizer->frame.before);
    follow_setting(tokenizer, "add_eos_token", "eos_token", &tokenizer->frame.after);
    tokenizer->bpe = zf_bpe_read(model, tokenizer->for_text.splitter.is_byte_level, error);
    return tokenizer->bpe;
}

zf_tokenizer *zf_tokenizer_open(const char *folder, const char *model_type, zf_error *error) {
    return zf_tokenizer_open_adding(folder, model_type, NULL, error);
}

zf_tokenizer *zf_tokenizer_open_adding(const char *folder, const char *model_type,
                                       const json_t *new_tokens, zf_error *error) {
    zf_tokenizer_files files;
    bool read = zf_tokenizer_files_read(&files, folder, model_type, new_tokens, error);
    zf_tokenizer *tokenizer = ZF_NEW(zf_tokenizer, 1);
    tokenizer->settings = json_incref(files.settings);
    tokenizer->special_ids = json_object();
    read = read && (read_stages(tokenizer, files.file, model_type, error) ||
                    zf_fail_in(error, "%s", files.path));
    zf_tokenizer_files_free(&files);
    if (read)
        return tokenizer;
    zf_tokenizer_free(tokenizer);
    return NULL;
}

zf_tokenizer *zf_tokenizer_of_bytes(void) {
    return ZF_NEW(zf_tokenizer, 1);
}

static bool encode(zf_tokenizer *tokenizer, zf_pipeline *pipeline, zf_span text, zf_tokens tokens,
                   zf_error *error) {
    if (tokenizer->bpe)
        return zf_pipeline_encode(pipeline, tokenizer->bpe, text, tokens, error);
    for (int64_t i = 0; i < text.size; i++)
        zf_tokens_add(tokens, (unsigned char)text.data[i], text, i + 1);
    return true;
}

bool zf_tokenizer_encode(zf_tokenizer *tokenizer, const char *text, int64_t size, bool framed,
                         zf_ids *ids, zf_error *error) {
    if (framed)
        zf_ids_add_all(ids, &tokenizer->frame.before);
    if (!encode(tokenizer, &tokenizer->for_text, zf_span_at(text, size), (zf_tokens){ids, NULL},
                error))
        return false;
    if (framed)
        zf_ids_add_all(ids, &tokenizer->frame.after);
    return true;
}

bool zf_tokenizer_encode_chat(zf_tokenizer *tokenizer, const char *text, int64_t size, zf_ids *ids,
                              zf_ids *ends, zf_error *error) {
    if (size > INT32_MAX)
        return zf_fail(error, ZF_BAD_INPUT, "a record of 2 GiB or more is too long; split it");
    int32_t *offsets = ZF_NEW(int32_t, size);
    for (int32_t i = 0; i < size; i++)
        offsets[i] = i + 1;
    bool encoded = encode(tokenizer, &tokenizer->for_chats, (zf_span){text, size, offsets},
                          (zf_tokens){ids, ends}, error);
    free(offsets);
    return encoded;
}

const zf_post_processor *zf_tokenizer_post_processor(const zf_tokenizer *tokenizer) {
    return &tokenizer->frame;
}

const char *zf_tokenizer_special(const zf_tokenizer *tokenizer, const char *name) {
    return zf_token_content(json_object_get(tokenizer->settings, name));
}

json_t *zf_tokenizer_named_tokens(const zf_tokenizer *tokenizer) {
    return tokenizer->named_tokens;
}

int32_t zf_tokenizer_special_id(const zf_tokenizer *tokenizer, const char *name) {
    return zf_part_id(json_object_get(tokenizer->special_ids, name));
}

json_t *zf_tokenizer_added(const zf_tokenizer *tokenizer) {
    return tokenizer->added;
}

const char *zf_tokenizer_added_text(const zf_tokenizer *tokenizer, int32_t id) {
    for (size_t i = 0; i < json_array_size(tokenizer->added); i++)
        if (zf_part_id(json_object_get(json_array_get(tokenizer->added, i), "id")) == id)
            return zf_part_text(json_array_get(tokenizer->added, i), "content");
    return NULL;
}

int32_t zf_tokenizer_added_id(const zf_tokenizer *tokenizer, const char *text) {
    return *text ? zf_pipeline_id(&tokenizer->for_text, NULL, text) : NO_ID;
}

zf_ids *zf_tokenizer_stops(zf_tokenizer *tokenizer) {
    return &tokenizer->stops;
}

bool zf_tokenizer_stops_at(const zf_tokenizer *tokenizer, int32_t id) {
    for (int64_t i = 0; i < tokenizer->stops.count; i++)
        if (tokenizer->stops.items[i] == id)
            return id != NO_ID;
    return false;
}

json_t *zf_tokenizer_libraries(void) {
    return json_sprintf("PCRE2 with Unicode %s, utf8proc %s", zf_pattern_unicode_version().text,
                        utf8proc_version());
}

void zf_tokenizer_free(zf_tokenizer *tokenizer) {
    if (!tokenizer)
        return;
    zf_pipeline_free(&tokenizer->for_text);
    zf_pipeline_free(&tokenizer->for_chats);
    zf_bpe_free(tokenizer->bpe);
    zf_post_processor_free(&tokenizer->frame);
    json_decref(tokenizer->special_ids);
    json_decref(tokenizer->settings);
    json_decref(tokenizer->named_tokens);
    json_decref(tokenizer->added);
    free(tokenizer->stops.items);
    free(tokenizer);
}

#include "data/tokenizer/files.h"

#include <stdlib.h>

#include "base/file.h"
#include "base/json.h"
#include "base/path.h"
#include "base/text.h"
#include "data/tokenizer.h"
#include "data/tokenizer/alphabet.h"
#include "data/tokenizer/classes.h"
#include "data/tokenizer/part.h"
#include "model/folder.h"

#define VOCAB_FILE "vocab.json"
#define MERGES_FILE "merges.txt"
#define BINARY_FILE "tokenizer.model"

bool zf_tokenizer_is_in(const char *folder) {
    return zf_folder_has(folder, ZF_TOKENIZER_FILE) || zf_folder_has(folder, VOCAB_FILE) ||
           zf_folder_has(folder, BINARY_FILE);
}

static json_t *model_of_bytes(void) {
    zf_alphabet letters = zf_alphabet_make();
    json_t *vocab = json_object();
    for (int byte = 0; byte < ZF_BYTES; byte++)
        json_object_set_new(vocab, letters.spellings[byte], json_integer(byte));
    return json_pack("{s:s, s:o, s:[]}", "type", "BPE", "vocab", vocab, "merges");
}

json_t *zf_tokenizer_file_of_bytes(void) {
    json_t *bytes = json_pack("{s:s, s:b, s:b, s:b}", "type", "ByteLevel", "add_prefix_space",
                              false, "trim_offsets", false, "use_regex", true);
    return json_pack("{s:s, s:[], s:O, s:o, s:o}", "version", "1.0", "added_tokens",
                     "pre_tokenizer", bytes, "decoder", bytes, "model", model_of_bytes());
}

static json_t *read_merges(const char *folder, zf_error *error) {
    char *path = zf_path_absolute(folder, MERGES_FILE);
    zf_bytes text;
    bool read = zf_file_read_text(path, ZF_LARGEST_FILE, &text, error);
    free(path);
    if (!read)
        return NULL;
    json_t *merges = json_array();
    for (char *rest = text.data, *line; (line = strsep(&rest, "\n"));)
        if (*line && !zf_starts_with(line, "#version"))
            json_array_append_new(merges, json_string(line));
    free(text.data);
    return merges;
}

static bool read_vocab_and_merges(zf_tokenizer_files *files, const char *folder,
                                  const char *model_type, zf_error *error) {
    json_t *vocab = zf_json_read_object(files->path, error);
    json_t *merges = vocab ? read_merges(folder, error) : NULL;
    if (merges) {
        json_t *model = json_pack("{s:O, s:o}", "vocab", vocab, "merges", merges);
        files->file = zf_class_build(model, files->settings, model_type, error);
        json_decref(model);
        if (!files->file)
            zf_error_prefix(error, "%s", files->path);
    }
    json_decref(vocab);
    return files->file;
}

/* Adds a token unless it is among the added ones. The first of a content keeps its flags. */
static void add_token(json_t *added, json_t *known, const char *content, json_t *flags) {
    if (!content || !*content || json_object_get(known, content))
        return;
    json_t *entry = json_is_object(flags) ? json_copy(flags) : json_object();
    json_object_set_new(entry, "content", json_string(content));
    json_object_set(known, content, entry);
    json_array_append_new(added, entry);
}

typedef struct {
    int64_t id;
    const char *content;
    json_t *flags;
} numbered_token;

static int by_id(const void *left, const void *right) {
    int64_t a = ((const numbered_token *)left)->id, b = ((const numbered_token *)right)->id;
    return (a > b) - (a < b);
}

/* `tokens` maps ids to entries, or contents to ids. New tokens are numbered in order. */
static void add_in_order(json_t *added, json_t *known, json_t *tokens) {
    numbered_token *list = ZF_NEW(numbered_token, (int64_t)json_object_size(tokens));
    size_t count = 0;
    const char *key;
    json_t *value;
    json_object_foreach(tokens, key, value) {
        list[count++] =
            json_is_integer(value)
                ? (numbered_token){json_integer_value(value), key, NULL}
                : (numbered_token){strtoll(key, NULL, 10), zf_token_content(value), value};
    }
    qsort(list, count, sizeof *list, by_id);
    for (size_t i = 0; i < count; i++)
        add_token(added, known, list[i].content, list[i].flags);
    free(list);
}

/* Where no file lists them, the special tokens of a vocabulary are those that settings name. */
static void add_named(json_t *added, json_t *known, json_t *settings, const json_t *vocab) {
    json_t *named = json_array(), *value;
    const char *key;
    json_object_foreach(settings, key, value) {
        if (zf_ends_with(key, "_token"))
            json_array_append(named, value);
        else if (zf_ends_with(key, "_special_tokens"))
            json_array_extend(named, value);
    }
    for (size_t i = 0; i < json_array_size(named); i++) {
        const char *content = zf_token_content(json_array_get(named, i));
        json_t *flags = json_pack("{s:b}", "special", true);
        json_object_update(flags, json_array_get(named, i));
        if (content && json_object_get(vocab, content))
            add_token(added, known, content, flags);
        json_decref(flags);
    }
    json_decref(named);
}

static bool gather_added_tokens(zf_tokenizer_files *files, const char *folder, bool is_complete,
                                const json_t *new_tokens, zf_error *error) {
    json_t *added = json_array(), *known = json_object(), *older = json_object();
    json_array_extend(added, json_object_get(files->file, "added_tokens"));
    for (size_t i = 0; i < json_array_size(added); i++)
        json_object_set(known, zf_text_at(json_array_get(added, i), "content"), json_true());
    add_in_order(added, known, json_object_get(files->settings, "added_tokens_decoder"));
    bool read = zf_folder_overlay(folder, "added_tokens.json", older, error);
    add_in_order(added, known, older);
    if (!is_complete)
        add_named(added, known, files->settings,
                  json_object_get(json_object_get(files->file, "model"), "vocab"));
    json_t *special = json_pack("{s:b}", "special", true);
    for (size_t i = 0; i < json_array_size(new_tokens); i++)
        add_token(added, known, json_string_value(json_array_get(new_tokens, i)), special);
    json_decref(special);
    json_object_set_new(files->file, "added_tokens", added);
    json_decref(older);
    json_decref(known);
    return read;
}

bool zf_tokenizer_files_read(zf_tokenizer_files *files, const char *folder, const char *model_type,
                             const json_t *new_tokens, zf_error *error) {
    if (!folder) {
        *files = (zf_tokenizer_files){zf_copy_text("add_tokens"), zf_tokenizer_file_of_bytes(),
                                      json_object()};
        return gather_added_tokens(files, NULL, true, new_tokens, error);
    }
    bool has_vocab = zf_folder_has(folder, VOCAB_FILE);
    bool has_json = zf_folder_has(folder, ZF_TOKENIZER_FILE);
    *files = (zf_tokenizer_files){
        .path = zf_path_absolute(folder, has_vocab && !has_json ? VOCAB_FILE : ZF_TOKENIZER_FILE),
        .settings = json_object(),
    };
    if (!has_json && !has_vocab && zf_folder_has(folder, BINARY_FILE))
        return zf_fail(error, ZF_BAD_INPUT,
                       "%s is missing, and zf does not read " BINARY_FILE "; load the tokenizer "
                       "with transformers and let its save_pretrained write the file",
                       files->path);
    if (!zf_folder_token_settings(folder, files->settings, error))
        return false;
    if (has_json || !has_vocab)
        files->file = zf_json_read_object(files->path, error);
    else
        read_vocab_and_merges(files, folder, model_type, error);
    return files->file && gather_added_tokens(files, folder, has_json, new_tokens, error);
}

void zf_tokenizer_files_free(zf_tokenizer_files *files) {
    json_decref(files->settings);
    json_decref(files->file);
    free(files->path);
}

#include "data/tokenizer/files.h"

#include <stdlib.h>

#include "base/file.h"
#include "base/json.h"
#include "base/path.h"
#include "base/text.h"
#include "data/tokenizer.h"
#include "data/tokenizer/alphabet.h"
#include "data/tokenizer/bpe.h"
#include "data/tokenizer/encoders.h"
#include "model/folder.h"

/* What transformers' tokenizer classes supply that their files do not. */

#define QWEN_PATTERN(letter, no_symbol)                                                            \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?" letter "+|\\p{N}|"                       \
    " ?[^\\s" no_symbol "\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

static json_t *byte_level(const json_t *settings, bool splits) {
    return json_pack("{s:s, s:b, s:b}", "type", "ByteLevel", "add_prefix_space",
                     zf_flag_at(settings, "add_prefix_space"), "use_regex", splits);
}

static json_t *gpt2_stages(const json_t *settings) {
    return json_pack("{s:n, s:o}", "normalizer", "pre_tokenizer", byte_level(settings, true));
}

static json_t *neox_stages(const json_t *settings) {
    return json_pack("{s:{s:s}, s:o}", "normalizer", "type", "NFC", "pre_tokenizer",
                     byte_level(settings, true));
}

static json_t *qwen_stages(const json_t *settings, const char *pattern) {
    return json_pack("{s:{s:s}, s:{s:s, s:[{s:s, s:{s:s}, s:s}, o]}}", "normalizer", "type", "NFC",
                     "pre_tokenizer", "type", "Sequence", "pretokenizers", "type", "Split",
                     "pattern", "Regex", pattern, "behavior", "Isolated",
                     byte_level(settings, false));
}

static json_t *qwen2_stages(const json_t *settings) {
    return qwen_stages(settings, QWEN_PATTERN("\\p{L}", "\\p{L}"));
}

/* Marks stay with their letters. */
static json_t *qwen3_5_stages(const json_t *settings) {
    return qwen_stages(settings, QWEN_PATTERN("[\\p{L}\\p{M}]", "\\p{L}\\p{M}"));
}

static json_t *gemma_stages(const json_t *settings) {
    (void)settings;
    return json_pack("{s:{s:s, s:{s:s}, s:s}, s:n}", "normalizer", "type", "Replace", "pattern",
                     "String", " ", "content", ZF_SPACE_MARK, "pre_tokenizer");
}

static json_t *llama_stages(const json_t *settings) {
    const char *scheme = zf_flag_at(settings, "legacy") ? "always" : "first";
    if (json_equal(json_object_get(settings, "add_prefix_space"), json_false()))
        scheme = "never";
    return json_pack("{s:n, s:{s:s, s:s, s:s, s:b}}", "normalizer", "pre_tokenizer", "type",
                     "Metaspace", "replacement", ZF_SPACE_MARK, "prepend_scheme", scheme, "split",
                     false);
}

typedef struct {
    const char *names, *model_types;
    json_t *(*stages)(const json_t *settings);
    bool falls_back_on_bytes;
    const char *begin_token, *end_token; /* unless the settings name others */
} tokenizer_class;

static const tokenizer_class CLASSES[] = {
    {"GPT2Tokenizer|GPT2TokenizerFast", "gpt2|opt", gpt2_stages, false, "<|endoftext|>",
     "<|endoftext|>"},
    {"RobertaTokenizer|RobertaTokenizerFast", "roberta", gpt2_stages, false, "<s>", "</s>"},
    {"Qwen2Tokenizer|Qwen2TokenizerFast", "qwen2|qwen3|qwen2_moe|qwen3_moe", qwen2_stages, false,
     NULL, "<|endoftext|>"},
    {"Qwen3_5Tokenizer", NULL, qwen3_5_stages, false, NULL, "<|endoftext|>"},
    {"GPTNeoXTokenizer|GPTNeoXTokenizerFast", "gpt_neox", neox_stages, false, "<|endoftext|>",
     "<|endoftext|>"},
    {"GemmaTokenizer|GemmaTokenizerFast", NULL, gemma_stages, true, "<bos>", "<eos>"},
    {"LlamaTokenizer|LlamaTokenizerFast", NULL, llama_stages, true, "<s>", "</s>"},
};

/* Qwen3.5's folders name Qwen2's class, which AutoTokenizer overrules. */
static const tokenizer_class *find(const json_t *settings, const char *model_type) {
    const char *name = zf_starts_with(model_type, "qwen3_5")
                           ? "Qwen3_5Tokenizer"
                           : zf_text_at(settings, "tokenizer_class");
    for (const tokenizer_class *row = CLASSES; row < CLASSES + ZF_COUNT(CLASSES); row++)
        if (*name ? zf_is_one_of(name, row->names)
                  : row->model_types && zf_is_one_of(model_type, row->model_types))
            return row;
    return NULL;
}

/* The tokenizer.json that the class makes of a BPE `model`, without added tokens; NULL for a class
 * that is not known. `settings` is tokenizer_config.json, and gets the class's defaults. */
static json_t *build_for_class(json_t *model, json_t *settings, const char *model_type,
                               zf_error *error) {
    const tokenizer_class *class = find(settings, model_type);
    if (!class || class->falls_back_on_bytes) {
        const char *name = zf_text_at(settings, "tokenizer_class");
        zf_refuse(error,
                  "without a tokenizer.json, only tokenizer_config.json's tokenizer_class says "
                  "how to split text: expected GPT2Tokenizer or Qwen2Tokenizer, found %s; name "
                  "one, or let transformers' save_pretrained write tokenizer.json",
                  *name ? name : "none");
        return NULL;
    }
    if (!json_object_get(settings, "eos_token"))
        zf_set_text(settings, "eos_token", class->end_token);
    json_t *file = class->stages(settings);
    json_object_set(file, "model", model);
    return file;
}

json_t *zf_class_named_tokens(json_t *settings, const char *model_type) {
    const tokenizer_class *class = find(settings, model_type);
    json_t *tokens = json_pack("{s:s*, s:s*}", "bos_token", class ? class->begin_token : NULL,
                               "eos_token", class ? class->end_token : NULL);
    ZF_FOR_EACH_MEMBER (name, token, settings) {
        json_object_del(tokens, name);
        if (zf_ends_with(name, "_token") && zf_token_content(token) && *zf_token_content(token))
            zf_set_text(tokens, name, zf_token_content(token));
    }
    return tokens;
}

/* For these, AutoTokenizer takes the file as it is, whatever class is named. */
#define TAKEN_AS_FILED "mistral|ministral3|mixtral|granite|olmo2|olmo3|phi3"

json_t *zf_class_rebuild(json_t *file, const json_t *settings, const char *model_type) {
    const tokenizer_class *class = find(settings, model_type);
    json_t *rebuilt = json_copy(file);
    bool falls_back = zf_flag_at(json_object_get(file, "model"), "byte_fallback");
    if (class && json_object_get(settings, "tokenizer_class") &&
        class->falls_back_on_bytes == falls_back && !zf_is_one_of(model_type, TAKEN_AS_FILED))
        json_object_update_new(rebuilt, class->stages(settings));
    return rebuilt;
}

/* A folder's files */

#define VOCAB_FILE "vocab.json"
#define MERGES_FILE "merges.txt"
#define PIECES_FILE "vocab.txt"
#define BINARY_FILE "tokenizer.model"

bool zf_tokenizer_is_in(const char *folder) {
    return zf_folder_has(folder, ZF_TOKENIZER_FILE) || zf_folder_has(folder, VOCAB_FILE) ||
           zf_folder_has(folder, PIECES_FILE) || zf_folder_has(folder, BINARY_FILE);
}

static json_t *model_of_bytes(void) {
    zf_alphabet letters = zf_alphabet_make();
    json_t *vocab = json_object();
    for (int byte = 0; byte < ZF_BYTES; byte++)
        zf_set_integer(vocab, letters.spellings[byte], byte);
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
            zf_add_text(merges, line);
    free(text.data);
    return merges;
}

static bool read_vocab_and_merges(zf_tokenizer_files *files, const char *folder,
                                  const char *model_type, zf_error *error) {
    json_t *vocab = zf_json_read_object(files->path, error);
    json_t *merges = vocab ? read_merges(folder, error) : NULL;
    if (merges) {
        json_t *model = json_pack("{s:O, s:o}", "vocab", vocab, "merges", merges);
        files->file = build_for_class(model, files->settings, model_type, error);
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
    zf_set_text(entry, "content", content);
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
    ZF_FOR_EACH_MEMBER (key, value, tokens) {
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
    json_t *named = json_array();
    ZF_FOR_EACH_MEMBER (key, value, settings) {
        if (zf_ends_with(key, "_token"))
            json_array_append(named, value);
        else if (zf_ends_with(key, "_special_tokens"))
            json_array_extend(named, value);
    }
    ZF_FOR_EACH_ITEM (item, named) {
        const char *content = zf_token_content(item);
        json_t *flags = json_pack("{s:b}", "special", true);
        json_object_update(flags, item);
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
    ZF_FOR_EACH_ITEM (item, added)
        json_object_set(known, zf_text_at(item, "content"), json_true());
    add_in_order(added, known, json_object_get(files->settings, "added_tokens_decoder"));
    bool read = zf_folder_overlay(folder, "added_tokens.json", older, error);
    add_in_order(added, known, older);
    if (!is_complete)
        add_named(added, known, files->settings,
                  json_object_get(json_object_get(files->file, "model"), "vocab"));
    json_t *special = json_pack("{s:b}", "special", true);
    ZF_FOR_EACH_TEXT (new_token, new_tokens)
        add_token(added, known, new_token, special);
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
    bool has_only_pieces = !has_json && !has_vocab && zf_folder_has(folder, PIECES_FILE);
    const char *main_file = has_vocab && !has_json ? VOCAB_FILE : ZF_TOKENIZER_FILE;
    *files = (zf_tokenizer_files){
        .path = zf_path_absolute(folder, has_only_pieces ? PIECES_FILE : main_file),
        .settings = json_object(),
    };
    if (!has_json && !has_vocab && zf_folder_has(folder, BINARY_FILE))
        return zf_refuse(error,
                         "%s is missing, and zf does not read " BINARY_FILE "; load the tokenizer "
                         "with transformers and let its save_pretrained write the file",
                         files->path);
    if (!zf_folder_token_settings(folder, files->settings, error))
        return false;
    if (has_only_pieces)
        files->file = zf_read_vocab_text(files->path, files->settings, model_type, error);
    else if (has_json || !has_vocab)
        files->file = zf_json_read_object(files->path, error);
    else
        read_vocab_and_merges(files, folder, model_type, error);
    return files->file &&
           (zf_apply_encoder_class(files->file, files->settings, model_type, error) ||
            zf_fail_in(error, "%s", files->path)) &&
           gather_added_tokens(files, folder, has_json, new_tokens, error);
}

void zf_tokenizer_files_free(zf_tokenizer_files *files) {
    json_decref(files->settings);
    json_decref(files->file);
    free(files->path);
}

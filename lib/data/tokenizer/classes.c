#include "data/tokenizer/classes.h"

#include "base/text.h"
#include "data/tokenizer/bpe.h"
#include "model/folder.h"

#define QWEN2_PATTERN                                                                              \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}|"                           \
    " ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

static json_t *byte_level(const json_t *settings, bool splits) {
    return json_pack("{s:s, s:b, s:b}", "type", "ByteLevel", "add_prefix_space",
                     zf_flag_at(settings, "add_prefix_space"), "use_regex", splits);
}

static json_t *gpt2_stages(const json_t *settings) {
    return json_pack("{s:n, s:o}", "normalizer", "pre_tokenizer", byte_level(settings, true));
}

static json_t *qwen2_stages(const json_t *settings) {
    return json_pack("{s:{s:s}, s:{s:s, s:[{s:s, s:{s:s}, s:s}, o]}}", "normalizer", "type", "NFC",
                     "pre_tokenizer", "type", "Sequence", "pretokenizers", "type", "Split",
                     "pattern", "Regex", QWEN2_PATTERN, "behavior", "Isolated",
                     byte_level(settings, false));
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
    {"GPT2Tokenizer|GPT2TokenizerFast", "gpt2", gpt2_stages, false, "<|endoftext|>",
     "<|endoftext|>"},
    {"Qwen2Tokenizer|Qwen2TokenizerFast", "qwen2|qwen3", qwen2_stages, false, NULL,
     "<|endoftext|>"},
    {"LlamaTokenizer|LlamaTokenizerFast", NULL, llama_stages, true, "<s>", "</s>"},
};

static const tokenizer_class *find(const json_t *settings, const char *model_type) {
    const char *name = zf_text_at(settings, "tokenizer_class");
    for (const tokenizer_class *row = CLASSES; row < CLASSES + ZF_COUNT(CLASSES); row++)
        if (*name ? zf_is_one_of(name, row->names)
                  : row->model_types && zf_is_one_of(model_type, row->model_types))
            return row;
    return NULL;
}

json_t *zf_class_build(json_t *model, json_t *settings, const char *model_type, zf_error *error) {
    const tokenizer_class *class = find(settings, model_type);
    if (!class || class->falls_back_on_bytes) {
        const char *name = zf_text_at(settings, "tokenizer_class");
        zf_error_set(error, ZF_BAD_INPUT,
                     "without a tokenizer.json, only tokenizer_config.json's tokenizer_class says "
                     "how to split text: expected GPT2Tokenizer or Qwen2Tokenizer, found %s; name "
                     "one, or let transformers' save_pretrained write tokenizer.json",
                     *name ? name : "none");
        return NULL;
    }
    if (!json_object_get(settings, "eos_token"))
        json_object_set_new(settings, "eos_token", json_string(class->end_token));
    json_t *file = class->stages(settings);
    json_object_set(file, "model", model);
    return file;
}

json_t *zf_class_named_tokens(json_t *settings, const char *model_type) {
    const tokenizer_class *class = find(settings, model_type);
    json_t *tokens = json_pack("{s:s*, s:s*}", "bos_token", class ? class->begin_token : NULL,
                               "eos_token", class ? class->end_token : NULL);
    const char *name;
    json_t *token;
    json_object_foreach(settings, name, token) {
        json_object_del(tokens, name);
        if (zf_ends_with(name, "_token") && zf_token_content(token) && *zf_token_content(token))
            json_object_set_new(tokens, name, json_string(zf_token_content(token)));
    }
    return tokens;
}

/* For Mistral, AutoTokenizer takes the file as it is, whatever class is named. */
json_t *zf_class_rebuild(json_t *file, const json_t *settings, const char *model_type) {
    const tokenizer_class *class = find(settings, model_type);
    json_t *rebuilt = json_copy(file);
    bool falls_back = zf_flag_at(json_object_get(file, "model"), "byte_fallback");
    if (class && json_object_get(settings, "tokenizer_class") &&
        class->falls_back_on_bytes == falls_back && strcmp(model_type, "mistral") != 0)
        json_object_update_new(rebuilt, class->stages(settings));
    return rebuilt;
}

#include "data/tokenizer/encoders.h"

#include <stdlib.h>
#include <string.h>

#include "base/bounds.h"
#include "base/file.h"
#include "base/json.h"
#include "base/text.h"
#include "model/folder.h"

static bool is_of_class(const json_t *settings, const char *model_type, const char *names,
                        const char *family) {
    const char *name = zf_text_at(settings, "tokenizer_class");
    return *name ? zf_is_one_of(name, names) : strcmp(model_type, family) == 0;
}

static bool is_bert(const json_t *settings, const char *model_type) {
    return is_of_class(settings, model_type, "BertTokenizer|BertTokenizerFast", "bert");
}

json_t *zf_read_vocab_text(const char *path, const json_t *settings, const char *model_type,
                           zf_error *error) {
    if (!is_bert(settings, model_type)) {
        const char *name = zf_text_at(settings, "tokenizer_class");
        zf_refuse(error,
                  "%s: without a tokenizer.json, only tokenizer_config.json's tokenizer_class says "
                  "how to split text: expected BertTokenizer, found %s",
                  path, *name ? name : "none");
        return NULL;
    }
    zf_bytes text;
    if (!zf_file_read_text(path, ZF_LARGEST_FILE, &text, error))
        return NULL;
    json_t *vocab = json_object();
    int64_t id = 0;
    for (char *rest = text.data, *line; (line = strsep(&rest, "\n")) && (rest || *line); id++)
        zf_set_integer(vocab, line, id);
    free(text.data);
    return json_pack("{s:{s:s, s:o}}", "model", "type", "WordPiece", "vocab", vocab);
}

static bool is_on(const json_t *settings, const char *key) {
    return !json_is_false(json_object_get(settings, key));
}

static json_t *bert_stages(json_t *model, json_t *settings) {
    json_object_update_missing_new(
        settings, json_pack("{s:s, s:s, s:s, s:s, s:s}", "unk_token", "[UNK]", "sep_token", "[SEP]",
                            "pad_token", "[PAD]", "cls_token", "[CLS]", "mask_token", "[MASK]"));
    const char *unknown = zf_token_content(json_object_get(settings, "unk_token"));
    if (unknown)
        zf_set_text(model, "unk_token", unknown);
    return json_pack("{s:{s:s, s:b, s:b, s:O?, s:b}, s:{s:s}}", "normalizer", "type",
                     "BertNormalizer", "clean_text", true, "handle_chinese_chars",
                     is_on(settings, "tokenize_chinese_chars"), "strip_accents",
                     json_object_get(settings, "strip_accents"), "lowercase",
                     is_on(settings, "do_lower_case"), "pre_tokenizer", "type", "BertPreTokenizer");
}

static json_t *roberta_stages(json_t *settings) {
    json_object_update_missing_new(
        settings, json_pack("{s:s, s:s, s:s, s:s, s:s, s:s, s:s}", "bos_token", "<s>", "eos_token",
                            "</s>", "sep_token", "</s>", "cls_token", "<s>", "unk_token", "<unk>",
                            "pad_token", "<pad>", "mask_token", "<mask>"));
    return json_pack("{s:n, s:{s:s, s:b}}", "normalizer", "pre_tokenizer", "type", "ByteLevel",
                     "add_prefix_space", zf_flag_at(settings, "add_prefix_space"));
}

/* A new [content, id], or NULL if the vocabulary lacks the token. */
static json_t *token_and_id(const json_t *model, const json_t *settings, const char *name) {
    const char *content = zf_token_content(json_object_get(settings, name));
    json_t *id = content ? json_object_get(json_object_get(model, "vocab"), content) : NULL;
    return id ? json_pack("[s, O]", content, id) : NULL;
}

bool zf_apply_encoder_class(json_t *file, json_t *settings, const char *model_type,
                            zf_error *error) {
    json_t *model = json_object_get(file, "model");
    bool has_merges = json_object_get(model, "merges");
    if (has_merges
            ? !is_of_class(settings, model_type, "RobertaTokenizer|RobertaTokenizerFast", "roberta")
            : !is_bert(settings, model_type) || !json_is_object(json_object_get(model, "vocab")))
        return true;
    json_object_update_new(file,
                           has_merges ? roberta_stages(settings) : bert_stages(model, settings));
    json_t *cls = token_and_id(model, settings, "cls_token");
    json_t *sep = token_and_id(model, settings, "sep_token");
    if (cls && sep) /* otherwise they are added tokens, whose ids the file's own has */
        json_object_set_new(file, "post_processor",
                            json_pack("{s:s, s:O, s:O}", "type",
                                      has_merges ? "RobertaProcessing" : "BertProcessing", "cls",
                                      cls, "sep", sep));
    const char *lacking = cls ? "sep_token" : "cls_token";
    json_decref(cls);
    json_decref(sep);
    return json_is_object(json_object_get(file, "post_processor")) ||
           zf_refuse(error, "the vocabulary lacks the tokenizer's %s, %s", lacking,
                     zf_json_show(json_object_get(settings, lacking)).text);
}

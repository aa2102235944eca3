
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "data/chat/template.h"
#include "data/store.h"
#include "data/tokenizer/files.h"
#include "data/tokenizer/part.h"
#include "model/save.h"

/* A model trained on bytes is saved with a tokenizer, so that it can be used like any other. These
 * settings keep transformers from adding the family's special tokens, and its version 4 from
 * returning token_type_ids, which generate() refuses. */
static bool save_bytes(const char *folder, zf_error *error) {
    return zf_folder_update(folder, ZF_TOKENIZER_FILE, zf_tokenizer_file_of_bytes(), error) &&
           zf_folder_update(folder, ZF_TOKENIZER_CONFIG_FILE,
                            json_pack("{s:s, s:[ss], s:n, s:n, s:n, s:n}", "tokenizer_class",
                                      "PreTrainedTokenizerFast", "model_input_names", "input_ids",
                                      "attention_mask", "bos_token", "eos_token", "unk_token",
                                      "pad_token"),
                            error);
}

/* Each file lists them all, since a token gets its id from its place in the list. */
static bool save_added_tokens(const char *folder, json_t *tokens, zf_error *error) {
    json_t *by_id = json_object();
    ZF_FOR_EACH_ITEM (each, tokens) {
        json_t *token = json_copy(each);
        json_t *id = zf_json_name(json_object_get(token, "id"));
        json_object_del(token, "id");
        json_object_set_new(by_id, json_string_value(id), token);
        json_decref(id);
    }
    return zf_folder_update(folder, ZF_TOKENIZER_CONFIG_FILE,
                            json_pack("{s:o}", "added_tokens_decoder", by_id), error) &&
           (!zf_folder_has(folder, ZF_TOKENIZER_FILE) ||
            zf_folder_update(folder, ZF_TOKENIZER_FILE, json_pack("{s:O}", "added_tokens", tokens),
                             error));
}

/* Writes a template's file, or for NULL removes it. */
static bool put_file(const char *folder, const char *file, const json_t *source, zf_error *error) {
    char *path = zf_path_absolute(folder, file);
    bool is_done = source ? zf_make_parent(path, error) &&
                                zf_file_write(path, json_string_value(source),
                                              (int64_t)json_string_length(source), error)
                          : unlink(path) == 0 || errno == ENOENT ||
                                zf_fail(error, ZF_FAILED, "%s: cannot remove: %m", path);
    free(path);
    return is_done;
}

static bool put_named(const char *folder, const char *name, const json_t *source, zf_error *error) {
    char *file = zf_format(ZF_NAMED_TEMPLATE_FILE, name);
    bool is_done = put_file(folder, file, source, error);
    free(file);
    return is_done;
}

/* Once one template is in a file, transformers ignores those in the settings: so move them too. */
static bool keep_named_templates(const char *folder, zf_error *error) {
    json_t *settings = json_object();
    bool is_well = zf_folder_overlay(folder, ZF_TOKENIZER_CONFIG_FILE, settings, error);
    json_t *templates = zf_templates_in_setting(json_object_get(settings, "chat_template"));
    ZF_FOR_EACH_MEMBER (name, source, templates)
        if (is_well && strcmp(name, "default") != 0 && !strchr(name, '/'))
            is_well = put_named(folder, name, source, error);
    json_decref(templates);
    json_decref(settings);
    return is_well;
}

/* Saves the template as a file, and in the settings for programs that look only there. The model's
 * other templates stay, unless one would be chosen over it for chats like the trained ones. */
static bool save_template(const char *folder, json_t *source, bool uses_tools, zf_error *error) {
    return keep_named_templates(folder, error) && put_named(folder, "default", NULL, error) &&
           (!uses_tools || put_named(folder, "tool_use", NULL, error)) &&
           put_file(folder, ZF_OLD_TEMPLATE_FILE, NULL, error) &&
           put_file(folder, ZF_TEMPLATE_FILE, source, error) &&
           zf_folder_update(folder, ZF_TOKENIZER_CONFIG_FILE,
                            json_pack("{s:O}", "chat_template", source), error);
}

static bool save_stops(const char *folder, const json_t *about, zf_error *error) {
    json_t *ids = json_object_get(about, "stops");
    zf_stop_token *stops = ZF_NEW(zf_stop_token, (int64_t)json_object_size(ids) + 1);
    int64_t count = 0;
    ZF_FOR_EACH_MEMBER (text, id, ids) {
        if (zf_part_id(id) >= 0)
            stops[count++] = (zf_stop_token){zf_part_id(id), text};
    }
    if (zf_part_id(json_object_get(about, "end_of_text")) >= 0)
        stops[count++] = (zf_stop_token){zf_part_id(json_object_get(about, "end_of_text")), NULL};
    bool saved = zf_folder_add_stop_tokens(folder, stops, count, error);
    free(stops);
    return saved;
}

bool zf_dataset_check_stops(const zf_dataset *dataset, zf_error *error) {
    json_t *ids = json_object_get(dataset->about, "stops");
    ZF_FOR_EACH_MEMBER (text, id, ids)
        if (zf_part_id(id) < 0 && json_object_get(dataset->about, "chat_template"))
            return zf_refuse(error, ZF_STOP_IS_NO_TOKEN, text);
    return true;
}

bool zf_dataset_save_tokenizer(const zf_dataset *dataset, const char *folder, zf_error *error) {
    const json_t *about = dataset->about;
    json_t *tokens = json_object_get(about, "added_tokens");
    json_t *source = json_object_get(about, "chat_template");
    return (!dataset->is_of_bytes || save_bytes(folder, error)) &&
           (!tokens || save_added_tokens(folder, tokens, error)) &&
           (!source || save_template(folder, source, zf_flag_at(about, "uses_tools"), error)) &&
           (zf_dataset_classes(dataset) || zf_dataset_regresses(dataset) ||
            save_stops(folder, about, error));
}

#include "model/folder.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/path.h"
#include "model/field.h"

const char *const zf_auxiliary_files[] = {
    ZF_GENERATION_FILE,   ZF_TEMPLATE_FILE,
    "chat_template.json", ZF_SPECIAL_TOKENS_FILE,
    "added_tokens.json",  "vocab.json",
    "merges.txt",         "vocab.txt",
    "tokenizer.model",    ZF_TOKENIZER_CONFIG_FILE,
    ZF_TOKENIZER_FILE,    NULL,
};

const char *const zf_processor_files[] = {"processor_config.json", "preprocessor_config.json",
                                          "video_preprocessor_config.json", NULL};

/* Patterns of file names. NULL ends each list. */
static const char *const readable_weights[] = {"*.safetensors", ZF_SHARD_INDEX_FILE, NULL};
static const char *const adapter_files[] = {ZF_ADAPTER_CONFIG_FILE, "adapter_model.*", NULL};
static const char *const foreign_weights[] = {"pytorch_model*.bin*", "tf_model*.h5*",
                                              "flax_model*.msgpack*", "consolidated*.pth", NULL};
static const char *const likely_weights[] = {"*model*.bin", "*weights*.bin", "*.pt",     "*.pth",
                                             "*.ckpt*",     "*.gguf",        "*.onnx",   "*.h5",
                                             "*.msgpack",   "*.npz",         "*.distcp", NULL};

json_t *zf_folder_list(const char *folder, const char *const *patterns) {
    json_t *names = json_array();
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, NULL, alphasort);
    for (int i = 0; i < count; i++) {
        const char *const *pattern = patterns;
        while (*pattern && fnmatch(*pattern, entries[i]->d_name, FNM_PERIOD) != 0)
            pattern++;
        if (*pattern)
            zf_add_text(names, entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
    return names;
}

static bool has_match(const char *folder, const char *const *patterns) {
    json_t *names = zf_folder_list(folder, patterns);
    bool found = json_array_size(names) > 0;
    json_decref(names);
    return found;
}

json_t *zf_folder_auxiliary_files(const char *folder) {
    json_t *names = json_array();
    if (!folder)
        return names;
    for (const char *const *name = zf_auxiliary_files; *name; name++)
        if (zf_folder_has(folder, *name))
            zf_add_text(names, *name);
    char *path = zf_path_absolute(folder, ZF_TEMPLATES_FOLDER);
    json_t *templates = zf_folder_list(path, (const char *const[]){"*.jinja", NULL});
    ZF_FOR_EACH_TEXT (template, templates)
        json_array_append_new(names, json_sprintf(ZF_TEMPLATES_FOLDER "/%s", template));
    json_decref(templates);
    free(path);
    return names;
}

bool zf_folder_has(const char *folder, const char *file) {
    char *path = zf_path_absolute(folder, file);
    bool exists = zf_path_exists(path);
    free(path);
    return exists;
}

static bool check_no_stream(const char *folder, const char *file, zf_error *error) {
    char *path = zf_path_absolute(folder, file);
    bool is_well = !zf_path_is_stream(path) ||
                   zf_refuse(error, "%s: expected a file, found a pipe or a device", path);
    free(path);
    return is_well;
}

bool zf_folder_check(const char *folder, bool with_config, zf_error *error) {
    json_t *names = zf_folder_auxiliary_files(folder);
    for (const char *const *name = zf_processor_files; *name; name++)
        zf_add_text(names, *name);
    bool is_well = true;
    for (size_t i = 0; is_well && i < json_array_size(names); i++)
        is_well = check_no_stream(folder, zf_string_in(names, i), error);
    json_decref(names);
    return is_well && check_no_stream(folder, ZF_SHARD_INDEX_FILE, error) &&
           (!with_config || check_no_stream(folder, ZF_CONFIG_FILE, error));
}

bool zf_folder_overlay(const char *folder, const char *file, json_t *fields, zf_error *error) {
    if (!folder || !zf_folder_has(folder, file))
        return true;
    char *path = zf_path_absolute(folder, file);
    json_t *found = zf_json_read_object(path, error);
    free(path);
    return found && json_object_update_new(fields, found) == 0;
}

bool zf_folder_token_settings(const char *folder, json_t *settings, zf_error *error) {
    return zf_folder_overlay(folder, ZF_SPECIAL_TOKENS_FILE, settings, error) &&
           zf_folder_overlay(folder, ZF_TOKENIZER_CONFIG_FILE, settings, error);
}

bool zf_folder_update(const char *folder, const char *file, json_t *changes, zf_error *error) {
    json_t *fields = json_object();
    char *path = zf_path_absolute(folder, file);
    bool saved = zf_folder_overlay(folder, file, fields, error) &&
                 json_object_update(fields, changes) == 0 && zf_json_save(path, fields, error);
    free(path);
    json_decref(fields);
    json_decref(changes);
    return saved;
}

const char *zf_token_content(const json_t *token) {
    return json_string_value(json_is_object(token) ? json_object_get(token, "content") : token);
}

bool zf_folder_has_safetensors(const char *folder) {
    return zf_folder_has(folder, ZF_WEIGHTS_FILE) || zf_folder_has(folder, ZF_SHARD_INDEX_FILE);
}

bool zf_folder_has_weights(const char *folder, bool is_model_folder) {
    return has_match(folder, readable_weights) || has_match(folder, foreign_weights) ||
           has_match(folder, adapter_files) ||
           (is_model_folder && has_match(folder, likely_weights));
}

static bool is_plain_name(const json_t *name) {
    const char *text = json_string_value(name);
    return text && strcspn(text, "/\\") == json_string_length(name) &&
           strspn(text, ".") < json_string_length(name);
}

static bool list_shards(const json_t *index, json_t *shards, zf_error *error) {
    json_t *map = json_object_get(index, "weight_map");
    if (json_object_size(map) == 0)
        return zf_field_refuse(index, "weight_map", "expected a file for each tensor", error);
    json_t *listed = json_object();
    const char *tensor;
    json_t *shard;
    json_object_foreach(map, tensor, shard) {
        if (!is_plain_name(shard))
            break;
        if (!json_object_get(listed, json_string_value(shard)))
            json_array_append(shards, shard);
        json_object_set(listed, json_string_value(shard), json_true());
    }
    json_decref(listed);
    return !tensor ||
           zf_field_refuse(map, tensor, "expected the name of a file in this folder", error);
}

static json_t *read_index(const char *folder, zf_error *error) {
    char *path = zf_path_absolute(folder, ZF_SHARD_INDEX_FILE);
    json_t *index = zf_json_read_object(path, error), *shards = index ? json_array() : NULL;
    if (index && !list_shards(index, shards, error)) {
        zf_error_prefix(error, "%s", path);
        json_decref(shards);
        shards = NULL;
    }
    json_decref(index);
    free(path);
    return shards;
}

json_t *zf_folder_weight_files(const char *folder, zf_error *error) {
    if (zf_folder_has(folder, ZF_WEIGHTS_FILE))
        return json_pack("[s]", ZF_WEIGHTS_FILE);
    if (zf_folder_has(folder, ZF_SHARD_INDEX_FILE))
        return read_index(folder, error);
    if (zf_folder_check_format(folder, error))
        zf_folder_refuse_weightless(folder, NULL, error);
    return NULL;
}

bool zf_folder_check_format(const char *folder, zf_error *error) {
    if (zf_folder_has_safetensors(folder))
        return true;
    json_t *others = zf_folder_list(folder, foreign_weights);
    json_t *likely = zf_folder_list(folder, likely_weights);
    json_array_extend(others, likely);
    const char *other = zf_string_in(others, 0);
    bool is_well = !other || zf_folder_refuse_weightless(folder, other, error);
    json_decref(likely);
    json_decref(others);
    return is_well;
}

bool zf_folder_refuse_weightless(const char *model, const char *other, zf_error *error) {
    zf_refuse(error, "%s: no weights: found neither " ZF_WEIGHTS_FILE " nor " ZF_SHARD_INDEX_FILE,
              model);
    if (other)
        zf_refuse(error,
                  "%s; there is only %s, which zf does not read: convert it with transformers' "
                  "save_pretrained",
                  error->message, other);
    return zf_refuse(error, "%s. To train from random weights, give --from-scratch",
                     error->message);
}

bool zf_folder_has_adapter(const char *folder) {
    return has_match(folder, adapter_files);
}

bool zf_folder_has_output(const char *folder) {
    return zf_folder_has(folder, ZF_WEIGHTS_FILE) || zf_folder_has(folder, ZF_ADAPTER_WEIGHTS_FILE);
}

#include "model/folder.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/path.h"
#include "base/text.h"
#include "model/setting.h"

#define SPECIAL_TOKENS_FILE "special_tokens_map.json"

const char *const zf_companion_files[] = {
    "generation_config.json",
    "chat_template.jinja",
    "chat_template.json",
    SPECIAL_TOKENS_FILE,
    "added_tokens.json",
    "vocab.json",
    "merges.txt",
    "tokenizer.model",
    ZF_TOKENIZER_CONFIG_FILE,
    ZF_TOKENIZER_FILE,
    NULL,
};

bool zf_folder_has(const char *folder, const char *file) {
    char *path = zf_path_absolute(folder, file);
    bool exists = zf_path_exists(path);
    free(path);
    return exists;
}

static bool check_no_stream(const char *folder, const char *file, zf_error *error) {
    char *path = zf_path_absolute(folder, file);
    bool is_well =
        !zf_path_is_stream(path) ||
        zf_fail(error, ZF_BAD_INPUT, "%s: expected a file, found a pipe or a device", path);
    free(path);
    return is_well;
}

bool zf_folder_check(const char *folder, bool with_config, zf_error *error) {
    for (const char *const *name = zf_companion_files; *name; name++)
        if (!check_no_stream(folder, *name, error))
            return false;
    return check_no_stream(folder, ZF_SHARD_INDEX_FILE, error) &&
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
    return zf_folder_overlay(folder, SPECIAL_TOKENS_FILE, settings, error) &&
           zf_folder_overlay(folder, ZF_TOKENIZER_CONFIG_FILE, settings, error);
}

const char *zf_token_content(const json_t *token) {
    return json_string_value(json_is_object(token) ? json_object_get(token, "content") : token);
}

bool zf_folder_has_safetensors(const char *folder) {
    DIR *listing = opendir(folder);
    if (!listing)
        return false;
    bool found = zf_folder_has(folder, ZF_SHARD_INDEX_FILE);
    for (const struct dirent *entry; !found && (entry = readdir(listing));)
        found = zf_ends_with(entry->d_name, ".safetensors");
    closedir(listing);
    return found;
}

static bool is_plain_name(const json_t *name) {
    const char *text = json_string_value(name);
    return text && strcspn(text, "/\\") == json_string_length(name) &&
           strspn(text, ".") < json_string_length(name);
}

static bool list_shards(const json_t *index, json_t *shards, zf_error *error) {
    json_t *map = json_object_get(index, "weight_map"), *shard;
    if (json_object_size(map) == 0)
        return zf_setting_refuse(index, "weight_map", "expected a file for each tensor", error);
    json_t *listed = json_object();
    const char *tensor;
    json_object_foreach(map, tensor, shard) {
        if (!is_plain_name(shard))
            break;
        if (!json_object_get(listed, json_string_value(shard)))
            json_array_append(shards, shard);
        json_object_set(listed, json_string_value(shard), json_true());
    }
    json_decref(listed);
    return !tensor ||
           zf_setting_refuse(map, tensor, "expected the name of a file in this folder", error);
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
    bool pickled = zf_folder_has(folder, "pytorch_model.bin") ||
                   zf_folder_has(folder, "pytorch_model.bin.index.json");
    zf_folder_refuse_weightless(folder, pickled, error);
    return NULL;
}

bool zf_folder_refuse_weightless(const char *model, bool pickled, zf_error *error) {
    return zf_fail(
        error, ZF_BAD_INPUT,
        "%s: no weights: found neither " ZF_WEIGHTS_FILE " nor " ZF_SHARD_INDEX_FILE "; %s", model,
        pickled ? "there is only pytorch_model.bin, which zf does not read: convert it "
                  "with transformers' save_pretrained"
                : "to train from scratch, give the path of its config.json");
}

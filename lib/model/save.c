#include "model/save.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/path.h"
#include "model/adapter.h"
#include "model/family.h"
#include "model/folder.h"
#include "model/objective.h"
#include "model/rope.h"
#include "model/wrapper.h"

#define GENERIC_CLASS "PreTrainedTokenizerFast"
#define STOPS_KEY "eos_token_id"

static bool is_of_class(const json_t *settings, const char *name) {
    return zf_json_is_text(json_object_get(settings, "tokenizer_class"), name);
}

/* transformers 4 has another name for the generic class. There it also gives token_type_ids, which
 * generate() refuses, and which GPT-2 adds to its embeddings. Version 5 leaves them out even for a
 * model that was trained on them. */
static void port_class(json_t *settings, bool has_types) {
    if (is_of_class(settings, "TokenizersBackend"))
        zf_set_text(settings, "tokenizer_class", GENERIC_CLASS);
    if (is_of_class(settings, GENERIC_CLASS) && !zf_field_value(settings, "model_input_names"))
        json_object_set_new(settings, "model_input_names",
                            json_pack("[s, s*, s]", "input_ids",
                                      has_types ? "token_type_ids" : NULL, "attention_mask"));
}

/* In version 4, extra_special_tokens can only be a mapping. */
static void port_special_tokens(json_t *settings) {
    json_t *extra = json_object_get(settings, "extra_special_tokens");
    if (!json_is_array(extra))
        return;
    if (json_array_size(extra) > 0)
        json_object_set(settings, "additional_special_tokens", extra);
    json_object_del(settings, "extra_special_tokens");
}

/* Version 5 leaves to tokenizer.json's post-processor whether a text gets BOS and EOS. For Llama's
 * class, version 4 makes that anew from two settings. */
static bool port_bos_and_eos(const char *folder, json_t *settings, zf_error *error) {
    if (zf_field_value(settings, "add_bos_token") ||
        (!is_of_class(settings, "LlamaTokenizer") && !is_of_class(settings, "LlamaTokenizerFast")))
        return true;
    json_t *tokenizer = json_object();
    bool read = zf_folder_overlay(folder, ZF_TOKENIZER_FILE, tokenizer, error);
    const json_t *parts = json_object_get(json_object_get(tokenizer, "post_processor"), "single");
    size_t count = json_array_size(parts);
    if (count > 0)
        json_object_update_missing_new(
            settings,
            json_pack("{s:b, s:b}", "add_bos_token",
                      json_object_get(json_array_get(parts, 0), "SpecialToken") != NULL,
                      "add_eos_token",
                      json_object_get(json_array_get(parts, count - 1), "SpecialToken") != NULL));
    json_decref(tokenizer);
    return read;
}

/* transformers 5 writes a tokenizer_config.json that transformers 4 misreads. This rewrites it so
 * that both read it alike, unless they already do. */
static bool port_tokenizer_config(const zf_shape *shape, const char *folder, zf_error *error) {
    json_t *found = json_object();
    bool is_well = zf_folder_overlay(folder, ZF_TOKENIZER_CONFIG_FILE, found, error);
    json_t *settings = json_copy(found);
    port_class(settings, shape->quirks.token_types > 1);
    port_special_tokens(settings);
    char *path = zf_path_absolute(folder, ZF_TOKENIZER_CONFIG_FILE);
    is_well = is_well && port_bos_and_eos(folder, settings, error) &&
              (json_equal(settings, found) || zf_json_save(path, settings, error));
    free(path);
    json_decref(settings);
    json_decref(found);
    return is_well;
}

/* Readers do not agree on defaults, so every size is spelt out. */
static void describe_shape(const zf_shape *shape, json_t *config) {
    json_t *sizes = json_object();
    zf_fields_write(sizes, shape->family->fields, shape);
    json_object_update_missing_new(config, sizes);
    if (shape->positions == ZF_ROTARY_POSITIONS)
        zf_rope_write(config, shape);
    else if (!zf_is_encoder(shape)) /* llama.cpp takes GPT-2's context from a key that transformers
                                       has dropped */
        zf_set_integer(config, "n_ctx", shape->max_positions);
}

static json_t *saved_config(const zf_model *model, zf_dtype type) {
    static const char *const torch_names[] = {
        [ZF_FP32] = "float32", [ZF_BF16] = "bfloat16", [ZF_FP16] = "float16"};
    json_t *config = json_deep_copy(model->config);
    describe_shape(&model->shape, config);
    /* transformers reads `dtype`, and before version 4.56 `torch_dtype`. */
    zf_set_members(config, "{s:[s], s:s, s:s}", "architectures", zf_model_architecture(model),
                   "dtype", torch_names[type], "torch_dtype", torch_names[type]);
    /* These point at the original's place, code and files. */
    json_object_del(config, "_name_or_path");
    json_object_del(config, "auto_map");
    json_object_del(config, "transformers_weights");
    json_object_del(config, "quantization_config"); /* the weights were expanded */
    return config;
}

static bool copy_file(const char *name, const char *from, const char *to, zf_error *error) {
    char *source = zf_path_absolute(from, name), *target = zf_path_absolute(to, name);
    zf_bytes bytes = {0};
    bool copied = zf_file_read(source, &bytes, error) && zf_make_parent(target, error) &&
                  zf_file_write(target, bytes.data, bytes.size, error);
    free(bytes.data);
    free(source);
    free(target);
    return copied;
}

static bool copy_auxiliary_files(const zf_model *model, const char *to, zf_error *error) {
    json_t *names = zf_model_auxiliary_files(model);
    bool copied = true;
    ZF_FOR_EACH_TEXT (name, names)
        copied = copied && copy_file(name, zf_folder_of_file(model, name), to, error);
    json_decref(names);
    const char *base = zf_base_folder(model);
    for (const char *const *name = zf_processor_files; zf_is_wrapped(model) && *name; name++)
        copied = copied && (!zf_folder_has(base, *name) || copy_file(*name, base, to, error));
    return copied;
}

bool zf_model_save_metadata(const zf_model *model, zf_dtype type, const char *folder,
                            zf_error *error) {
    if (!zf_make_folders(folder, error) || !copy_auxiliary_files(model, folder, error) ||
        !port_tokenizer_config(&model->shape, folder, error))
        return false;
    char *path = zf_path_absolute(folder, ZF_CONFIG_FILE);
    json_t *config = saved_config(model, type);
    const zf_objective *objective = zf_objective_of(&model->shape);
    bool written = !objective->save || objective->save(model, config, folder, error);
    json_t *whole =
        zf_is_wrapped(model) ? zf_wrap_config(model->wrapper, config) : json_incref(config);
    written = written && zf_json_save(path, whole, error);
    json_decref(whole);
    json_decref(config);
    free(path);
    return written;
}

/* Without a generation_config.json, transformers takes these from config.json. */
static bool read_generation(const char *folder, json_t *generation, zf_error *error) {
    static const char *const keys[] = {"bos_token_id", STOPS_KEY, "pad_token_id"};
    if (zf_folder_has(folder, ZF_GENERATION_FILE))
        return zf_folder_overlay(folder, ZF_GENERATION_FILE, generation, error);
    json_t *whole = json_object();
    bool read = zf_folder_overlay(folder, ZF_CONFIG_FILE, whole, error);
    json_t *config = zf_text_config(whole);
    json_decref(whole);
    for (int64_t i = 0; i < ZF_COUNT(keys); i++)
        if (zf_field_value(config, keys[i]))
            json_object_set(generation, keys[i], json_object_get(config, keys[i]));
    json_decref(config);
    return read;
}

/* A new array, from a key that holds an id, a list of them or nothing. */
static json_t *ids_of(const json_t *generation) {
    json_t *value = json_object_get(generation, STOPS_KEY);
    if (json_is_array(value))
        return json_copy(value);
    return json_is_integer(value) ? json_pack("[O]", value) : json_array();
}

static bool has_id(const json_t *ids, int64_t id) {
    ZF_FOR_EACH_ITEM (each, ids)
        if (json_integer_value(each) == id)
            return true;
    return false;
}

static bool template_uses_eos(const char *folder, const json_t *settings) {
    char *path = zf_path_absolute(folder, ZF_TEMPLATE_FILE);
    char *inline_templates =
        json_dumps(json_object_get(settings, "chat_template"), JSON_ENCODE_ANY);
    zf_bytes file = {0};
    zf_error absent;
    const char *text = zf_file_read(path, &file, &absent) ? file.data : inline_templates;
    bool uses = text && strstr(text, "eos_token");
    free(file.data);
    free(inline_templates);
    free(path);
    return uses;
}

static bool name_eos(const char *folder, const char *file, const char *text, zf_error *error) {
    return zf_folder_update(folder, file, json_pack("{s:s}", "eos_token", text), error);
}

/* llama.cpp does not read generation_config.json: it stops at the tokenizer's eos_token. That must
 * stay what it is if the template writes it, or prompts would change. */
static bool make_eos(const char *folder, const zf_stop_token *stop, zf_error *error) {
    json_t *settings = json_object();
    bool read = zf_folder_token_settings(folder, settings, error);
    bool is_fixed = !stop->text || template_uses_eos(folder, settings);
    json_decref(settings);
    if (!read || is_fixed)
        return read;
    return zf_folder_update(folder, ZF_CONFIG_FILE,
                            json_pack("{s:I}", STOPS_KEY, (json_int_t)stop->id), error) &&
           name_eos(folder, ZF_TOKENIZER_CONFIG_FILE, stop->text, error) &&
           (!zf_folder_has(folder, ZF_SPECIAL_TOKENS_FILE) ||
            name_eos(folder, ZF_SPECIAL_TOKENS_FILE, stop->text, error));
}

bool zf_folder_add_stop_tokens(const char *folder, const zf_stop_token *stops, int64_t count,
                               zf_error *error) {
    json_t *generation = json_object();
    bool is_well = read_generation(folder, generation, error);
    json_t *ids = ids_of(generation);
    const zf_stop_token *first_new = NULL;
    for (int64_t i = 0; i < count; i++) {
        if (has_id(ids, stops[i].id))
            continue;
        json_array_append_new(ids, json_integer(stops[i].id));
        first_new = first_new ? first_new : &stops[i];
    }
    if (first_new) {
        json_object_set(generation, STOPS_KEY, ids);
        /* With this mark, transformers 4 may make the settings anew from config.json. */
        json_object_set_new(generation, "_from_model_config", json_false());
    }
    if (is_well && count > 0 && (first_new || !zf_folder_has(folder, ZF_GENERATION_FILE)))
        is_well = zf_folder_update(folder, ZF_GENERATION_FILE, json_incref(generation), error);
    json_decref(ids);
    json_decref(generation);
    return is_well && (!first_new || make_eos(folder, first_new, error));
}

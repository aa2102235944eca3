/* The files of a model folder, by the names that transformers gives them. */
#ifndef ZF_MODEL_FOLDER_H
#define ZF_MODEL_FOLDER_H

#include <jansson.h>

#include "base/error.h"

#define ZF_CONFIG_FILE "config.json"
#define ZF_TOKENIZER_FILE "tokenizer.json"
#define ZF_TOKENIZER_CONFIG_FILE "tokenizer_config.json"
#define ZF_SPECIAL_TOKENS_FILE "special_tokens_map.json"
#define ZF_GENERATION_FILE "generation_config.json"
#define ZF_TEMPLATE_FILE "chat_template.jinja"
#define ZF_TEMPLATES_FOLDER "additional_chat_templates" /* holds NAME.jinja */
#define ZF_ADAPTER_CONFIG_FILE "adapter_config.json"
#define ZF_ADAPTER_WEIGHTS_FILE "adapter_model.safetensors"
#define ZF_ADAPTER_NOTES_FILE "zf_adapter.json" /* what PEFT has no place for */
#define ZF_MANIFEST_FILE "manifest.json"        /* marks a checkpoint, which is no model folder */
#define ZF_WEIGHTS_FILE "model.safetensors"
#define ZF_SHARD_INDEX_FILE "model.safetensors.index.json"

/* The auxiliary files, which are copied with a model: the tokenizer's, the chat template and the
 * generation settings. ZF_TOKENIZER_FILE is the last, and NULL follows it. */
extern const char *const zf_auxiliary_files[];

/* A multimodal model's settings for images, video and sound. NULL follows the last. */
extern const char *const zf_processor_files[];

/* A new array of the auxiliary files that a folder has, and of the files in its
 * ZF_TEMPLATES_FOLDER, as paths within it. The folder may be NULL. */
json_t *zf_folder_auxiliary_files(const char *folder);

/* A new array of the entries that match a shell pattern, in order of name. NULL ends `patterns`. */
json_t *zf_folder_list(const char *folder, const char *const *patterns);

bool zf_folder_has(const char *folder, const char *file);

/* Refuses a folder in which a small file is no file. An archive may hold a pipe or a link to a
 * terminal, and reading that might never end. */
bool zf_folder_check(const char *folder, bool with_config, zf_error *error);

/* Lays a JSON file's fields over `fields`, if there is a folder and it has such a file. */
bool zf_folder_overlay(const char *folder, const char *file, json_t *fields, zf_error *error);

/* The same for special_tokens_map.json, and then for tokenizer_config.json. */
bool zf_folder_token_settings(const char *folder, json_t *settings, zf_error *error);

/* Lays `changes`, which it frees, over a JSON file of a folder. An absent file is made. */
bool zf_folder_update(const char *folder, const char *file, json_t *changes, zf_error *error);

/* A token as those settings write it: a string, or an object with a "content". Otherwise NULL. */
const char *zf_token_content(const json_t *token);

/* Whether there are weights that zf reads: ZF_WEIGHTS_FILE, or an index of shards. */
bool zf_folder_has_safetensors(const char *folder);

/* Whether there are weights, be they of a format that zf reads or not. Files that only may be
 * weights, such as x.pt, count if `is_model_folder`. */
bool zf_folder_has_weights(const char *folder, bool is_model_folder);

/* A new array of the names of the files that hold the weights: ZF_WEIGHTS_FILE if it is there,
 * otherwise those that the index lists, which are not looked for. */
json_t *zf_folder_weight_files(const char *folder, zf_error *error);

/* Fails if the only weights are of a format that zf does not read. */
bool zf_folder_check_format(const char *folder, zf_error *error);

/* Fails for a model with no safetensors. `other` names weights of another format, or is NULL. */
bool zf_folder_refuse_weightless(const char *model, const char *other, zf_error *error);

/* Whether there is any file of a PEFT adapter, which transformers would apply. */
bool zf_folder_has_adapter(const char *folder);

/* Whether a run has saved its weights there: a model's, or an adapter's. */
bool zf_folder_has_output(const char *folder);

#endif

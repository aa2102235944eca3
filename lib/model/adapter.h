/* Reading a PEFT adapter's folder: its settings, and which tensors it has. zf-lora(7) lists what
 * zf takes. model/weights.c reads the numbers. */
#ifndef ZF_MODEL_ADAPTER_H
#define ZF_MODEL_ADAPTER_H

#include "model/model.h"

/* PEFT's key for the experts' gate and up, in rank_pattern and alpha_pattern. */
#define ZF_GATE_UP_PATTERN ".*\\.gate_up_proj"

struct zf_adapter {
    char *folder;
    json_t *config;  /* ZF_ADAPTER_CONFIG_FILE */
    json_t *notes;   /* ZF_ADAPTER_NOTES_FILE, or an empty object */
    json_t *tensors; /* each tensor's shape, under its name in the graph */

    /* NULL unless the adapter has its own tokenizer, and so has become the model's `folder`. */
    char *base_folder;
};

/* Refuses the settings that zf lacks. */
zf_adapter *zf_adapter_open(const char *folder, zf_error *error);
void zf_adapter_free(zf_adapter *adapter);

/* Checks that a base and its `adapter` belong together, and sets the model's tuning. That may
 * change its vocabulary, its classes and its tokenizer. */
bool zf_adapter_attach(zf_model *model, zf_error *error);

/* From a tensor's name in an adapter's file, and back. The caller frees the string, which is NULL
 * for a tensor that is not to be loaded. */
char *zf_adapter_name_in_graph(const char *stored);
char *zf_adapter_name_in_file(const zf_model *model, const zf_param *tensor);

/* A new string: the whole name of a parameter or a module in the model that PEFT adapts. */
char *zf_name_for_peft(const zf_model *model, const char *name);

/* A token's place among the rows that the adapter stores for a table; or -1. */
int64_t zf_adapter_token_row(const zf_adapter *adapter, const zf_param *table, int64_t id);

/* Where a model's config.json and its base's weights are. */
static inline const char *zf_base_folder(const zf_model *model) {
    return model->adapter && model->adapter->base_folder ? model->adapter->base_folder
                                                         : model->folder;
}

/* The folder in which to look for one of a model's auxiliary files. Trainer saves a tokenizer
 * beside an adapter, but leaves ZF_GENERATION_FILE with the base. */
const char *zf_folder_of_file(const zf_model *model, const char *file);

/* Like zf_folder_auxiliary_files, for the files that are found so. */
json_t *zf_model_auxiliary_files(const zf_model *model);

#endif

/* Writing a PEFT adapter's folder, but for its weights. */
#ifndef ZF_MODEL_SAVE_ADAPTER_H
#define ZF_MODEL_SAVE_ADAPTER_H

#include "base/digest.h"
#include "model/model.h"

/* Takes a folder that has been described as if it were to hold the whole model (model/save.h).
 * transformers would look for the base's weights beside a config.json, so that file goes, and what
 * the run has changed in it is noted in ZF_ADAPTER_NOTES_FILE, with the base's fingerprint. */
bool zf_describe_adapter(const zf_model *model, zf_digest base, zf_dtype type, const char *folder,
                         zf_error *error);

/* The model's adapter as a job's `lora` would give it; or NULL. */
json_t *zf_lora_describe(const zf_model *model);

/* A new array of the targets that are no modules: stacks of experts, and routers. */
json_t *zf_lora_parameters(const zf_model *model);

#endif

/* Multimodal models. Their config.json wraps the text model's, as its text_config. zf works with
 * the text model's config alone, and puts its changes back when it saves. */
#ifndef ZF_MODEL_WRAPPER_H
#define ZF_MODEL_WRAPPER_H

#include <jansson.h>

#include "base/error.h"

/* A new object: the text_config with the keys that the wrapper overrides, or else a plain copy. */
json_t *zf_text_config(const json_t *config);

/* Fails for a wrapper that zf cannot save. */
bool zf_wrapper_check(const json_t *wrapper, zf_error *error);

/* transformers' class for the whole model, as a language model or a classifier; or NULL. */
const char *zf_wrapper_architecture(const json_t *wrapper, bool has_classes);

/* A new object: the wrapper, with what a run has changed in `text`, its zf_text_config. */
json_t *zf_wrap_config(const json_t *wrapper, const json_t *text);

#endif

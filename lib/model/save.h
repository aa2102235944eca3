/* Writing a model folder, but for its weights. */
#ifndef ZF_MODEL_SAVE_H
#define ZF_MODEL_SAVE_H

#include "model/model.h"

/* Writes config.json for weights of `type`, and copies of
 * the tokenizer's files and the generation settings. They mean the same to transformers 4 and 5. */
bool zf_model_save_metadata(const zf_model *model, zf_dtype type, const char *folder,
                            zf_error *error);

typedef struct {
    int64_t id;
    const char *text; /* or NULL */
} zf_stop_token;

/* Makes a saved folder stop at the tokens that end its trained answers, the most usual first, as
 * well as where it did. The folder has its config.json, its tokenizer and its template. */
bool zf_folder_add_stop_tokens(const char *folder, const zf_stop_token *stops, int64_t count,
                               zf_error *error);

#endif

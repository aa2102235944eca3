/* What transformers' BertTokenizer and RobertaTokenizer make of a folder's files. */
#ifndef ZF_DATA_TOKENIZER_ENCODERS_H
#define ZF_DATA_TOKENIZER_ENCODERS_H

#include <jansson.h>

#include "base/error.h"

/* `settings` is tokenizer_config.json, and `model_type` config.json's or "". */

/* A new tokenizer.json of the vocab.txt at `path`, for the function below to complete. */
json_t *zf_read_vocab_text(const char *path, const json_t *settings, const char *model_type,
                           zf_error *error);

/* If the tokenizer is of one of those classes, gives `settings` its special tokens and `file` its
 * stages. They follow the settings, whatever the file says. */
bool zf_apply_encoder_class(json_t *file, json_t *settings, const char *model_type,
                            zf_error *error);

#endif

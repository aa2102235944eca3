/* A model folder's tokenizer files, gathered into the form of one tokenizer.json. */
#ifndef ZF_DATA_TOKENIZER_FILES_H
#define ZF_DATA_TOKENIZER_FILES_H

#include <jansson.h>

#include "base/error.h"

/* A new object of the tokens that have a name, such as "bos_token": the settings', and the class's
 * where they do not mention one. */
json_t *zf_class_named_tokens(json_t *settings, const char *model_type);

/* `file` as transformers uses it: some classes replace its normalizer and pre-tokenizer. */
json_t *zf_class_rebuild(json_t *file, const json_t *settings, const char *model_type);

typedef struct {
    char *path;       /* of the main file, for messages */
    json_t *file;     /* with the added tokens of all the files */
    json_t *settings; /* tokenizer_config.json over special_tokens_map.json */
} zf_tokenizer_files;

/* A new tokenizer.json whose ids are a text's bytes. */
json_t *zf_tokenizer_file_of_bytes(void);

/* No `folder` stands for that one. `new_tokens`, strings, are added last, as special tokens.
 * `files` is to be freed even after a failure. */
bool zf_tokenizer_files_read(zf_tokenizer_files *files, const char *folder, const char *model_type,
                             const json_t *new_tokens, zf_error *error);

void zf_tokenizer_files_free(zf_tokenizer_files *files);

#endif

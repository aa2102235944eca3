/* The pre-tokenizer: splits text into the words that BPE takes one at a time. */
#ifndef ZF_DATA_TOKENIZER_PRE_TOKENIZER_H
#define ZF_DATA_TOKENIZER_PRE_TOKENIZER_H

#include "data/tokenizer/part.h"

/* Each step splits the pieces of the one before it. */
typedef struct {
    struct zf_split_step *steps;
    int64_t count, capacity;
    bool is_byte_level; /* ByteLevel was read, which must be the last step */
} zf_pre_tokenizer;

/* `pre_tokenizer` starts zeroed, and is to be freed even after a failure. `part` must
 * outlive it. */
bool zf_pre_tokenizer_read(zf_pre_tokenizer *pre_tokenizer, const json_t *part, zf_error *error);

/* `is_first` says that nothing, not even an added token, came before `text`. */
bool zf_pre_tokenize(zf_pre_tokenizer *pre_tokenizer, zf_span text, bool is_first, zf_sink words,
                     zf_error *error);

void zf_pre_tokenizer_free(zf_pre_tokenizer *pre_tokenizer);

#endif

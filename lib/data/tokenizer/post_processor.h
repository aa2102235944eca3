/* The post-processor: the special tokens that go around a text, or around a pair of texts. */
#ifndef ZF_DATA_TOKENIZER_POST_PROCESSOR_H
#define ZF_DATA_TOKENIZER_POST_PROCESSOR_H

#include "data/ids.h"
#include "data/tokenizer/part.h"

enum { ZF_FIRST_TEXT = -1, ZF_SECOND_TEXT = -2 };

/* Special tokens' ids with those two among them, and the token type of each. */
typedef struct {
    zf_ids ids, types;
} zf_text_form;

typedef struct {
    zf_ids before, after;  /* a single text, such as BOS */
    zf_text_form forms[2]; /* for one text and for a pair; empty where the tokenizer has none */
} zf_post_processor;

/* `self` starts zeroed, and is to be freed even after a failure. */
bool zf_post_processor_read(zf_post_processor *self, const json_t *part, zf_error *error);

void zf_post_processor_free(zf_post_processor *self);

#endif

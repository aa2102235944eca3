/* The post-processor: the tokens that go before and after a text. Zeroed, it adds none. */
#ifndef ZF_DATA_TOKENIZER_FRAME_H
#define ZF_DATA_TOKENIZER_FRAME_H

#include "data/ids.h"
#include "data/tokenizer/part.h"

typedef struct {
    zf_ids before, after;
} zf_post_processor;

bool zf_post_processor_read(zf_post_processor *frame, const json_t *post_processor,
                            zf_error *error);
void zf_post_processor_free(zf_post_processor *frame);

#endif

/* Text that tracks each byte's offset in the original, through the stages that change it. */
#ifndef ZF_DATA_TOKENIZER_REWRITE_H
#define ZF_DATA_TOKENIZER_REWRITE_H

#include <stdlib.h>

#include "data/ids.h"
#include "data/tokenizer/span.h"

/* A changed copy of a span, which has `ends` if that span has. Zeroed, it is empty. */
typedef struct {
    zf_span_buffer text;
    zf_ids ends;
} zf_rewrite;

static inline void zf_rewrite_clear(zf_rewrite *rewrite) {
    rewrite->text.size = rewrite->ends.count = 0;
}

static inline void zf_rewrite_keep(zf_rewrite *rewrite, zf_span original) {
    zf_span_append(&rewrite->text, original);
    for (int64_t i = 0; original.ends && i < original.size; i++)
        zf_ids_add(&rewrite->ends, original.ends[i]);
}

/* Appends `text` in place of `original`, which must not be empty. */
static inline void zf_rewrite_replace(zf_rewrite *rewrite, zf_span original, zf_span text) {
    zf_span_append(&rewrite->text, text);
    for (int64_t i = 0; original.ends && i < text.size; i++)
        zf_ids_add(&rewrite->ends, original.ends[original.size - 1]);
}

static inline zf_span zf_rewrite_result(const zf_rewrite *rewrite) {
    return (zf_span){rewrite->text.data, rewrite->text.size,
                     rewrite->ends.count > 0 ? rewrite->ends.items : NULL};
}

static inline void zf_rewrite_free(zf_rewrite *rewrite) {
    free(rewrite->text.data);
    free(rewrite->ends.items);
}

/* The output. `ends` gets each token's end offset, but only for text that tracks offsets. */
typedef struct {
    zf_ids *ids, *ends;
} zf_tokens;

/* Adds a token that ends `end` bytes into `text`. */
static inline void zf_tokens_add(zf_tokens tokens, int32_t id, zf_span text, int64_t end) {
    zf_ids_add(tokens.ids, id);
    if (text.ends)
        zf_ids_add(tokens.ends, text.ends[end - 1]);
}

#endif

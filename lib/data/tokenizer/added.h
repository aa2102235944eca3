/* Added tokens, such as <|endoftext|>: found in the text before it is split into words. */
#ifndef ZF_DATA_TOKENIZER_ADDED_H
#define ZF_DATA_TOKENIZER_ADDED_H

#include "data/tokenizer/normalizer.h"
#include "data/tokenizer/rewrite.h"
#include "data/tokenizer/table.h"

/* Zeroed, it is the empty set. */
typedef struct {
    struct zf_added_token *tokens;
    int64_t count, capacity;
    zf_span_table branches; /* a trie: a node and a byte, to the next node; the root is 0 */
    zf_ids spelled;         /* for each node but the root, the token that ends there, or -1 */
    zf_span_table ids;      /* by content, as it was before any normalization */
    bool is_first_byte[256];
} zf_added_tokens;

/* Sorts `list` into the tokens that are sought before normalization and those sought after it. */
bool zf_added_tokens_read(zf_added_tokens *raw, zf_added_tokens *normalized, const json_t *list,
                          const json_t *vocab, zf_normalizer *normalizer, zf_error *error);

/* Goes through `text`, adding the tokens and giving what lies between them to `rest`. */
bool zf_added_tokens_split(const zf_added_tokens *set, zf_span text, zf_tokens tokens, zf_sink rest,
                           zf_error *error);

void zf_added_tokens_free(zf_added_tokens *set);

#endif

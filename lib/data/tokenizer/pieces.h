/* Encoding a text that is too long to hold, with the ids that it would get as a whole. */
#ifndef ZF_DATA_TOKENIZER_PIECES_H
#define ZF_DATA_TOKENIZER_PIECES_H

#include "data/tokenizer.h"

/* Begins with only `tokenizer` set. */
typedef struct {
    zf_tokenizer *tokenizer;
    bool has_begun;
    int64_t repeated_bytes, repeated_ids; /* the start of the next piece, which was in the last */
    int64_t searched_bytes;               /* already searched for a cut, in vain */
} zf_pieces;

/* Appends more of the text's ids, the post-processor's included: all that are left if `is_last`.
 * The next piece must begin `*used` bytes into this one; 0 means that no cut was found yet. */
bool zf_pieces_encode(zf_pieces *pieces, const char *text, int64_t size, bool is_last, zf_ids *ids,
                      int64_t *used, zf_error *error);

#endif

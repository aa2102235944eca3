/* The model of a WordPiece tokenizer: a word to its longest known pieces, from the left. */
#ifndef ZF_DATA_TOKENIZER_WORDPIECE_H
#define ZF_DATA_TOKENIZER_WORDPIECE_H

#include "data/tokenizer/part.h"
#include "data/tokenizer/rewrite.h"

typedef struct zf_wordpiece zf_wordpiece;

/* Reads a tokenizer.json's "model" of that type. */
zf_wordpiece *zf_wordpiece_read(const json_t *model, zf_error *error);

void zf_wordpiece_encode(const zf_wordpiece *self, zf_span word, zf_tokens tokens);

void zf_wordpiece_free(zf_wordpiece *self);

#endif

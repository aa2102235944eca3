/* Token ids to text, as the tokenizers package decodes them, but a token at a time. */
#ifndef ZF_DATA_DECODER_H
#define ZF_DATA_DECODER_H

#include "data/tokenizer.h"
#include "data/tokenizer/span.h"

typedef struct zf_decoder zf_decoder;

/* Refuses by name a kind of decoder that zf lacks. The tokenizer must outlive the result. */
zf_decoder *zf_decoder_open(const zf_tokenizer *tokenizer, zf_error *error);
void zf_decoder_free(zf_decoder *decoder);

/* One text on its way. Zeroed, it has no tokens yet. */
typedef struct {
    zf_span_buffer text; /* valid UTF-8, which only grows: later tokens change none of it */
    zf_span_buffer held; /* bytes whose meaning depends on the tokens to come */
    int64_t tokens, stripped;
} zf_decoding;

/* Special tokens are spelt out. An id that the tokenizer lacks adds nothing: a model's vocabulary
 * is often padded. */
void zf_decode_token(const zf_decoder *decoder, zf_decoding *decoding, int32_t id);

/* Adds what is held. Bytes that make no character become U+FFFD. */
void zf_decode_end(const zf_decoder *decoder, zf_decoding *decoding);

void zf_decoding_free(zf_decoding *decoding);

#endif

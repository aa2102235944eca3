#include "data/decoder.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/integers.h"
#include "data/tokenizer/alphabet.h"
#include "data/tokenizer/part.h"
#include "data/tokenizer/table.h"

#define REPLACEMENT_CHARACTER "\uFFFD"

/* tokenizer.json's decoder is a list of steps. BPE models use these few, in this order. */
struct zf_decoder {
    zf_span_table places; /* an id's bytes, to its index in `spellings` */
    zf_span *spellings;
    int64_t count, capacity;

    bool is_byte_level; /* a token's characters stand for bytes */
    zf_alphabet letters;
    zf_span mark, space;    /* the first is replaced by the second, if it is not empty */
    bool drops_first_marks; /* but in the first token by nothing */
    bool falls_back;        /* <0x41> stands for a byte */
    bool is_fused;          /* the tokens have been joined, so later steps see the whole text */
    zf_span padding;        /* up to `most_stripped` of these are taken off the text's start */
    int64_t most_stripped;
};

/* Reading the steps */

static bool read_byte_level(void *stage, const json_t *part, zf_error *error) {
    (void)part, (void)error;
    ((zf_decoder *)stage)->is_byte_level = true;
    return true;
}

static bool read_metaspace(void *stage, const json_t *part, zf_error *error) {
    (void)error;
    zf_decoder *decoder = stage;
    decoder->mark = zf_part_span(json_object_get(part, "replacement"));
    decoder->space = zf_span_of(" ");
    decoder->drops_first_marks = strcmp(zf_text_at(part, "prepend_scheme"), "never") != 0 &&
                                 !json_is_false(json_object_get(part, "add_prefix_space"));
    return true;
}

static bool read_replace(void *stage, const json_t *part, zf_error *error) {
    zf_decoder *decoder = stage;
    zf_span mark = zf_part_span(json_object_get(json_object_get(part, "pattern"), "String"));
    if (mark.size == 0 || decoder->mark.size > 0)
        return zf_part_refuse(error, "a decoder that replaces more than one fixed text");
    decoder->mark = mark;
    decoder->space = zf_part_span(json_object_get(part, "content"));
    return true;
}

static bool read_fallback(void *stage, const json_t *part, zf_error *error) {
    (void)part, (void)error;
    ((zf_decoder *)stage)->falls_back = true;
    return true;
}

static bool read_fuse(void *stage, const json_t *part, zf_error *error) {
    (void)part, (void)error;
    ((zf_decoder *)stage)->is_fused = true;
    return true;
}

static bool read_strip(void *stage, const json_t *part, zf_error *error) {
    zf_decoder *decoder = stage;
    decoder->padding = zf_part_span(json_object_get(part, "content"));
    decoder->most_stripped = decoder->padding.size > 0 ? zf_integer_at(part, "start") : 0;
    return (decoder->is_fused && zf_integer_at(part, "stop") == 0) ||
           zf_part_refuse(error, "a decoder that strips more than the text's start");
}

static const zf_part_type TYPES[] = {
    {"ByteLevel", read_byte_level},  {"Metaspace", read_metaspace}, {"Replace", read_replace},
    {"ByteFallback", read_fallback}, {"Fuse", read_fuse},           {"Strip", read_strip},
};

static zf_span key_of(const int32_t *id) {
    return zf_span_at((const char *)id, sizeof *id);
}

static void add_spellings(zf_decoder *decoder, const json_t *ids) {
    ZF_FOR_EACH_MEMBER (token, id, ids) {
        zf_span_table_put(&decoder->places, key_of(&(int32_t){zf_part_id(id)}), decoder->count);
        ZF_APPEND(decoder->spellings, decoder->count, decoder->capacity, zf_span_of(token));
    }
}

zf_decoder *zf_decoder_open(const zf_tokenizer *tokenizer, zf_error *error) {
    const zf_part_kind kind = {"decoder", "decoders", TYPES, ZF_COUNT(TYPES)};
    zf_decoder *decoder = ZF_NEW(zf_decoder, 1);
    decoder->letters = zf_alphabet_make();
    zf_spellings spellings = zf_tokenizer_spellings(tokenizer);
    add_spellings(decoder, spellings.vocabulary);
    add_spellings(decoder, spellings.added);
    if (zf_part_read(&kind, spellings.decoder, decoder, error))
        return decoder;
    zf_decoder_free(decoder);
    return NULL;
}

void zf_decoder_free(zf_decoder *decoder) {
    if (!decoder)
        return;
    zf_span_table_free(&decoder->places);
    free(decoder->spellings);
    free(decoder);
}

/* From bytes to characters */

/* Of the character that some bytes begin: the size that it needs, and how many of them fit it. Both
 * are 1 for ASCII, and a byte that begins no character needs 0. */
typedef struct {
    int64_t needed, fitting;
} character_start;

/* The second byte's range rules out overlong forms, surrogates and whatever is past U+10FFFF. */
static character_start start_of(zf_span bytes) {
    const unsigned char *at = (const unsigned char *)bytes.data;
    int64_t needed = *at < 0x80 ? 1 : *at < 0xc2 ? 0 : *at < 0xe0 ? 2 : *at < 0xf0 ? 3 : 4;
    int least = *at == 0xe0 ? 0xa0 : *at == 0xf0 ? 0x90 : 0x80;
    int most = *at == 0xed ? 0x9f : *at == 0xf4 ? 0x8f : 0xbf;
    character_start start = {*at > 0xf4 ? 0 : needed, 1};
    for (; start.fitting < zf_min(start.needed, bytes.size); start.fitting++) {
        if (at[start.fitting] < least || at[start.fitting] > most)
            break;
        least = 0x80, most = 0xbf;
    }
    return start;
}

static bool is_utf8(zf_span bytes) {
    while (bytes.size > 0) {
        character_start start = start_of(bytes);
        if (start.fitting != start.needed)
            return false;
        bytes = zf_span_part(bytes, start.fitting, bytes.size);
    }
    return true;
}

static void add_text(const zf_decoder *decoder, zf_decoding *decoding, zf_span text) {
    while (decoding->text.size == 0 && decoding->stripped < decoder->most_stripped &&
           zf_span_starts_with(text, decoder->padding)) {
        text = zf_span_part(text, decoder->padding.size, text.size);
        decoding->stripped++;
    }
    if (text.size > 0)
        zf_span_append(&decoding->text, text);
}

/* A byte-level text is one run of bytes, in which each broken character becomes one U+FFFD. Until
 * the end, a last one that may still become whole stays held. */
static void release_characters(const zf_decoder *decoder, zf_decoding *decoding, bool is_end) {
    zf_span rest = zf_span_held(&decoding->held);
    while (rest.size > 0) {
        character_start start = start_of(rest);
        if (!is_end && start.fitting == rest.size && start.fitting < start.needed)
            break;
        add_text(decoder, decoding,
                 start.fitting == start.needed ? zf_span_part(rest, 0, start.fitting)
                                               : zf_span_of(REPLACEMENT_CHARACTER));
        rest = zf_span_part(rest, start.fitting, rest.size);
    }
    if (rest.size > 0)
        memmove(decoding->held.data, rest.data, (size_t)rest.size);
    decoding->held.size = rest.size;
}

/* A run of fallback bytes stands or falls as a whole: one that is broken anywhere gives a U+FFFD
 * for each of its bytes. So it is held until it ends. */
static void release_run(const zf_decoder *decoder, zf_decoding *decoding) {
    zf_span run = zf_span_held(&decoding->held);
    if (is_utf8(run))
        add_text(decoder, decoding, run);
    else
        for (int64_t i = 0; i < run.size; i++)
            add_text(decoder, decoding, zf_span_of(REPLACEMENT_CHARACTER));
    decoding->held.size = 0;
}

/* From tokens to bytes */

/* An added token may have characters outside the alphabet, and then stands for itself. */
static void decode_bytes(const zf_decoder *decoder, zf_decoding *decoding, zf_span token) {
    if (token.size == 0)
        return;
    zf_span_buffer bytes = {0};
    bool is_spelt = zf_alphabet_read(&decoder->letters, token, &bytes);
    zf_span_append(&decoding->held, is_spelt ? zf_span_held(&bytes) : token);
    free(bytes.data);
    release_characters(decoder, decoding, false);
}

static bool is_fallback_byte(zf_span token) {
    return token.size == (int64_t)strlen("<0x00>") &&
           zf_span_starts_with(token, zf_span_of("<0x")) &&
           isxdigit((unsigned char)token.data[3]) && isxdigit((unsigned char)token.data[4]) &&
           token.data[5] == '>';
}

static void decode_characters(const zf_decoder *decoder, zf_decoding *decoding, zf_span token) {
    if (decoder->falls_back && is_fallback_byte(token)) {
        char byte = (char)strtol(token.data + strlen("<0x"), NULL, 16);
        zf_span_append(&decoding->held, zf_span_at(&byte, 1));
        return;
    }
    release_run(decoder, decoding);
    for (int64_t at = 0; at < token.size;) {
        int64_t mark = decoder->mark.size > 0 ? zf_span_find(token, at, decoder->mark) : token.size;
        add_text(decoder, decoding, zf_span_part(token, at, mark));
        if (mark < token.size && !(decoder->drops_first_marks && decoding->tokens == 0))
            add_text(decoder, decoding, decoder->space);
        at = mark + decoder->mark.size;
    }
}

void zf_decode_token(const zf_decoder *decoder, zf_decoding *decoding, int32_t id) {
    const int64_t *place = zf_span_table_get(&decoder->places, key_of(&id));
    if (!place)
        return;
    (decoder->is_byte_level ? decode_bytes : decode_characters)(decoder, decoding,
                                                                decoder->spellings[*place]);
    decoding->tokens++;
}

void zf_decode_end(const zf_decoder *decoder, zf_decoding *decoding) {
    if (decoder->is_byte_level)
        release_characters(decoder, decoding, true);
    else
        release_run(decoder, decoding);
}

void zf_decoding_free(zf_decoding *decoding) {
    free(decoding->text.data);
    free(decoding->held.data);
    *decoding = (zf_decoding){0};
}

/* The characters of valid UTF-8, and the classes of them that the tokenizers package uses. */
#ifndef ZF_DATA_TOKENIZER_CHARACTERS_H
#define ZF_DATA_TOKENIZER_CHARACTERS_H

#include <utf8proc.h>

#include "data/tokenizer/span.h"

/* The character at `at`, or 0 outside the text. */
static inline int32_t zf_code_at(zf_span text, int64_t at) {
    int32_t code = 0;
    if (at >= 0 && at < text.size)
        utf8proc_iterate((const uint8_t *)text.data + at, text.size - at, &code);
    return code;
}

/* Where the character before (-1) or after (+1) the one at `at` begins. */
static inline int64_t zf_step_character(zf_span text, int64_t at, int direction) {
    do
        at += direction;
    while (at > 0 && !zf_span_is_boundary(text, at));
    return at;
}

static inline zf_span zf_spell_code(int32_t code, char bytes[static 4]) {
    return zf_span_at(bytes, utf8proc_encode_char(code, (uint8_t *)bytes));
}

static inline bool zf_is_space(int32_t code) {
    utf8proc_category_t category = utf8proc_category(code);
    return (code >= '\t' && code <= '\r') || code == 0x85 ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

/* Letters, marks, digits, connectors such as "_", and the two joiners. */
static inline bool zf_is_in_word(int32_t code) {
    utf8proc_category_t category = utf8proc_category(code);
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
           category == UTF8PROC_CATEGORY_PC || code == 0x200c || code == 0x200d;
}

#endif

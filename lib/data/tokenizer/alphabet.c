#include "data/tokenizer/alphabet.h"

#include "data/tokenizer/characters.h"

/* A byte is itself if Latin-1 shows it, and otherwise the next unused character from U+0100 on. */
zf_alphabet zf_alphabet_make(void) {
    zf_alphabet letters = {0};
    memset(letters.byte_of, -1, sizeof letters.byte_of);
    for (int byte = 0, unused = ZF_BYTES; byte < ZF_BYTES; byte++) {
        bool visible = (byte > ' ' && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
        int32_t code = visible ? byte : unused++;
        zf_spell_code(code, letters.spellings[byte]);
        letters.byte_of[code] = byte;
    }
    return letters;
}

bool zf_alphabet_read(const zf_alphabet *letters, zf_span token, zf_span_buffer *bytes) {
    bytes->size = 0;
    for (int64_t at = 0; at < token.size; at = zf_step_character(token, at, +1)) {
        int32_t code = zf_code_at(token, at);
        if (code >= ZF_COUNT(letters->byte_of) || letters->byte_of[code] < 0)
            return false;
        zf_span_append(bytes, zf_span_at(&(char){(char)letters->byte_of[code]}, 1));
    }
    return bytes->size > 0;
}

#include "data/tokenizer/wordpiece.h"

#include <stdlib.h>

#include "base/integers.h"
#include "data/tokenizer/table.h"

struct zf_wordpiece {
    zf_span_table first_pieces, later_pieces; /* to their ids; the second without their prefix */
    int64_t longest_bytes;                    /* of a piece */
    int64_t most_characters;                  /* a longer word is unknown */
    int32_t unknown_id;
};

zf_wordpiece *zf_wordpiece_read(const json_t *model, zf_error *error) {
    json_t *vocab = json_object_get(model, "vocab");
    const json_t *most = json_object_get(model, "max_input_chars_per_word");
    const json_t *prefix_text = json_object_get(model, "continuing_subword_prefix");
    int32_t unknown_id = zf_part_id(json_object_get(vocab, zf_text_at(model, "unk_token")));
    if (unknown_id < 0) {
        zf_part_damaged(error, "unk_token", "a token of the vocabulary",
                        json_object_get(model, "unk_token"));
        return NULL;
    }
    zf_wordpiece *self = ZF_NEW(zf_wordpiece, 1);
    self->unknown_id = unknown_id;
    self->most_characters = json_is_integer(most) ? json_integer_value(most) : 100;
    zf_span prefix = prefix_text ? zf_part_span(prefix_text) : zf_span_of("##");
    ZF_FOR_EACH_MEMBER (text, id, vocab) {
        zf_span piece = zf_span_of(text);
        if (piece.size == 0 || zf_part_id(id) < 0)
            continue;
        self->longest_bytes = zf_max(self->longest_bytes, piece.size);
        zf_span_table_put(&self->first_pieces, piece, zf_part_id(id));
        if (piece.size > prefix.size && zf_span_starts_with(piece, prefix))
            zf_span_table_put(&self->later_pieces, zf_span_part(piece, prefix.size, piece.size),
                              zf_part_id(id));
    }
    return self;
}

/* The id of the longest piece at `start`, and its end; or NULL. */
static const int64_t *longest_at(const zf_wordpiece *self, zf_span word, int64_t start,
                                 int64_t *end) {
    const zf_span_table *pieces = start == 0 ? &self->first_pieces : &self->later_pieces;
    for (*end = zf_min(word.size, start + self->longest_bytes); *end > start; --*end) {
        const int64_t *id = zf_span_table_get(pieces, zf_span_part(word, start, *end));
        if (id)
            return id;
    }
    return NULL;
}

/* A word with any part that no piece spells is unknown as a whole. */
void zf_wordpiece_encode(const zf_wordpiece *self, zf_span word, zf_tokens tokens) {
    int64_t characters = 0, count_before = tokens.ids->count, at = 0;
    for (int64_t i = 0; i < word.size; i++)
        characters += zf_span_is_boundary(word, i);
    for (int64_t end; characters <= self->most_characters && at < word.size; at = end) {
        const int64_t *id = longest_at(self, word, at, &end);
        if (!id)
            break;
        zf_tokens_add(tokens, (int32_t)*id, word, end);
    }
    if (at == word.size)
        return;
    if (word.ends)
        tokens.ends->count -= tokens.ids->count - count_before;
    tokens.ids->count = count_before;
    zf_tokens_add(tokens, self->unknown_id, word, word.size);
}

void zf_wordpiece_free(zf_wordpiece *self) {
    if (!self)
        return;
    zf_span_table_free(&self->first_pieces);
    zf_span_table_free(&self->later_pieces);
    free(self);
}

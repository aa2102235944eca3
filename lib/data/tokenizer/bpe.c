#include "data/tokenizer/bpe.h"

#include "data/tokenizer/alphabet.h"
#include "data/tokenizer/characters.h"
#include "data/tokenizer/merges.h"

enum { NO_ID = -1, MOST_CACHED_WORDS = 3 << 17, LONGEST_CACHED_WORD = 64 };
enum { MOST_SPLITS_TRIED = 256 };

struct zf_bpe {
    bool is_byte_level;
    zf_span_table characters;   /* to their ids; empty if byte-level */
    int32_t byte_ids[ZF_BYTES]; /* NO_ID for a byte that the vocabulary lacks */
    int32_t unknown_id;         /* stands for what cannot be spelled; NO_ID leaves that out */
    bool fuses_unknowns;
    bool parts_at_marks; /* no token joins other text to a space mark after it */
    zf_merges merges;
    zf_span_table cache; /* a word to its one id, or to -1 - its place in `cached_ids` */
    zf_ids cached_ids;   /* where NO_ID ends each word's */
    zf_ids word, word_ends;
};

static int32_t id_of(const json_t *vocab, zf_span token) {
    return zf_part_id(json_object_getn(vocab, token.data, (size_t)token.size));
}

static void remember(zf_bpe *bpe, zf_span word, const zf_ids *ids) {
    if (ids->count == 1) {
        zf_span_table_put(&bpe->cache, word, ids->items[0]);
        return;
    }
    zf_span_table_put(&bpe->cache, word, -1 - bpe->cached_ids.count);
    zf_ids_add_all(&bpe->cached_ids, ids);
    zf_ids_add(&bpe->cached_ids, NO_ID);
}

static bool has_inner_mark(zf_span token) {
    zf_span mark = zf_span_of(ZF_SPACE_MARK);
    while (zf_span_starts_with(token, mark))
        token = zf_span_part(token, mark.size, token.size);
    return zf_span_find(token, 0, mark) < token.size;
}

/* With `ignores_merges`, a word that is a token stays whole: the cache starts as the vocabulary. */
static void read_tokens(zf_bpe *bpe, json_t *vocab, const zf_alphabet *letters,
                        bool ignores_merges) {
    bpe->parts_at_marks =
        !bpe->is_byte_level && !ignores_merges && json_object_get(vocab, ZF_SPACE_MARK);
    zf_span_buffer bytes = {0};
    for (void *at = json_object_iter(vocab); at; at = json_object_iter_next(vocab, at)) {
        int32_t id = zf_part_id(json_object_iter_value(at));
        zf_span token = zf_span_at(json_object_iter_key(at), (int64_t)json_object_iter_key_len(at));
        if (id == NO_ID || token.size == 0)
            continue;
        if (!bpe->is_byte_level && zf_step_character(token, 0, +1) == token.size)
            zf_span_table_put(&bpe->characters, token, id);
        bpe->parts_at_marks = bpe->parts_at_marks && !has_inner_mark(token);
        if (ignores_merges && !bpe->is_byte_level)
            zf_span_table_put(&bpe->cache, token, id);
        else if (ignores_merges && zf_alphabet_read(letters, token, &bytes))
            zf_span_table_put(&bpe->cache, zf_span_held(&bytes), id);
    }
    free(bytes.data);
}

static void read_vocabulary(zf_bpe *bpe, const json_t *model) {
    json_t *vocab = json_object_get(model, "vocab");
    zf_alphabet letters = zf_alphabet_make();
    bool has_bytes = bpe->is_byte_level || zf_part_flag(model, "byte_fallback");
    for (int byte = 0; byte < ZF_BYTES; byte++) {
        char fallback[sizeof "<0xFF>"];
        snprintf(fallback, sizeof fallback, "<0x%02X>", byte);
        const char *name = bpe->is_byte_level ? letters.spellings[byte] : fallback;
        bpe->byte_ids[byte] = has_bytes ? id_of(vocab, zf_span_of(name)) : NO_ID;
    }
    zf_span unknown = zf_part_span(json_object_get(model, "unk_token"));
    bpe->unknown_id = unknown.size > 0 ? id_of(vocab, unknown) : NO_ID;
    bpe->fuses_unknowns = zf_part_flag(model, "fuse_unk");
    read_tokens(bpe, vocab, &letters, zf_part_flag(model, "ignore_merges"));
}

static bool add_merge(zf_bpe *bpe, zf_span left, zf_span right, const json_t *vocab,
                      zf_span_buffer *joined) {
    joined->size = 0;
    zf_span_append(joined, left);
    zf_span_append(joined, right);
    int32_t left_id = id_of(vocab, left), right_id = id_of(vocab, right);
    int32_t result = id_of(vocab, zf_span_held(joined));
    if (left_id == NO_ID || right_id == NO_ID || result == NO_ID)
        return false;
    zf_merges_add(&bpe->merges, left_id, right_id, result);
    return true;
}

/* A merge is written ["left", "right"] or "left right". The tokens may hold spaces themselves:
 * there are copies of Llama 2's file in which an editor has replaced the no-break spaces. */
static bool read_merge(zf_bpe *bpe, const json_t *merge, const json_t *vocab,
                       zf_span_buffer *joined) {
    if (json_is_array(merge))
        return add_merge(bpe, zf_part_span(json_array_get(merge, 0)),
                         zf_part_span(json_array_get(merge, 1)), vocab, joined);
    zf_span line = zf_part_span(merge);
    for (int64_t at = 0, tried = 0; at < line.size && tried < MOST_SPLITS_TRIED; at++) {
        if (line.data[at] != ' ')
            continue;
        if (add_merge(bpe, zf_span_part(line, 0, at), zf_span_part(line, at + 1, line.size), vocab,
                      joined))
            return true;
        tried++;
    }
    return false;
}

static bool read_merges(zf_bpe *bpe, const json_t *model, zf_error *error) {
    const json_t *vocab = json_object_get(model, "vocab");
    const json_t *merges = json_object_get(model, "merges");
    zf_span_buffer joined = {0};
    size_t read = 0;
    while (read < json_array_size(merges) &&
           read_merge(bpe, json_array_get(merges, read), vocab, &joined))
        read++;
    free(joined.data);
    return read == json_array_size(merges) ||
           zf_part_damaged(error, "model.merges",
                           "two tokens of the vocabulary that join to a third",
                           json_array_get(merges, read));
}

/* Old files have no "type"; their fields tell. */
static const char *type_of(const json_t *model) {
    if (*zf_part_text(model, "type"))
        return zf_part_text(model, "type");
    if (json_object_get(model, "max_input_chars_per_word"))
        return "WordPiece";
    return json_object_get(model, "unk_id") ? "Unigram" : "BPE";
}

bool zf_bpe_check(const json_t *model, zf_error *error) {
    static const char *const AFFIXES[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    if (strcmp(type_of(model), "BPE") != 0)
        return zf_part_refuse(error, "a %s tokenizer", type_of(model));
    if (json_number_value(json_object_get(model, "dropout")) > 0)
        return zf_part_refuse(error, "BPE with dropout");
    for (int64_t i = 0; i < ZF_COUNT(AFFIXES); i++)
        if (*zf_part_text(model, AFFIXES[i]))
            return zf_part_refuse(error, "BPE with the option %s", AFFIXES[i]);
    const json_t *merges = json_object_get(model, "merges");
    return (json_object_size(json_object_get(model, "vocab")) > 0 && json_is_array(merges)) ||
           zf_part_damaged(error, "model", "an object with \"vocab\" and \"merges\"", model);
}

zf_bpe *zf_bpe_read(const json_t *model, bool is_byte_level, zf_error *error) {
    zf_bpe *bpe = ZF_NEW(zf_bpe, 1);
    bpe->is_byte_level = is_byte_level;
    if (!read_merges(bpe, model, error)) {
        zf_bpe_free(bpe);
        return NULL;
    }
    read_vocabulary(bpe, model);
    return bpe;
}

/* Appends the ids of a byte or a character, and returns whether the vocabulary has them. */
static bool spell_symbol(zf_bpe *bpe, zf_span symbol, zf_tokens spelled) {
    const int64_t *id = zf_span_table_get(&bpe->characters, symbol);
    if (id) {
        zf_tokens_add(spelled, (int32_t)*id, symbol, symbol.size);
        return true;
    }
    for (int64_t i = 0; i < symbol.size; i++)
        if (bpe->byte_ids[(unsigned char)symbol.data[i]] == NO_ID)
            return false;
    for (int64_t i = 0; i < symbol.size; i++)
        zf_tokens_add(spelled, bpe->byte_ids[(unsigned char)symbol.data[i]], symbol, i + 1);
    return true;
}

static void spell(zf_bpe *bpe, zf_span word) {
    bpe->word.count = bpe->word_ends.count = 0;
    zf_tokens spelled = {&bpe->word, &bpe->word_ends};
    bool after_unknown = false;
    for (int64_t at = 0, end; at < word.size; at = end) {
        end = bpe->is_byte_level ? at + 1 : zf_step_character(word, at, +1);
        bool is_known = spell_symbol(bpe, zf_span_part(word, at, end), spelled);
        if (!is_known && bpe->unknown_id != NO_ID && !(after_unknown && bpe->fuses_unknowns))
            zf_tokens_add(spelled, bpe->unknown_id, word, end);
        after_unknown = !is_known;
    }
}

/* The cache does not say where tokens end inside a word. */
static void encode_word(zf_bpe *bpe, zf_span word, zf_tokens tokens) {
    const int64_t *cached = zf_span_table_get(&bpe->cache, word);
    if (cached && *cached >= 0) {
        zf_tokens_add(tokens, (int32_t)*cached, word, word.size);
        return;
    }
    if (cached && !word.ends) {
        for (const int32_t *id = bpe->cached_ids.items + (-1 - *cached); *id != NO_ID; id++)
            zf_ids_add(tokens.ids, *id);
        return;
    }
    spell(bpe, word);
    zf_merges_apply(&bpe->merges, &bpe->word, word.ends ? &bpe->word_ends : NULL);
    zf_ids_add_all(tokens.ids, &bpe->word);
    for (int64_t i = 0; word.ends && i < bpe->word.count; i++)
        zf_ids_add(tokens.ends, bpe->word_ends.items[i]);
    if (!cached && word.size <= LONGEST_CACHED_WORD && bpe->cache.count < MOST_CACHED_WORDS)
        remember(bpe, word, &bpe->word);
}

/* SentencePiece's words are whole texts. Their parts give the same ids, and repeat. */
void zf_bpe_encode(zf_bpe *bpe, zf_span word, zf_tokens tokens) {
    zf_span mark = zf_span_of(ZF_SPACE_MARK);
    for (int64_t start = 0, end = 0; start < word.size; start = end) {
        while (bpe->parts_at_marks && zf_span_starts_with(zf_span_part(word, end, word.size), mark))
            end += mark.size;
        end = bpe->parts_at_marks ? zf_span_find(word, end, mark) : word.size;
        encode_word(bpe, zf_span_part(word, start, end), tokens);
    }
}

void zf_bpe_free(zf_bpe *bpe) {
    if (!bpe)
        return;
    zf_span_table_free(&bpe->characters);
    zf_merges_free(&bpe->merges);
    zf_span_table_free(&bpe->cache);
    free(bpe->cached_ids.items);
    free(bpe->word.items);
    free(bpe->word_ends.items);
    free(bpe);
}

#include "data/tokenizer/bpe.h"

#include <stdlib.h>

#include "data/tokenizer/alphabet.h"
#include "data/tokenizer/characters.h"
#include "data/tokenizer/table.h"

/* BPE's merge rules, and their application to one word. Zeroed, there are none. */

typedef struct {
    zf_span_table ranks; /* by pair of ids */
    zf_ids results;      /* by rank */

    /* Working memory, kept from word to word. */
    struct merge_link *links;
    struct merge_candidate *heap;
    int64_t link_capacity, heap_count, heap_capacity;
} merge_rules;

enum { NONE = -1 };

/* The word's symbols form a list. One that was merged into its left neighbour has no next. */
typedef struct merge_link {
    int64_t previous, next;
} merge_link;

/* A rule that applied to the symbol `at` and its next, when it was queued. */
typedef struct merge_candidate {
    int64_t rank, at;
} candidate;

/* Adds a rule that ranks after all earlier ones. */
static void add_rule(merge_rules *merges, int32_t left, int32_t right, int32_t result) {
    const int32_t pair[] = {left, right};
    zf_span_table_put(&merges->ranks, zf_span_at((const char *)pair, sizeof pair),
                      merges->results.count);
    zf_ids_add(&merges->results, result);
}

static int64_t rank_at(const merge_rules *merges, const zf_ids *word, int64_t at) {
    if (at == NONE || merges->links[at].next == NONE)
        return NONE;
    const int32_t pair[] = {word->items[at], word->items[merges->links[at].next]};
    const int64_t *rank =
        zf_span_table_get(&merges->ranks, zf_span_at((const char *)pair, sizeof pair));
    return rank ? *rank : NONE;
}

static bool precedes(candidate a, candidate b) {
    return a.rank != b.rank ? a.rank < b.rank : a.at < b.at;
}

static void queue(merge_rules *merges, const zf_ids *word, int64_t at) {
    candidate fresh = {rank_at(merges, word, at), at};
    if (fresh.rank == NONE)
        return;
    int64_t hole = merges->heap_count++;
    ZF_GROW(merges->heap, merges->heap_capacity, hole + 1);
    for (; hole > 0 && precedes(fresh, merges->heap[(hole - 1) / 2]); hole = (hole - 1) / 2)
        merges->heap[hole] = merges->heap[(hole - 1) / 2];
    merges->heap[hole] = fresh;
}

static candidate take_first(merge_rules *merges) {
    candidate *heap = merges->heap;
    int64_t count = --merges->heap_count, hole = 0;
    candidate first = heap[0], last = heap[count];
    for (int64_t child = 1; child < count; hole = child, child = 2 * hole + 1) {
        child += child + 1 < count && precedes(heap[child + 1], heap[child]);
        if (!precedes(heap[child], last))
            break;
        heap[hole] = heap[child];
    }
    heap[hole] = last;
    return first;
}

static void merge(merge_rules *merges, zf_ids *word, candidate chosen) {
    merge_link *left = &merges->links[chosen.at], *right = &merges->links[left->next];
    word->items[chosen.at] = merges->results.items[chosen.rank];
    left->next = right->next;
    right->next = NONE;
    if (left->next != NONE)
        merges->links[left->next].previous = chosen.at;
    queue(merges, word, left->previous);
    queue(merges, word, chosen.at);
}

/* Merges `word` in place, lowest rank first and then leftmost, in O(n log n) time. Unless NULL,
 * `ends` has a number for each symbol, and a merged one gets that of its last part. */
static void apply_rules(merge_rules *merges, zf_ids *word, zf_ids *ends) {
    int64_t count = word->count;
    if (count < 2)
        return;
    ZF_GROW(merges->links, merges->link_capacity, count);
    for (int64_t i = 0; i < count; i++)
        merges->links[i] = (merge_link){i > 0 ? i - 1 : NONE, i + 1 < count ? i + 1 : NONE};
    for (int64_t i = 0; i < count; i++)
        queue(merges, word, i);
    while (merges->heap_count > 0) {
        candidate first = take_first(merges);
        if (rank_at(merges, word, first.at) == first.rank)
            merge(merges, word, first);
    }
    word->count = 0;
    for (int64_t at = 0, next; at != NONE; at = next) {
        next = merges->links[at].next;
        if (ends)
            ends->items[word->count] = ends->items[(next == NONE ? count : next) - 1];
        word->items[word->count++] = word->items[at];
    }
}

static void free_rules(merge_rules *merges) {
    zf_span_table_free(&merges->ranks);
    free(merges->results.items);
    free(merges->links);
    free(merges->heap);
}

/* The model */

enum { NO_ID = -1, MOST_CACHED_WORDS = 3 << 17, LONGEST_CACHED_WORD = 64 };
enum { MOST_SPLITS_TRIED = 256 };

struct zf_bpe {
    bool is_byte_level;
    zf_span_table characters;   /* to their ids; empty if byte-level */
    int32_t byte_ids[ZF_BYTES]; /* NO_ID for a byte that the vocabulary lacks */
    int32_t unknown_id;         /* stands for what cannot be spelled; NO_ID leaves that out */
    bool fuses_unknowns;
    bool parts_at_marks; /* no token joins other text to a space mark after it */
    merge_rules merges;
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
    bool has_bytes = bpe->is_byte_level || zf_flag_at(model, "byte_fallback");
    for (int byte = 0; byte < ZF_BYTES; byte++) {
        char fallback[sizeof "<0xFF>"];
        snprintf(fallback, sizeof fallback, "<0x%02X>", byte);
        const char *name = bpe->is_byte_level ? letters.spellings[byte] : fallback;
        bpe->byte_ids[byte] = has_bytes ? id_of(vocab, zf_span_of(name)) : NO_ID;
    }
    zf_span unknown = zf_part_span(json_object_get(model, "unk_token"));
    bpe->unknown_id = unknown.size > 0 ? id_of(vocab, unknown) : NO_ID;
    bpe->fuses_unknowns = zf_flag_at(model, "fuse_unk");
    read_tokens(bpe, vocab, &letters, zf_flag_at(model, "ignore_merges"));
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
    add_rule(&bpe->merges, left_id, right_id, result);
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

bool zf_bpe_check(const json_t *model, zf_error *error) {
    static const char *const AFFIXES[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    if (strcmp(zf_part_model_type(model), "BPE") != 0)
        return zf_part_refuse(error, "a %s tokenizer", zf_part_model_type(model));
    if (zf_number_at(model, "dropout") > 0)
        return zf_part_refuse(error, "BPE with dropout");
    for (int64_t i = 0; i < ZF_COUNT(AFFIXES); i++)
        if (*zf_text_at(model, AFFIXES[i]))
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
    apply_rules(&bpe->merges, &bpe->word, word.ends ? &bpe->word_ends : NULL);
    zf_ids_add_all(tokens.ids, &bpe->word);
    for (int64_t i = 0; word.ends && i < bpe->word.count; i++)
        zf_ids_add(tokens.ends, bpe->word_ends.items[i]);
    if (!cached && word.size <= LONGEST_CACHED_WORD && bpe->cache.count < MOST_CACHED_WORDS)
        remember(bpe, word, &bpe->word);
}

/* SentencePiece has no pre-tokenizer, so a word is a whole text. Cutting it at spaces gives the
 * same ids, and parts that recur and so hit the cache. */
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
    free_rules(&bpe->merges);
    zf_span_table_free(&bpe->cache);
    free(bpe->cached_ids.items);
    free(bpe->word.items);
    free(bpe->word_ends.items);
    free(bpe);
}

/* A piece ends where a word does, and only if the text after that leaves the ids before it as
 * they are. The next piece starts earlier and drops the ids that it repeats, so that what a
 * tokenizer does at the start of a text, such as adding a space, happens only once. */
#include "data/tokenizer/pieces.h"

#include <stdlib.h>

#include "base/integers.h"
#include "data/tokenizer/characters.h"

/* The context on each side of a cut is far longer than any token. */
enum { CONTEXT_BYTES = 1024, MOST_TRIES = 64 };

static int64_t boundary_before(zf_span text, int64_t at) {
    return zf_step_character(text, at + 1, -1);
}

/* The last end of a word before `at` and after `lowest`, or else `lowest`. */
static int64_t previous_word_end(zf_span text, int64_t at, int64_t lowest) {
    while ((at = zf_step_character(text, at, -1)) > lowest)
        if (!zf_is_in_word(zf_code_at(text, at)) &&
            zf_is_in_word(zf_code_at(text, zf_step_character(text, at, -1))))
            return at;
    return lowest;
}

typedef struct {
    int64_t at;         /* 0 for none */
    int64_t context_at; /* where the next piece starts */
    int64_t context_ids;
} cut;

static bool encode(zf_pieces *pieces, zf_span text, int64_t start, int64_t end, zf_ids *ids,
                   zf_error *error) {
    return zf_tokenizer_encode(pieces->tokenizer, text.data + start, end - start, false, ids,
                               error);
}

static bool try_cut(zf_pieces *pieces, zf_span text, int64_t at, cut *found, zf_error *error) {
    int64_t start = boundary_before(text, at - CONTEXT_BYTES);
    zf_ids before = {0}, across = {0};
    bool encoded =
        encode(pieces, text, start, at, &before, error) &&
        encode(pieces, text, start, boundary_before(text, at + CONTEXT_BYTES), &across, error);
    if (encoded && before.count > 0 && before.count <= across.count &&
        memcmp(before.items, across.items, (size_t)before.count * sizeof(int32_t)) == 0)
        *found = (cut){at, start, before.count};
    free(before.items);
    free(across.items);
    return encoded;
}

static bool find_cut(zf_pieces *pieces, zf_span text, cut *found, zf_error *error) {
    int64_t lowest = zf_max(pieces->repeated_bytes + CONTEXT_BYTES, pieces->searched_bytes);
    int64_t at = text.size - CONTEXT_BYTES;
    for (int tries = 0; !found->at && tries < MOST_TRIES && at > lowest; tries++) {
        at = previous_word_end(text, at, lowest);
        if (at > lowest && !try_cut(pieces, text, at, found, error))
            return false;
    }
    pieces->searched_bytes = found->at || at > lowest ? 0 : text.size - 2 * (int64_t)CONTEXT_BYTES;
    return true;
}

static bool add_new_ids(zf_pieces *pieces, zf_span text, int64_t end, zf_ids *ids,
                        zf_error *error) {
    int64_t start = ids->count;
    if (!encode(pieces, text, 0, end, ids, error))
        return false;
    int64_t repeated = zf_min(pieces->repeated_ids, ids->count - start);
    ids->count -= repeated;
    if (repeated > 0)
        memmove(ids->items + start, ids->items + start + repeated,
                (size_t)(ids->count - start) * sizeof *ids->items);
    return true;
}

bool zf_pieces_encode(zf_pieces *pieces, const char *text, int64_t size, bool is_last, zf_ids *ids,
                      int64_t *used, zf_error *error) {
    const zf_post_processor *post_processor = zf_tokenizer_post_processor(pieces->tokenizer);
    zf_span piece = zf_span_at(text, size);
    if (!pieces->has_begun)
        zf_ids_add_all(ids, &post_processor->before);
    pieces->has_begun = true;
    cut found = is_last ? (cut){size, size, 0} : (cut){0};
    if (!(is_last || find_cut(pieces, piece, &found, error)))
        return false;
    *used = found.context_at;
    if (found.at > 0) {
        if (!add_new_ids(pieces, piece, found.at, ids, error))
            return false;
        pieces->repeated_bytes = found.at - found.context_at;
        pieces->repeated_ids = found.context_ids;
    }
    if (is_last)
        zf_ids_add_all(ids, &post_processor->after);
    return true;
}

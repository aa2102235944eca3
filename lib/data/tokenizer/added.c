#include "data/tokenizer/added.h"

#include <stdlib.h>

#include "base/bounds.h"
#include "base/integers.h"
#include "data/tokenizer/characters.h"

/* The search may go this far ahead from every byte of a text. */
enum { LONGEST_TOKEN = 1024, ROOT = 0 };

typedef struct zf_added_token {
    int32_t id;
    int64_t size;
    bool single_word;  /* not a token where it touches a word */
    bool strips_left;  /* swallows the white space before it */
    bool strips_right; /* and after it */
} added_token;

static int64_t follow(const zf_added_tokens *set, int64_t node, char byte) {
    int64_t branch = node << 8 | (unsigned char)byte;
    const int64_t *next =
        zf_span_table_get(&set->branches, zf_span_at((const char *)&branch, sizeof branch));
    return next ? *next : ROOT;
}

static int64_t sprout(zf_added_tokens *set, int64_t node, char byte) {
    int64_t branch = node << 8 | (unsigned char)byte;
    zf_ids_add(&set->spelled, -1);
    zf_span_table_put(&set->branches, zf_span_at((const char *)&branch, sizeof branch),
                      set->spelled.count);
    return set->spelled.count;
}

static void add_token(zf_added_tokens *set, zf_span content, int32_t id, const json_t *entry) {
    int64_t node = ROOT;
    for (int64_t i = 0; i < content.size; i++) {
        int64_t next = follow(set, node, content.data[i]);
        node = next != ROOT ? next : sprout(set, node, content.data[i]);
    }
    set->spelled.items[node - 1] = (int32_t)set->count;
    set->is_first_byte[(unsigned char)content.data[0]] = true;
    ZF_GROW(set->tokens, set->capacity, set->count + 1);
    set->tokens[set->count++] = (added_token){
        .id = id,
        .size = content.size,
        .single_word = zf_flag_at(entry, "single_word"),
        .strips_left = zf_flag_at(entry, "lstrip"),
        .strips_right = zf_flag_at(entry, "rstrip"),
    };
}

/* Like the tokenizers package, this disregards an entry's "id": a token has its id in the
 * vocabulary, or else the next free one. */
bool zf_added_tokens_read(zf_added_tokens *raw, zf_added_tokens *normalized, const json_t *list,
                          const json_t *vocab, zf_normalizer *normalizer, zf_error *error) {
    int32_t next_id = (int32_t)json_object_size(vocab);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *entry = json_array_get(list, i);
        zf_span content = zf_part_span(json_object_get(entry, "content"));
        if (content.size == 0)
            return zf_part_damaged(error, "added_tokens", "a token with a \"content\"", entry);
        int32_t id = zf_part_id(json_object_get(vocab, content.data));
        if (id < 0)
            id = next_id++;
        zf_added_tokens *set = zf_flag_at(entry, "normalized") ? normalized : raw;
        zf_span_table_put(&set->ids, content, id);
        if (set == normalized && !zf_normalize(normalizer, &content, error))
            return false;
        if (content.size > LONGEST_TOKEN)
            return zf_refuse(error, "added_tokens[%zu] is " ZF_OVER_LIMIT("%d bytes"), i,
                             LONGEST_TOKEN);
        if (content.size > 0)
            add_token(set, content, id, entry);
    }
    return true;
}

static const added_token *longest_at(const zf_added_tokens *set, zf_span text, int64_t at) {
    if (!set->is_first_byte[(unsigned char)text.data[at]])
        return NULL;
    const added_token *longest = NULL;
    for (int64_t node = ROOT; at < text.size && (node = follow(set, node, text.data[at])) != ROOT;
         at++)
        if (set->spelled.items[node - 1] >= 0)
            longest = &set->tokens[set->spelled.items[node - 1]];
    return longest;
}

static bool touches_word(zf_span text, int64_t start, int64_t end) {
    return zf_is_in_word(zf_code_at(text, zf_step_character(text, start, -1))) ||
           zf_is_in_word(zf_code_at(text, end));
}

bool zf_added_tokens_split(const zf_added_tokens *set, zf_span text, zf_tokens tokens, zf_sink rest,
                           zf_error *error) {
    int64_t done = 0;
    for (int64_t at = 0; set->count > 0 && at < text.size;) {
        const added_token *token = longest_at(set, text, at);
        int64_t start = at;
        at += token ? token->size : 1;
        if (!token || (token->single_word && touches_word(text, start, at)))
            continue;
        while (token->strips_left && start > done &&
               zf_is_space(zf_code_at(text, zf_step_character(text, start, -1))))
            start = zf_step_character(text, start, -1);
        if (!zf_sink_put(rest, zf_span_part(text, done, start), error))
            return false;
        zf_tokens_add(tokens, token->id, text, at);
        done = zf_max(done, at); /* a token of white space may have been swallowed already */
        while (token->strips_right && zf_is_space(zf_code_at(text, done)))
            done = zf_step_character(text, done, +1);
    }
    return zf_sink_put(rest, zf_span_part(text, done, text.size), error);
}

void zf_added_tokens_free(zf_added_tokens *set) {
    free(set->tokens);
    free(set->spelled.items);
    zf_span_table_free(&set->branches);
    zf_span_table_free(&set->ids);
}

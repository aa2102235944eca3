/* Strings. Those returned as `char *` are the caller's to free. */
#ifndef ZF_BASE_TEXT_H
#define ZF_BASE_TEXT_H

#include <stdint.h>

#include "base/error.h"

char *zf_format(const char *format, ...) ZF_PRINTF(1);

/* Adds an item to a list, which may be NULL or empty, with `separator` between the two. */
void zf_append(char **list, const char *separator, const char *format, ...) ZF_PRINTF(3);

/* A copy of `text`, or NULL for NULL. */
char *zf_copy_text(const char *text);

/* An environment variable's value. An empty one counts as unset. */
const char *zf_getenv(const char *name, const char *otherwise);

bool zf_starts_with(const char *text, const char *prefix);
bool zf_ends_with(const char *text, const char *suffix);

/* Says whether `word` is an item of `list`. */
bool zf_is_listed(const char *word, const char *list, char separator);

/* The same for `words` that read "cpu|cuda". */
bool zf_is_one_of(const char *word, const char *words);

/* The same for a name that a person typed: letter case, blanks, "_" and "-" do not count. */
bool zf_is_named(const char *name, const char *names);

/* Says whether UTF-8 `text` holds nothing but white space. */
bool zf_is_blank(const char *text);

/* Passes over the white space that Python's strip() removes: returns where the rest of the text
 * starts, and changes `size` to the rest's. */
const char *zf_trim(const char *text, int64_t *size);

/* Finds what a misspelt word was meant to be: start from {.word = word}, offer every known word,
 * and read `nearest`, which stays NULL unless one is close. */
typedef struct {
    const char *word;
    const char *nearest;
    int64_t distance;
    char copy[64];
} zf_suggestion;

void zf_suggestion_offer(zf_suggestion *suggestion, const char *known);

/* Offers each of "a|b|c". If one is the nearest, `nearest` points into the suggestion. */
void zf_suggestion_offer_each(zf_suggestion *suggestion, const char *known);

static inline const char *zf_plural(int64_t count) {
    return count == 1 ? "" : "s";
}

#endif

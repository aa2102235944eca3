#include "base/text.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/integers.h"

enum { LONGEST_WORD = 64 };

static char *format_from(const char *format, va_list arguments) {
    char *text = NULL;
    int length = vasprintf(&text, format, arguments);
    ZF_REQUIRE(length >= 0);
    return text;
}

char *zf_format(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = format_from(format, arguments);
    va_end(arguments);
    return text;
}

void zf_append(char **list, const char *separator, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *item = format_from(format, arguments), *before = *list;
    va_end(arguments);
    *list = zf_format("%s%s%s", before ? before : "", before && *before ? separator : "", item);
    free(before);
    free(item);
}

char *zf_copy_text(const char *text) {
    return text ? zf_format("%s", text) : NULL;
}

const char *zf_getenv(const char *name, const char *otherwise) {
    const char *value = getenv(name);
    return value && *value ? value : otherwise;
}

bool zf_starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool zf_ends_with(const char *text, const char *suffix) {
    size_t length = strlen(text), suffix_length = strlen(suffix);
    return length >= suffix_length && strcmp(text + length - suffix_length, suffix) == 0;
}

bool zf_is_listed(const char *word, const char *list, char separator) {
    while (*list) {
        size_t length = (size_t)(strchrnul(list, separator) - list);
        if (length == strlen(word) && strncmp(list, word, length) == 0)
            return true;
        list += length + (list[length] == separator);
    }
    return false;
}

bool zf_is_one_of(const char *word, const char *words) {
    return zf_is_listed(word, words, '|');
}

/* The bytes of the white space character that starts `text`, or 0. */
static int64_t space_bytes(const char *text) {
    utf8proc_int32_t code;
    int64_t bytes = utf8proc_iterate((const uint8_t *)text, -1, &code);
    if (bytes <= 0)
        return 0;
    const utf8proc_property_t *property = utf8proc_get_property(code);
    bool is_space = property->category == UTF8PROC_CATEGORY_ZS ||
                    property->bidi_class == UTF8PROC_BIDI_CLASS_WS ||
                    property->bidi_class == UTF8PROC_BIDI_CLASS_B ||
                    property->bidi_class == UTF8PROC_BIDI_CLASS_S;
    return is_space ? bytes : 0;
}

static const char *past_spaces(const char *text) {
    for (int64_t bytes; (bytes = space_bytes(text)) > 0;)
        text += bytes;
    return text;
}

bool zf_is_blank(const char *text) {
    return *past_spaces(text) == '\0';
}

const char *zf_trim(const char *text, int64_t *size) {
    const char *end = text + *size, *start = past_spaces(text);
    start = start < end ? start : end;
    for (const char *last = end; last > start;) {
        if ((*--last & 0xc0) == 0x80)
            continue;
        if (space_bytes(last) == 0)
            break;
        end = last;
    }
    *size = end - start;
    return start;
}

static const char *past_joints(const char *name) {
    for (name = past_spaces(name); *name == '_' || *name == '-';)
        name = past_spaces(name + 1);
    return name;
}

bool zf_is_named(const char *name, const char *names) {
    while (*names) {
        const char *end = strchrnul(names, '|'), *a = past_joints(name), *b = past_joints(names);
        while (b < end && tolower((unsigned char)*a) == tolower((unsigned char)*b)) {
            a = past_joints(a + 1);
            b = past_joints(b + 1);
        }
        if (b == end && *a == '\0' && end > names)
            return true;
        names = end + (*end == '|');
    }
    return false;
}

/* Levenshtein distance, ignoring letter case. */
static int64_t edit_distance(const char *a, const char *b) {
    int64_t row[LONGEST_WORD + 1];
    int64_t length = (int64_t)strnlen(b, LONGEST_WORD);
    for (int64_t j = 0; j <= LONGEST_WORD; j++)
        row[j] = j;
    for (; *a; a++) {
        int64_t diagonal = row[0]++;
        for (int64_t j = 1; j <= length; j++) {
            bool differs = tolower((unsigned char)*a) != tolower((unsigned char)b[j - 1]);
            int64_t best = zf_min(diagonal + differs, zf_min(row[j], row[j - 1]) + 1);
            diagonal = row[j];
            row[j] = best;
        }
    }
    return row[length];
}

void zf_suggestion_offer(zf_suggestion *suggestion, const char *known) {
    int64_t length = (int64_t)strlen(known), farthest = zf_max(2, length / 2);
    if ((int64_t)strnlen(suggestion->word, (size_t)(length + farthest + 1)) > length + farthest)
        return;
    int64_t distance = edit_distance(suggestion->word, known);
    if (distance <= farthest && (!suggestion->nearest || distance < suggestion->distance)) {
        suggestion->nearest = known;
        suggestion->distance = distance;
    }
}

void zf_suggestion_offer_each(zf_suggestion *suggestion, const char *known) {
    for (size_t length; *known; known += length + (known[length] == '|')) {
        char word[sizeof suggestion->copy];
        length = strcspn(known, "|");
        snprintf(word, sizeof word, "%.*s", (int)length, known);
        zf_suggestion_offer(suggestion, word);
        if (suggestion->nearest == word)
            suggestion->nearest = memcpy(suggestion->copy, word, sizeof word);
    }
}

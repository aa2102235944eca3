#include "base/json_text.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/bounds.h"
#include "base/integers.h"
#include "base/memory.h"

/* A document wraps a job, so it may nest deeper than a job file. */
enum { DEEPEST = 2 * ZF_DEEPEST_WRITTEN };

typedef enum { ENDS, RUNS_ON, TOO_DEEP, TOO_MANY } verdict;

/* Where the string that opens at `at` stops: its closing quote, its line's end, or `end`. */
static const char *end_of_string(const char *at, const char *end) {
    while (++at < end && *at != '"' && *at != '\n')
        at += *at == '\\' && at + 1 < end;
    return at;
}

/* Follows the first value's brackets, and sets `stop` past it if it ENDS. What else is wrong with
 * it is for the parser to say. */
static verdict measure(const char *at, const char *end, int *line, const char **stop) {
    for (int depth = 0, values = 0; at < end; at++) {
        switch (*at) {
        case '\n':
            ++*line;
            break;
        case '"':
            at = end_of_string(at, end);
            *stop = at + (at < end);
            if (at == end || *at == '\n' || depth == 0)
                return at == end ? RUNS_ON : ENDS;
            break;
        case '[':
        case '{':
            if (++depth > DEEPEST)
                return TOO_DEEP;
            /* fall through */
        case ',':
            *stop = at;
            if (depth == 0 || ++values > ZF_MOST_VALUES)
                return depth == 0 ? ENDS : TOO_MANY;
            break;
        case ']':
        case '}':
            *stop = at + (depth > 0);
            if (--depth <= 0)
                return ENDS;
            values -= at[-1] == '[' || at[-1] == '{';
            break;
        default:
            break;
        }
    }
    return RUNS_ON;
}

json_t *zf_json_parse(const char *text, int64_t size, size_t flags, json_error_t *syntax) {
    json_error_t excess = {.line = 1};
    verdict found = measure(text, text + size, &excess.line, &(const char *){0});
    if (found == ENDS || found == RUNS_ON)
        return json_loadb(text, (size_t)size, flags, syntax);
    if (found == TOO_DEEP)
        snprintf(excess.text, sizeof excess.text, ZF_TOO_DEEP, DEEPEST);
    else
        snprintf(excess.text, sizeof excess.text, "it is " ZF_OVER_LIMIT("%d values"),
                 ZF_MOST_VALUES);
    if (syntax)
        *syntax = excess;
    return NULL;
}

json_t *zf_json_unwrap(json_t *value, size_t flags) {
    if (!json_is_string(value))
        return json_incref(value);
    return zf_json_parse(json_string_value(value), (int64_t)json_string_length(value), flags, NULL);
}

bool zf_json_runs_on(const char *text, int64_t size) {
    int line = 1;
    return measure(text, text + size, &line, &(const char *){0}) == RUNS_ON;
}

int64_t zf_json_value_length(const char *text, int64_t size) {
    int line = 1;
    const char *stop;
    return measure(text, text + size, &line, &stop) == ENDS ? stop - text : size;
}

static bool is_beyond_64_bits(const char *numeral, const char *end) {
    char *integer_end;
    errno = 0;
    (void)strtoll(numeral, &integer_end, 10);
    return errno == ERANGE && integer_end == end;
}

/* 0xd800 at the \u escape of a UTF-16 high surrogate, 0xdc00 at that of a low one, and otherwise
 * something else. */
static long half_at(const char *at) {
    char digits[5] = "";
    if (at[0] == '\\' && at[1] == 'u')
        memcpy(digits, at + 2, strnlen(at + 2, 4));
    return strtol(digits, NULL, 16) & 0xfc00;
}

/* Turns the escape of each unpaired surrogate into \uffff, and says whether there was any. */
static bool replace_halves(char *at, const char *end) {
    enum { ESCAPE_BYTES = 6 };
    bool has_any = false;
    for (; at < end; at += *at == '\\' ? 2 : 1) {
        long half = half_at(at);
        if (half == 0xd800 && half_at(at + ESCAPE_BYTES) == 0xdc00) {
            at += ESCAPE_BYTES;
        } else if (half == 0xd800 || half == 0xdc00) {
            memset(at + 2, 'f', ESCAPE_BYTES - 2);
            has_any = true;
        }
    }
    return has_any;
}

static bool is_not_finite(const char *word, size_t length) {
    static const char *const WORDS[] = {"NaN", "Infinity", "-Infinity"};
    for (int64_t i = 0; i < ZF_COUNT(WORDS); i++)
        if (strlen(WORDS[i]) == length && memcmp(word, WORDS[i], length) == 0)
            return true;
    return false;
}

/* Copies a string, a word or a mark from `text`, mended, and returns the copy's end. The room after
 * `to` is zeroed. */
static char *mend_token(const char **text, const char *end, char *to, bool *has_half) {
    const char *start = *text, *stop = *start == '"' ? end_of_string(start, end) : start;
    while (stop < end && (isalnum((unsigned char)*stop) || (*stop && strchr("+-.", *stop))))
        stop++;
    *text = stop += stop < end && (stop == start || *start == '"');
    if (is_not_finite(start, (size_t)(stop - start)))
        return stpcpy(to, "null");
    char *copy_end = mempcpy(to, start, (size_t)(stop - start));
    if (*start == '"' && has_half) {
        *has_half |= replace_halves(to, copy_end);
    } else if (is_beyond_64_bits(to, copy_end)) {
        copy_end[-2] = 'e'; /* the last two digits were below a double's precision */
        copy_end[-1] = '2';
    }
    return copy_end;
}

json_t *zf_json_parse_loosely(const char *text, int64_t size, size_t flags, bool *has_half,
                              json_error_t *syntax) {
    json_t *value = zf_json_parse(text, size, flags, syntax);
    if (value || (json_error_code(syntax) != json_error_invalid_syntax &&
                  json_error_code(syntax) != json_error_numeric_overflow))
        return value;
    if (flags & JSON_DISABLE_EOF_CHECK)
        size = zf_json_value_length(text, size);
    char *mended = ZF_NEW(char, size + size / 3 + 1), *to = mended; /* "NaN" grows by a third */
    for (const char *at = text; at < text + size;)
        to = mend_token(&at, text + size, to, has_half);
    value = zf_json_parse(mended, to - mended, flags, syntax);
    bool is_at_end = syntax->position >= to - mended;
    syntax->position = (int)(is_at_end ? size : zf_min(syntax->position, size));
    free(mended);
    return value;
}

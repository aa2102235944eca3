#include "base/json_text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/bounds.h"

/* A document holds a job, so it may be deeper than one. */
enum { DEEPEST = 2 * ZF_DEEPEST_WRITTEN, MOST_VALUES = 8000000 };

typedef enum { ENDS, RUNS_ON, TOO_DEEP, TOO_MANY } verdict;

/* Where the string that opens at `at` stops: its closing quote, its line's end, or `end`. */
static const char *end_of_string(const char *at, const char *end) {
    while (++at < end && *at != '"' && *at != '\n')
        at += *at == '\\' && at + 1 < end;
    return at;
}

/* Follows the first value's brackets. What else is wrong with it is for the parser to say. */
static verdict measure(const char *at, const char *end, int *line) {
    for (int depth = 0, values = 0; at < end; at++) {
        switch (*at) {
        case '\n':
            ++*line;
            break;
        case '"':
            at = end_of_string(at, end);
            if (at == end || *at == '\n' || depth == 0)
                return at == end ? RUNS_ON : ENDS;
            break;
        case '[':
        case '{':
            if (++depth > DEEPEST)
                return TOO_DEEP;
            /* fall through */
        case ',':
            if (depth == 0 || ++values > MOST_VALUES)
                return depth == 0 ? ENDS : TOO_MANY;
            break;
        case ']':
        case '}':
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
    verdict found = measure(text, text + size, &excess.line);
    if (found == ENDS || found == RUNS_ON)
        return json_loadb(text, (size_t)size, flags, syntax);
    if (found == TOO_DEEP)
        snprintf(excess.text, sizeof excess.text, ZF_TOO_DEEP, DEEPEST);
    else
        snprintf(excess.text, sizeof excess.text, "it is " ZF_OVER_LIMIT("%d values"), MOST_VALUES);
    if (syntax)
        *syntax = excess;
    return NULL;
}

bool zf_json_runs_on(const char *text, int64_t size) {
    int line = 1;
    return measure(text, text + size, &line) == RUNS_ON;
}

static bool is_beyond_64_bits(const char *numeral, const char *end) {
    char *integer_end;
    errno = 0;
    (void)strtoll(numeral, &integer_end, 10);
    return errno == ERANGE && integer_end == end;
}

/* Turning the last two digits into an exponent changes less than a double can show. */
void zf_json_widen(char *text) {
    const char *end = text + strlen(text);
    for (char *at = text; at < end; at++) {
        char *numeral = at;
        at += strspn(at, "0123456789+-.eE");
        if (at > numeral && is_beyond_64_bits(numeral, at)) {
            at[-2] = 'e';
            at[-1] = '2';
        }
        if (*at == '"')
            at += end_of_string(at, end) - at;
        if (at == end)
            return;
    }
}

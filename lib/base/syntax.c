#include "base/syntax.h"

#include <ctype.h>
#include <errno.h>
#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/integers.h"
#include "base/memory.h"
#include "base/path.h"
#include "base/text.h"

static bool is_digit(char c) {
    return isdigit((unsigned char)c) != 0;
}

static void drop_digit_separators(char *text) {
    char *kept = text;
    for (char previous = '\0'; *text; text++) {
        bool separates = *text == '_' && is_digit(previous) && is_digit(text[1]);
        previous = *text;
        if (!separates)
            *kept++ = *text;
    }
    *kept = '\0';
}

/* Rules out what strtod accepts but JSON and YAML do not: hexadecimal, "inf", spaces. */
static bool looks_decimal(const char *text, zf_numeral_style style) {
    const char *digits = text + (text[0] == '-' || text[0] == '+'), *point = strchr(text, '.');
    if (text[strspn(text, "0123456789+-.eE")] != '\0' || (digits[0] == '0' && is_digit(digits[1])))
        return false;
    return style == ZF_YAML_NUMERAL ||
           (text[0] != '+' && is_digit(digits[0]) && (!point || is_digit(point[1])));
}

static json_t *decimal_value(const char *text) {
    char *end;
    errno = 0;
    json_int_t integer = strtoll(text, &end, 10);
    if (end != text && *end == '\0' && errno == 0)
        return json_integer(integer);
    double real = strtod(text, &end);
    return end != text && *end == '\0' && isfinite(real) ? json_real(real) : NULL;
}

json_t *zf_numeral_value(const char *text, zf_numeral_style style) {
    char *numeral = zf_copy_text(text);
    if (style == ZF_YAML_NUMERAL)
        drop_digit_separators(numeral);
    json_t *value = looks_decimal(numeral, style) ? decimal_value(numeral) : NULL;
    free(numeral);
    return value;
}

json_t *zf_syntax_read(const char *path, json_t *(*parse)(const char *text, zf_error *error),
                       zf_error *error) {
    zf_bytes text;
    if (!zf_file_read_text(path, ZF_LARGEST_WRITTEN_FILE, &text, error))
        return NULL;
    json_t *value = parse(text.data, error);
    if (!value)
        zf_error_prefix(error, "%s", zf_path_shown(path));
    free(text.data);
    return value;
}

/* The usual reasons why a file that looks right does not parse. */

enum { LONGEST_LOOK = 4096, BYTES_BEFORE = 16, BYTES_AFTER = 3 };

/* Patterns for lines without their blanks, each after a line break. To YAML a comment of C's kind
 * is text, so its parser may stumble only some lines later. */
static const struct {
    int lines;
    const char *pattern, *hint;
} CAUSES[] = {
    {2, "*\n```*", "remove the Markdown fence (```)"},
    {2, "*\n\ufeff*", "remove the byte-order mark"},
    {2, "\n\xff\xfe*", "it is UTF-16; save it as UTF-8"},
    {2, "*\u00a0*", "there is a no-break space, as web pages have; type a plain one"},
    {20, "*[\n,{[]/[/*]*", "remove the comment; JSON has none, and YAML's begin with #"},
    {2, "*,[]}]*", "remove the comma before the closing bracket"},
    {2, "*,\n[]}]*", "remove the comma before the closing bracket"},
};

static char *squeeze_lines(const char *text, int64_t first, int64_t last) {
    char *kept = ZF_NEW(char, LONGEST_LOOK + 1);
    int64_t size = 0;
    kept[size++] = '\n';
    for (int64_t line = 1; *text && line <= last && size < LONGEST_LOOK; line += *text++ == '\n')
        if (line >= first && *text != ' ' && *text != '\t')
            kept[size++] = *text;
    return kept;
}

void zf_hint_at_cause(const char *text, int64_t line, zf_error *error) {
    bool is_found = false;
    for (int64_t i = 0; !is_found && i < ZF_COUNT(CAUSES); i++) {
        char *lines = squeeze_lines(text, line - CAUSES[i].lines + 1, line);
        is_found = fnmatch(CAUSES[i].pattern, lines, 0) == 0;
        if (is_found)
            zf_error_set(error, error->status, "%s; %s", error->message, CAUSES[i].hint);
        free(lines);
    }
}

void zf_hint_at_position(const char *text, int64_t position, zf_error *error) {
    int64_t start = zf_max(0, position - BYTES_BEFORE), lines = 1;
    char *near = zf_format("%.*s", (int)(position - start) + BYTES_AFTER, text + start);
    for (const char *at = near; *at; at++)
        lines += *at == '\n' && at[1];
    zf_hint_at_cause(near, lines, error);
    free(near);
}

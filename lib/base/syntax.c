#include "base/syntax.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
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

/* Rules out what strtod would take beyond the style: hexadecimal, "inf", spaces and so on. */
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

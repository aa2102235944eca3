#include "base/money.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"

enum { LONGEST_AMOUNT = 64 };

/* Blanks of any width, and a currency's sign or its code of three capitals. */
static size_t decoration_length(const char *text) {
    static const char *const signs[] = {" ", "\u00a0", "\u202f", "US$", "$", "€", "£", "¥", "₹"};
    for (int64_t i = 0; i < ZF_COUNT(signs); i++)
        if (zf_starts_with(text, signs[i]))
            return strlen(signs[i]);
    return strspn(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") == 3 ? 3 : 0;
}

static const char *skip_decoration(const char *text) {
    while (decoration_length(text) > 0)
        text += decoration_length(text);
    return text;
}

/* Leaves digits and a decimal point. Of two different marks the last is the decimal one, and the
 * other must part thousands. A lone comma before three digits could be either. */
static const char *make_plain(char *number, bool has_decimal_commas) {
    char *point = strrchr(number, '.'), *comma = strrchr(number, ',');
    if (comma && !point && strlen(comma) == 4 && *number != '0' && !has_decimal_commas)
        return "could be thousands or a fraction; write it with a decimal point and no comma";
    const char *decimal = comma && (!point || comma > point) ? comma : point;
    char *end = number, mark = decimal ? *decimal : '.';
    for (const char *at = number; *at; at++) {
        if (at == decimal)
            *end++ = '.';
        else if (*at != '.' && *at != ',')
            *end++ = *at;
        else if (*at == mark || strspn(at + 1, "0123456789") != 3)
            return "is not an amount; write one like 1.20";
    }
    *end = '\0';
    return NULL;
}

const char *zf_parse_amount(const char *text, bool has_decimal_commas, double *amount) {
    char number[LONGEST_AMOUNT], *end = number;
    text = skip_decoration(text);
    size_t length = strspn(text, "0123456789.,");
    if ((text[length] == 'E' || text[length] == 'e') && text[length + 1] &&
        strchr("+-0123456789", text[length + 1]))
        length += 2 + strspn(text + length + 2, "0123456789");
    snprintf(number, sizeof number, "%.*s", (int)length, text);
    const char *fault = make_plain(number, has_decimal_commas),
               *rest = skip_decoration(text + length);
    if (fault)
        return fault;
    *amount = strtod(number, &end);
    bool is_amount = end != number && !*end && length < sizeof number && isfinite(*amount) &&
                     (!*rest || zf_is_one_of(rest, "/h|/hr|/hour"));
    return is_amount ? NULL : "is not an amount; write one like 1.20";
}

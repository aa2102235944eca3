#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/memory.h"
#include "base/text.h"
#include "data/jinja/tree.h"

#define BLANKS " \t\r\n"

typedef struct {
    const char *start, *at, *counted;
    int64_t line;
    zf_lexemes *out;
    zf_error *error;
} lexer;

static int64_t line_of(lexer *self) {
    for (; self->counted < self->at; self->counted++)
        self->line += *self->counted == '\n';
    return self->line;
}

static bool refuse(lexer *self, const char *fault) {
    return zf_refuse(self->error, "line %" PRId64 ": %s", line_of(self), fault);
}

static void add(lexer *self, int kind, json_t *value) {
    zf_lexemes *out = self->out;
    ZF_APPEND(out->items, out->count, out->capacity, (zf_lexeme){kind, value, line_of(self)});
}

static void take(lexer *self, int kind, size_t bytes) {
    add(self, kind, json_stringn_nocheck(self->at, bytes));
    self->at += bytes;
}

/* `at` follows a backslash. An unknown escape keeps it, as in Python. */
static const char *unescape(const char *at, char **to) {
    static const char FROM[] = "nrt\\'\"", TO[] = "\n\r\t\\'\"";
    size_t digits = *at == 'x' ? 2 : *at == 'u' ? 4 : 0;
    if (digits > 0 && strspn(at + 1, "0123456789abcdefABCDEF") >= digits) {
        char hex[5] = "";
        memcpy(hex, at + 1, digits);
        *to += utf8proc_encode_char((int32_t)strtol(hex, NULL, 16), (uint8_t *)*to);
        return at + 1 + digits;
    }
    const char *known = *at ? strchr(FROM, *at) : NULL;
    *(*to)++ = (char)(known ? TO[known - FROM] : '\\');
    return known ? at + 1 : at;
}

static bool lex_string(lexer *self) {
    const char *at = self->at + 1, *end = at;
    while (*end && *end != *self->at)
        end += *end == '\\' && end[1] ? 2 : 1;
    char *text = ZF_NEW(char, end - self->at), *to = text;
    while (*at && *at != *self->at) {
        if (*at == '\\')
            at = unescape(at + 1, &to);
        else
            *to++ = *at++;
    }
    json_t *value = *at ? json_stringn(text, (size_t)(to - text)) : NULL;
    free(text);
    if (!value)
        return refuse(self, "a string is broken");
    add(self, ZF_LEXEME_LITERAL, value);
    self->at = at + 1;
    return true;
}

static void lex_number(lexer *self) {
    char *end;
    json_int_t whole = strtoll(self->at, &end, 10);
    bool is_real = *end == '.' && isdigit((unsigned char)end[1]);
    add(self, ZF_LEXEME_LITERAL, is_real ? json_real(strtod(self->at, &end)) : json_integer(whole));
    self->at = end;
}

static bool lex_item(lexer *self, int64_t *braces) {
    const char *at = self->at;
    size_t length = 0;
    while (isalnum((unsigned char)at[length]) || at[length] == '_')
        length++;
    if (*at == '\'' || *at == '"')
        return lex_string(self);
    if (isdigit((unsigned char)*at))
        lex_number(self);
    else if (length > 0)
        take(self, ZF_LEXEME_NAME, length);
    else if (ispunct((unsigned char)*at))
        take(self, ZF_LEXEME_SIGN,
             (strchr("=!<>", *at) && at[1] == '=') || zf_starts_with(at, "//") ? 2 : 1);
    else
        return refuse(self, *at ? "a tag holds a stray character" : "a tag is not closed");
    *braces += (*at == '{') - (*at == '}');
    return true;
}

/* A "-" eats all the white space after a tag. Otherwise a statement or a comment eats a newline. */
static void leave_tag(lexer *self, const char *close) {
    self->at = close + 2;
    if (close[-1] == '-')
        self->at += strspn(self->at, BLANKS);
    else if (*close != '}' && close[-1] != '+')
        self->at += *self->at == '\n';
}

static bool lex_tag(lexer *self) {
    const char *closer = self->at[1] == '{' ? "}}" : "%}";
    take(self, ZF_LEXEME_SIGN, 2);
    self->at += *self->at == '-' || *self->at == '+';
    for (int64_t braces = 0;;) {
        self->at += strspn(self->at, BLANKS);
        const char *close = self->at + (*self->at == '-' || *self->at == '+');
        if (braces == 0 && zf_starts_with(close, closer)) {
            add(self, ZF_LEXEME_SIGN, json_string(closer));
            leave_tag(self, close);
            return true;
        }
        if (!lex_item(self, &braces))
            return false;
    }
}

static bool skip_comment(lexer *self) {
    const char *close = strstr(self->at + 2, "#}");
    if (close)
        leave_tag(self, close);
    return close || refuse(self, "a comment is not closed");
}

/* Where the text before `tag` ends: a "-" eats all white space, a statement or a comment its
 * line's indent, and the template's end one newline. */
static const char *end_of_text(const lexer *self, const char *tag) {
    if (!*tag)
        return tag - (tag > self->at && tag[-1] == '\n');
    const char *end = tag;
    while (end > self->at && strchr(tag[2] == '-' ? BLANKS : " \t", end[-1]))
        end--;
    bool is_indent = tag[1] != '{' && tag[2] != '+' && (end == self->start || end[-1] == '\n');
    return tag[2] == '-' || is_indent ? end : tag;
}

/* The end of the tag {% WORD %} if that is at `tag`, before its "%}"; otherwise NULL. */
static const char *close_of_bare_tag(const char *tag, const char *word) {
    if (!zf_starts_with(tag, "{%"))
        return NULL;
    tag += 2 + (tag[2] == '-' || tag[2] == '+');
    tag += strspn(tag, BLANKS);
    if (!zf_starts_with(tag, word))
        return NULL;
    tag += strlen(word);
    tag += strspn(tag, BLANKS);
    tag += *tag == '-';
    return zf_starts_with(tag, "%}") ? tag : NULL;
}

/* Unlike other statements, {% raw %} leaves the newline after it. */
static bool lex_raw(lexer *self, const char *close) {
    self->at = close + 2 + (close[-1] == '-' ? strspn(close + 2, BLANKS) : 0);
    const char *tag = self->at;
    while (*tag && !(close = close_of_bare_tag(tag, "endraw")))
        tag++;
    if (!*tag)
        return refuse(self, "a raw block is not closed");
    take(self, ZF_LEXEME_TEXT, (size_t)(end_of_text(self, tag) - self->at));
    leave_tag(self, close);
    return true;
}

static bool lex_all(lexer *self) {
    while (*self->at) {
        const char *tag = strchrnul(self->at, '{');
        while (*tag && !(tag[1] && strchr("{%#", tag[1])))
            tag = strchrnul(tag + 1, '{');
        const char *end = end_of_text(self, tag);
        if (end > self->at)
            take(self, ZF_LEXEME_TEXT, (size_t)(end - self->at));
        self->at = tag;
        const char *raw = close_of_bare_tag(tag, "raw");
        if (*tag && !(raw             ? lex_raw(self, raw)
                      : tag[1] == '#' ? skip_comment(self)
                                      : lex_tag(self)))
            return false;
    }
    add(self, ZF_LEXEME_END, json_string("the end"));
    return true;
}

bool zf_jinja_lex(const char *source, zf_lexemes *lexemes, zf_error *error) {
    char *text = zf_copy_text(source), *to = text;
    for (const char *from = source; *from; from++)
        if (!zf_starts_with(from, "\r\n"))
            *to++ = *from;
    *to = '\0';
    bool lexed = lex_all(&(lexer){text, text, text, 1, lexemes, error});
    free(text);
    return lexed;
}

void zf_lexemes_free(zf_lexemes *lexemes) {
    for (int64_t i = 0; i < lexemes->count; i++)
        json_decref(lexemes->items[i].value);
    free(lexemes->items);
}

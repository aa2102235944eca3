#include "base/hjson.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/bounds.h"
#include "base/integers.h"
#include "base/memory.h"
#include "base/syntax.h"
#include "base/text.h"

#define SPACE " \t\r\n"
#define PUNCTUATION "{}[],:"
#define LONG_QUOTE "'''"

/* Text copied from a web page brings this. Hjson would make it part of a key, which then
 * matches nothing and is ignored. */
#define NO_BREAK_SPACE "\xc2\xa0"

enum { LONGEST_LITERAL = 400, LONGEST_EXCERPT = 60 };

typedef struct {
    const char *text, *at;
    zf_error *error;
} hjson_reader;

static int64_t line_of(const hjson_reader *reader, const char *place) {
    int64_t line = 1;
    for (const char *at = reader->text; at < place; at++)
        line += *at == '\n';
    return line;
}

static json_t *refuse(hjson_reader *reader, const char *place, const char *problem) {
    zf_refuse(reader->error, "line %" PRId64 ": %s", line_of(reader, place), problem);
    return NULL;
}

static json_t *unexpected(hjson_reader *reader, const char *place, const char *expected) {
    int length = (int)zf_min((int64_t)strcspn(place, "\r\n"), LONGEST_EXCERPT);
    while ((place[length] & 0xc0) == 0x80) /* the middle of a character */
        length--;
    char *problem = *place ? zf_format("expected %s, found `%.*s`", expected, length, place)
                           : zf_format("expected %s, but the file ends; is it cut off?", expected);
    refuse(reader, place, problem);
    free(problem);
    return NULL;
}

static bool starts_comment(const char *at) {
    return at[0] == '#' || (at[0] == '/' && (at[1] == '/' || at[1] == '*'));
}

static const char *skip_space(const char *at) {
    while (zf_starts_with(at += strspn(at, SPACE), NO_BREAK_SPACE))
        at += strlen(NO_BREAK_SPACE);
    return at;
}

/* Moves to the next character that is neither space nor comment. */
static bool skip(hjson_reader *reader) {
    while (starts_comment(reader->at = skip_space(reader->at))) {
        bool is_block = zf_starts_with(reader->at, "/*");
        const char *end = is_block ? strstr(reader->at + 2, "*/") : NULL;
        if (is_block && !end)
            return refuse(reader, reader->at, "this comment is never closed") != NULL;
        reader->at = is_block ? end + 2 : reader->at + strcspn(reader->at, "\r\n");
    }
    return true;
}

static bool step_over(hjson_reader *reader) {
    reader->at++;
    return skip(reader);
}

static size_t trimmed_length(const char *start, const char *end) {
    while (end > start && strchr(SPACE, end[-1]))
        end--;
    return (size_t)(end - start);
}

/* Respells a string in either kind of quotes as JSON, for Jansson to decode. */
static json_t *read_quoted(hjson_reader *reader) {
    const char *start = reader->at, *end = start + 1;
    for (; *end != *start; end += end[0] == '\\' && end[1] ? 2 : 1)
        if (*end == '\0' || *end == '\n')
            return refuse(reader, start, "this string is never closed");
    char *spelling = ZF_NEW(char, 2 * (end - start) + 2), *to = spelling;
    *to++ = '"';
    for (const char *from = start + 1; from < end; from++) {
        bool escaped = *from == '\\';
        from += escaped;
        if (*from == '"' || (escaped && *from != '\''))
            *to++ = '\\';
        *to++ = *from;
    }
    *to = '"';
    json_t *string = json_loads(spelling, JSON_DECODE_ANY, NULL);
    free(spelling);
    reader->at = end + 1;
    return string ? string
                  : refuse(reader, start,
                           "this string has a control character or a bad escape; "
                           "write a backslash as \\\\");
}

static const char *skip_indent(const char *at, const char *end, int64_t most) {
    while (at < end && most-- > 0 && strchr(" \t\r", *at))
        at++;
    return at;
}

/* Each line loses as much indentation as the opening quotes have. */
static json_t *read_long_string(hjson_reader *reader) {
    const char *start = reader->at, *end = strstr(start + 3, LONG_QUOTE);
    if (!end)
        return refuse(reader, start, "this string is never closed");
    int64_t indent = 0; /* measured only if it is needed: a line may hold many such strings */
    bool has_lines = memchr(start, '\n', (size_t)(end - start)) != NULL;
    for (const char *at = start; has_lines && at > reader->text && at[-1] != '\n'; at--)
        indent += (at[-1] & 0xc0) != 0x80;
    const char *from = skip_indent(start + 3, end, INT64_MAX);
    if (*from == '\n')
        from = skip_indent(from + 1, end, indent);
    char *text = ZF_NEW(char, end - start), *to = text;
    while (from < end) {
        *to = *from++;
        if (*to++ == '\n')
            from = skip_indent(from, end, indent);
    }
    json_t *string = json_stringn(text, (size_t)(to - text) - (to > text && to[-1] == '\n'));
    free(text);
    reader->at = end + 3;
    return string;
}

static json_t *literal_value(const char *start, const char *end) {
    size_t length = trimmed_length(start, end);
    if (length > LONGEST_LITERAL)
        return NULL;
    char *word = zf_format("%.*s", (int)length, start);
    json_t *value = zf_is_one_of(word, "true|false|null") ? json_loads(word, JSON_DECODE_ANY, NULL)
                                                          : zf_numeral_value(word, ZF_JSON_NUMERAL);
    free(word);
    return value;
}

/* A number or keyword ends at a comma, bracket or comment. Other text runs to the line's end. */
static json_t *read_unquoted(hjson_reader *reader) {
    const char *start = reader->at, *end = start;
    while (!strchr(",}]\r\n", *end) && !starts_comment(end))
        end++;
    json_t *literal = literal_value(start, end);
    reader->at = literal ? end : end + strcspn(end, "\r\n");
    return literal ? literal : json_stringn(start, trimmed_length(start, reader->at));
}

/* Every key that means something is ASCII, and a config passes over those that it does not know. So
 * a key without quotes must at least begin that way. */
static json_t *read_key(hjson_reader *reader) {
    const char *start = reader->at;
    if (*start == '"' || *start == '\'')
        return read_quoted(reader);
    reader->at += strcspn(start, PUNCTUATION SPACE);
    return reader->at > start && isascii(*start) ? json_stringn(start, (size_t)(reader->at - start))
                                                 : unexpected(reader, start, "a key");
}

static json_t *read_value(hjson_reader *reader, int depth);

static bool read_member(hjson_reader *reader, json_t *object, int depth) {
    const char *start = reader->at;
    json_t *key = read_key(reader), *value = NULL;
    const char *name = json_string_value(key);
    if (key && skip(reader)) {
        if (*reader->at != ':')
            unexpected(reader, *reader->at ? start : reader->at, "a key and a colon");
        else if (json_object_get(object, name))
            zf_refuse(reader->error, "line %" PRId64 ": the key \"%s\" is repeated; keep one",
                      line_of(reader, start), name);
        else if (step_over(reader))
            value = read_value(reader, depth);
    }
    bool read = value && json_object_set_new(object, name, value) == 0;
    json_decref(key);
    return read;
}

static bool read_item(hjson_reader *reader, json_t *array, int depth) {
    return json_array_append_new(array, read_value(reader, depth)) == 0;
}

/* Reads up to and over `closer`, which is NUL for an object without braces. */
static json_t *read_container(hjson_reader *reader, char closer, int depth) {
    const char *start = reader->at;
    json_t *container = closer == ']' ? json_array() : json_object();
    reader->at += closer != '\0';
    bool read = skip(reader);
    while (read && *reader->at != closer && *reader->at != '\0') {
        read =
            (closer == ']' ? read_item : read_member)(reader, container, depth + 1) && skip(reader);
        if (read && *reader->at == ',')
            read = step_over(reader);
    }
    if (read && *reader->at == closer) {
        reader->at += closer != '\0';
        return container;
    }
    json_decref(container);
    return read ? refuse(reader, start,
                         "the bracket opened here is never closed; is the file cut off, or does "
                         "text without quotes run on over the closing one?")
                : NULL;
}

static json_t *read_value(hjson_reader *reader, int depth) {
    const char *at = reader->at;
    if (depth > ZF_DEEPEST_WRITTEN) {
        zf_refuse(reader->error, "line %" PRId64 ": " ZF_TOO_DEEP, line_of(reader, at),
                  ZF_DEEPEST_WRITTEN);
        return NULL;
    }
    if (*at == '{' || *at == '[')
        return read_container(reader, *at == '{' ? '}' : ']', depth);
    if (strchr(PUNCTUATION, *at))
        return unexpected(reader, at, "a value");
    if (zf_starts_with(at, LONG_QUOTE))
        return read_long_string(reader);
    return *at == '"' || *at == '\'' ? read_quoted(reader) : read_unquoted(reader);
}

json_t *zf_hjson_parse(const char *text, zf_error *error) {
    hjson_reader reader = {text, text, error};
    if (!skip(&reader))
        return NULL;
    if (*reader.at == '\0') {
        zf_refuse(error, "the file is empty");
        return NULL;
    }
    bool has_brackets = *reader.at == '{' || *reader.at == '[';
    json_t *root = has_brackets ? read_value(&reader, 0) : read_container(&reader, '\0', 0);
    if (root && skip(&reader)) {
        if (*reader.at == '\0')
            return root;
        unexpected(&reader, reader.at, "the end of the file");
    }
    json_decref(root);
    return NULL;
}

json_t *zf_hjson_read(const char *path, zf_error *error) {
    return zf_syntax_read(path, zf_hjson_parse, error);
}

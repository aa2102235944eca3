/* JSON Lines and JSON arrays. Both are parsed a record at a time, which keeps memory small and
 * gives every error a line. */
#include <inttypes.h>
#include <string.h>

#include "base/bounds.h"
#include "base/hints.h"
#include "base/integers.h"
#include "base/json.h"
#include "base/json_text.h"
#include "base/text.h"
#include "data/reader.h"

enum { LONGEST_ESCAPE = 16, EAGER_BYTES = 1 << 19 };

/* Skips white space, and the marks that joining files leaves. `next` is NUL at the end. */
static bool peek(zf_text_stream *stream, char *next, zf_error *error) {
    for (int64_t blank = 1; blank > 0; zf_text_skip(stream, blank)) {
        if (!zf_text_fill(stream, 1, error))
            return false;
        blank = zf_starts_with(stream->text, ZF_BYTE_ORDER_MARK)
                    ? (int64_t)strlen(ZF_BYTE_ORDER_MARK)
                    : (int64_t)strspn(stream->text, " \t\r\n");
    }
    *next = *stream->text;
    return true;
}

/* A hash in a field that nothing reads may be too large for an integer. */
static json_t *parse(const zf_text_stream *stream, json_error_t *syntax) {
    const size_t flags =
        JSON_DISABLE_EOF_CHECK | JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES;
    json_t *value = zf_json_parse(stream->text, stream->size, flags, syntax);
    if (value || json_error_code(syntax) != json_error_numeric_overflow)
        return value;
    return zf_json_parse(stream->text, stream->size, flags | JSON_DECODE_INT_AS_REAL, syntax);
}

static bool refuse_syntax(const zf_reader *reader, const char *text, const json_error_t *syntax,
                          zf_error *error) {
    bool is_cut = json_error_code(syntax) == json_error_premature_end_of_input;
    zf_error_set(error, ZF_BAD_INPUT, "not valid JSON%s: %s",
                 is_cut ? " (is the file cut off?)" : "", syntax->text);
    if (!is_cut)
        zf_hint_at_position(text, syntax->position, error);
    if (syntax->line > 1)
        zf_error_prefix(error, "at line %" PRId64, reader->summary.line + syntax->line - 1);
    return zf_reader_blame(reader, error);
}

static bool refuse_size(const zf_reader *reader, zf_error *error) {
    zf_error_set(error, ZF_BAD_INPUT,
                 "%s; if it wraps the records, take them out with jq -c '.KEY[]', and if it is one "
                 "text, save that as a .txt file",
                 error->message);
    return zf_reader_blame(reader, error);
}

/* Parsed, a value is many times its size, so a long one is not tried until its end is in sight. */
static bool read_on(const zf_reader *reader, zf_text_stream *stream, zf_error *error) {
    for (bool runs_on = true; runs_on;) {
        if (!zf_check_size("the record", stream->size, ZF_LONGEST_RECORD, error))
            return refuse_size(reader, error);
        if (stream->is_whole)
            return true;
        if (!zf_text_fill(stream, zf_min(2 * stream->size, ZF_LONGEST_RECORD) + 1, error))
            return false;
        runs_on = stream->size > EAGER_BYTES && zf_json_runs_on(stream->text, stream->size);
    }
    return true;
}

/* Takes the next value, however many blocks it spans. */
static json_t *take_value(const zf_reader *reader, zf_text_stream *stream, zf_error *error) {
    json_error_t syntax;
    json_t *value;
    while (!(value = parse(stream, &syntax))) {
        if (stream->is_whole || syntax.position + LONGEST_ESCAPE < stream->size) {
            refuse_syntax(reader, stream->text, &syntax, error);
            return NULL;
        }
        if (!read_on(reader, stream, error))
            return NULL;
    }
    zf_text_skip(stream, syntax.position);
    return value;
}

/* Adds to the error if the object could be a wrapper, as {"data": [...]} is. Returns false. */
static bool suggest_unwrapping(const zf_reader *reader, json_t *record, zf_error *error) {
    for (void *at = json_object_iter(record); at; at = json_object_iter_next(record, at))
        if (reader->summary.record == 1 &&
            json_is_object(json_array_get(json_object_iter_value(at), 0)))
            return zf_fail(error, ZF_BAD_INPUT,
                           "%s. If the records are in \"%s\", take them out with jq -c '.\"%s\"[]'",
                           error->message, json_object_iter_key(at), json_object_iter_key(at));
    return false;
}

static bool read_object(zf_reader *reader, json_t *record, zf_error *error) {
    if (!json_is_object(record))
        return zf_fail(error, ZF_BAD_INPUT,
                       "expected a record such as {\"text\": \"...\"}, found %s",
                       zf_json_show(record).text);
    json_t *names = json_array(), *values = json_array();
    for (void *at = json_object_iter(record); at; at = json_object_iter_next(record, at)) {
        json_array_append_new(names, json_string_nocheck(json_object_iter_key(at)));
        json_array_append(values, json_object_iter_value(at));
    }
    bool read =
        (zf_reader_expect(reader, names, error) || suggest_unwrapping(reader, record, error)) &&
        zf_read_record(reader, values, false, error);
    json_decref(names);
    json_decref(values);
    return read;
}

static bool read_next(zf_reader *reader, zf_text_stream *stream, zf_error *error) {
    zf_reader_reach(reader, stream, stream->line);
    json_t *record = take_value(reader, stream, error);
    bool read = record && (read_object(reader, record, error) || zf_reader_blame(reader, error));
    json_decref(record);
    return read;
}

static bool read_array(zf_reader *reader, zf_text_stream *stream, zf_error *error) {
    for (char next = '['; next != ']';) {
        zf_text_skip(stream, 1);
        if (!peek(stream, &next, error) ||
            (next != ']' && !(read_next(reader, stream, error) && peek(stream, &next, error))))
            return false;
        if (next != ',' && next != ']')
            return zf_fail(error, ZF_BAD_INPUT,
                           "line %" PRId64 ": not valid JSON%s: expected ',' or ']' after record "
                           "%" PRId64,
                           stream->line, next ? "" : " (is the file cut off?)",
                           reader->summary.record);
    }
    zf_text_skip(stream, 1);
    return true;
}

bool zf_read_json_records(zf_reader *reader, zf_text_stream *stream, zf_error *error) {
    for (char next; peek(stream, &next, error);) {
        if (!next)
            return true;
        if (!(next == '[' ? read_array : read_next)(reader, stream, error))
            return false;
    }
    return false;
}

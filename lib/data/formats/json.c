/* JSON Lines and JSON arrays, bare or in a wrapper such as {"data": [...]}, and whole tables in one
 * object. All but the last are parsed a record at a time, which keeps memory small and gives every
 * error a line. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/bounds.h"
#include "base/integers.h"
#include "base/json.h"
#include "base/json_text.h"
#include "base/syntax.h"
#include "base/table.h"
#include "base/text.h"
#include "data/files/splits.h"
#include "data/formats/formats.h"
#include "data/records/records.h"

/* A table that is saved as one JSON object, in any of the ways of pandas and datasets:
 *
 *   by columns   {"text": {"0": "a", "1": "b"}}  or  {"text": ["a", "b"]}
 *   by index     {"0": {"text": "a"}, "1": {"text": "b"}}
 *   split        {"columns": ["text"], "data": [["a"], ["b"]]} */

/* Says whether fields of these names make a record, or would once the user has chosen among them.
 * zf_bind fails either because a chosen column is missing (no) or because of ambiguity (yes). */
static bool names_make_record(const zf_reader *reader, const json_t *names) {
    zf_binding binding;
    zf_error unused;
    if (zf_bind(names, reader->options->classify, &reader->columns, &binding, &unused))
        return binding.kind != NULL;
    for (int role = 0; role < ZF_ROLES; role++)
        if (reader->columns.of[role] && zf_find_column(names, reader->columns.of[role]) < 0)
            return false;
    return true;
}

static bool is_record(const zf_reader *reader, json_t *object) {
    json_t *names = zf_json_keys(object);
    bool makes_one = json_is_object(object) && names_make_record(reader, names);
    json_decref(names);
    return makes_one;
}

static json_t *first_member(json_t *object) {
    return json_object_iter_value(json_object_iter(object));
}

static bool has_row_numbers(json_t *column) {
    for (void *at = json_object_iter(column); at; at = json_object_iter_next(column, at)) {
        const char *key = json_object_iter_key(at);
        if (!*key || key[strspn(key, "0123456789")])
            return false;
    }
    return json_object_size(column) > 0;
}

/* One record's lists hold numbers or messages; a column of records holds texts or lists. */
static bool has_columns(json_t *object) {
    size_t rows = json_array_size(first_member(object));
    bool are_numbered = true, are_lists = rows > 0, has_no_record_list = false;
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        json_t *column = json_object_iter_value(at), *cell = json_array_get(column, 0);
        are_numbered = are_numbered && has_row_numbers(column);
        are_lists = are_lists && json_array_size(column) == rows;
        has_no_record_list = has_no_record_list || json_is_string(cell) || json_is_array(cell);
    }
    return json_object_size(object) > 0 && (are_numbered || (are_lists && has_no_record_list));
}

/* Sets a field of the record that has this key, which is made if it is new. */
static void set_cell(json_t *records, const char *row, const char *name, json_t *cell) {
    if (!json_object_get(records, row))
        json_object_set_new(records, row, json_object());
    json_object_set(json_object_get(records, row), name, cell);
}

static json_t *from_columns(json_t *columns) {
    json_t *by_row = json_object();
    ZF_FOR_EACH_MEMBER (name, column, columns) {
        ZF_FOR_EACH_MEMBER (row, cell, column)
            set_cell(by_row, row, name, cell);
        for (size_t i = 0; i < json_array_size(column); i++) {
            char number[24];
            snprintf(number, sizeof number, "%zu", i);
            set_cell(by_row, number, name, json_array_get(column, i));
        }
    }
    json_t *records = zf_json_members(by_row);
    json_decref(by_row);
    return records;
}

/* NULL unless each row has a cell for each name. */
static json_t *from_rows(const json_t *names, const json_t *rows) {
    json_t *records = json_array();
    ZF_FOR_EACH_ITEM (row, rows) {
        json_t *record = json_object();
        json_array_append_new(records, record);
        for (size_t j = 0; j < json_array_size(row); j++)
            json_object_set(record, zf_column_name(names, (int64_t)j), json_array_get(row, j));
        if (json_array_size(row) != json_array_size(names) ||
            json_object_size(record) != json_array_size(names)) {
            json_decref(records);
            return NULL;
        }
    }
    return records;
}

/* A new array of the table's records, each an object; NULL if `object` is no such table. */
static json_t *table_records(const zf_reader *reader, json_t *object) {
    const json_t *names = json_object_get(object, "columns"),
                 *rows = json_object_get(object, "data");
    if (json_array_size(names) > 0 && json_array_size(rows) > 0 && !is_record(reader, object))
        return from_rows(names, rows);
    if (has_columns(object))
        return from_columns(object);
    bool is_by_index = has_row_numbers(object) ||
                       (!is_record(reader, object) && is_record(reader, first_member(object)));
    return is_by_index && json_is_object(first_member(object)) ? zf_json_members(object) : NULL;
}

/* A stream of records */

#define BLANKS " \t\r\n"

enum { LONGEST_ESCAPE = 16, GLIMPSE_BYTES = 1024, MOST_LISTS = 64, EAGER_BYTES = 1 << 19 };

/* Skips white space, and the byte-order marks of concatenated files. `next` is NUL at the end. */
static bool peek(zf_text_stream *stream, char *next, zf_error *error) {
    for (int64_t blank = 1; blank > 0; zf_text_skip(stream, blank)) {
        if (!zf_text_fill(stream, 1, error))
            return false;
        blank = zf_starts_with(stream->text, ZF_BYTE_ORDER_MARK)
                    ? (int64_t)strlen(ZF_BYTE_ORDER_MARK)
                    : (int64_t)strspn(stream->text, BLANKS);
    }
    *next = *stream->text;
    return true;
}

static bool refuse_syntax(const zf_reader *reader, const char *text, const json_error_t *syntax,
                          zf_error *error) {
    bool is_cut = json_error_code(syntax) == json_error_premature_end_of_input;
    zf_refuse(error, "not valid JSON%s: %s", is_cut ? " (is the file cut off?)" : "", syntax->text);
    if (!is_cut)
        zf_hint_at_position(text, syntax->position, error);
    if (syntax->line > 1)
        zf_error_prefix(error, "at line %" PRId64, reader->summary.line + syntax->line - 1);
    return zf_reader_blame(reader, error);
}

static bool refuse_size(const zf_reader *reader, zf_error *error) {
    zf_refuse(error,
              "%s; if it is a whole table, save that as JSON Lines, and if it is one text, as a "
              ".txt file",
              error->message);
    return zf_reader_blame(reader, error);
}

/* Buffers more text. A parsed value is many times its text's size, so a long one is not parsed
 * again until its end has been read. */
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

/* A value as it was taken off the stream. */
typedef struct {
    json_t *json;  /* NULL after a failure */
    bool has_half; /* it holds an unpaired surrogate */
} parsed;

/* Takes the next value, however many blocks it spans. */
static parsed take_value(const zf_reader *reader, zf_text_stream *stream, zf_error *error) {
    const size_t flags =
        JSON_DISABLE_EOF_CHECK | JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES;
    json_error_t syntax;
    parsed value = {0};
    if (stream->size > ZF_LONGEST_RECORD && zf_json_runs_on(stream->text, stream->size) &&
        !read_on(reader, stream, error))
        return value;
    while (!(value.json = zf_json_parse_loosely(stream->text, stream->size, flags, &value.has_half,
                                                &syntax))) {
        if (stream->is_whole || syntax.position + LONGEST_ESCAPE < stream->size) {
            refuse_syntax(reader, stream->text, &syntax, error);
            return value;
        }
        if (!read_on(reader, stream, error))
            return value;
    }
    zf_text_skip(stream, syntax.position);
    return value;
}

static bool is_message(const zf_reader *reader, const json_t *names) {
    return !reader->options->classify && !reader->columns.of[ZF_ROLE_TEXT] &&
           ((zf_find_column(names, "role") >= 0 && zf_find_column(names, "content") >= 0) ||
            (zf_find_column(names, "from") >= 0 && zf_find_column(names, "value") >= 0));
}

static bool holds_half(const json_t *value) {
    char *text = json_dumps(value, JSON_ENCODE_ANY);
    bool has_half = text && strstr(text, ZF_HALF_CHARACTER);
    free(text);
    return has_half;
}

/* Text that was cut inside an emoji spoils a record only in a field that is used. */
static bool drop_if_broken(zf_reader *reader, const json_t *values) {
    for (int role = 0; !reader->lacks_field && role < ZF_ROLES; role++) {
        int64_t column = reader->binding.columns[role];
        if (holds_half(json_array_get(values, (size_t)column))) {
            zf_summary_count(&reader->summary, ZF_DROPPED_BROKEN_TEXT,
                             zf_column_name(reader->names, column));
            return true;
        }
    }
    return false;
}

static bool read_object(zf_reader *reader, parsed record, zf_error *error) {
    if (!json_is_object(record.json))
        return zf_refuse(error, "expected a record such as {\"text\": \"...\"}, found %s",
                         zf_json_show(record.json).text);
    json_t *names = zf_json_keys(record.json), *values = zf_json_members(record.json);
    bool read = zf_reader_expect(reader, names, error) &&
                ((record.has_half && drop_if_broken(reader, values)) ||
                 zf_read_record(reader, values, false, error));
    json_decref(names);
    json_decref(values);
    return read;
}

/* A bare list of messages is a chat. */
static bool read_record(zf_reader *reader, parsed record, zf_error *error) {
    json_t *names =
        json_is_array(record.json) ? zf_json_keys(json_array_get(record.json, 0)) : NULL;
    json_t *chat =
        names && is_message(reader, names) ? json_pack("{s:O}", "messages", record.json) : NULL;
    bool read = read_object(reader, (parsed){chat ? chat : record.json, record.has_half}, error);
    json_decref(chat);
    json_decref(names);
    return read || zf_reader_blame(reader, error);
}

static bool read_next(zf_reader *reader, zf_text_stream *stream, zf_error *error) {
    zf_reader_reach(reader, stream, stream->line);
    parsed record = take_value(reader, stream, error);
    bool read = record.json && read_record(reader, record, error);
    json_decref(record.json);
    return read;
}

static bool skip_next(zf_reader *reader, zf_text_stream *stream, zf_error *error) {
    reader->summary.line = stream->line;
    /* A number that the end of a block cuts in two would pass for a whole one. */
    json_t *value =
        zf_text_fill(stream, GLIMPSE_BYTES, error) ? take_value(reader, stream, error).json : NULL;
    json_decref(value);
    return value != NULL;
}

static bool refuse_mark(const zf_reader *reader, const zf_text_stream *stream, const char *marks,
                        zf_error *error) {
    return zf_refuse(error, "line %" PRId64 ": not valid JSON%s: expected %s after record %" PRId64,
                     stream->line, *stream->text ? "" : " (is the file cut off?)", marks,
                     reader->summary.record);
}

typedef bool member_reader(zf_reader *reader, zf_text_stream *stream, zf_error *error);

static bool read_array(zf_reader *reader, zf_text_stream *stream, member_reader *read_member,
                       zf_error *error) {
    for (char next = '['; next != ']';) {
        zf_text_skip(stream, 1);
        if (!peek(stream, &next, error) ||
            (next != ']' && !(read_member(reader, stream, error) && peek(stream, &next, error))))
            return false;
        if (next != ',' && next != ']')
            return refuse_mark(reader, stream, "',' or ']'", error);
    }
    zf_text_skip(stream, 1);
    return true;
}

static const char *past_blanks(const char *text) {
    return text + strspn(text, BLANKS);
}

/* Skips the object's member after the '{' or ',' at `*at`, without parsing its value. Returns its
 * key and sets where its value starts; or NULL if no whole key is buffered. */
static json_t *skim_member(const char **at, const char *end, const char **value) {
    const char *key = past_blanks(*at + 1);
    int64_t length = zf_json_value_length(key, end - key);
    const char *colon = past_blanks(key + length);
    if (*key != '"' || *colon != ':')
        return NULL;
    *value = past_blanks(colon + 1);
    *at = past_blanks(*value + zf_json_value_length(*value, end - *value));
    return zf_json_parse(key, length, JSON_DECODE_ANY, NULL);
}

/* A new array of the buffered keys of the object at `at`; if `is_wanted` is not NULL, only of those
 * whose values it accepts. */
static json_t *skim_keys(const zf_reader *reader, const char *at, const char *end,
                         bool (*is_wanted)(const zf_reader *, const char *value, const char *end)) {
    json_t *keys = json_array(), *key;
    const char *value;
    for (char mark = '{'; *at == mark && json_array_size(keys) < ZF_MOST_COLUMNS &&
                          (key = skim_member(&at, end, &value));
         mark = ',') {
        if (!is_wanted || is_wanted(reader, value, end))
            json_array_append(keys, key);
        json_decref(key);
    }
    return keys;
}

static bool opens_chat(const zf_reader *reader, const char *list, const char *end) {
    json_t *keys = skim_keys(reader, past_blanks(list + 1), end, NULL);
    bool is_chat = is_message(reader, keys);
    json_decref(keys);
    return is_chat;
}

/* A list of objects that are no messages, or of lists of objects, as chats are. Anything deeper is
 * a table's rows. */
static bool opens_records(const zf_reader *reader, const char *value, const char *end) {
    const char *first = *value == '[' ? past_blanks(value + 1) : "";
    return *(*first == '[' ? past_blanks(first + 1) : first) == '{' &&
           !opens_chat(reader, value, end);
}

static const char *end_of(const zf_text_stream *stream) {
    return stream->text + stream->size;
}

/* Reads on until the value that starts `offset` bytes on is whole, or longer than any record. */
static bool look_ahead(zf_text_stream *stream, int64_t offset, zf_error *error) {
    while (!stream->is_whole && stream->size <= ZF_LONGEST_RECORD &&
           zf_json_runs_on(stream->text + offset, stream->size - offset))
        if (!zf_text_fill(stream, zf_min(2 * stream->size, ZF_LONGEST_RECORD) + 1, error))
            return false;
    return true;
}

/* An array at the top holds records, unless it is one chat. */
static bool read_list(zf_reader *reader, zf_text_stream *stream, zf_error *error) {
    if (!look_ahead(stream, 1, error))
        return false;
    return opens_chat(reader, stream->text, end_of(stream))
               ? read_next(reader, stream, error)
               : read_array(reader, stream, read_next, error);
}

/* The key of the list to read: the only one, or that of the right split. */
static const char *choose_list(const zf_reader *reader, const json_t *lists, zf_error *error) {
    static const zf_split FOR_TRAINING[] = {ZF_TRAIN_SPLIT, ZF_NO_SPLIT, ZF_NO_SPLIT};
    static const zf_split HELD_OUT[] = {ZF_VALIDATION_SPLIT, ZF_TEST_SPLIT, ZF_NO_SPLIT};
    const zf_split *splits = reader->options->is_held_out ? HELD_OUT : FOR_TRAINING;
    int64_t count = zf_json_length(lists), chosen = 0, fitting = count == 1;
    for (int preference = 0; fitting == 0 && preference < ZF_COUNT(HELD_OUT); preference++)
        for (int64_t i = 0; i < count; i++)
            if (zf_split_of(zf_column_name(lists, i)) == splits[preference]) {
                chosen = i;
                fitting++;
            }
    if (fitting == 1 && count <= MOST_LISTS)
        return zf_column_name(lists, chosen);
    zf_refuse(error, "the records could be in any of %s; take them out with jq -c '.KEY[]'",
              zf_show_names(lists).text);
    return NULL;
}

/* A long list hides the keys after it, so the choice is checked again as each one is reached. */
static bool check_choice(const zf_reader *reader, json_t *lists, json_t *key, const char *wanted,
                         zf_error *error) {
    if (zf_find_column(lists, json_string_value(key)) >= 0)
        return true;
    json_array_append(lists, key);
    const char *chosen = choose_list(reader, lists, error);
    return chosen &&
           (strcmp(chosen, wanted) == 0 ||
            zf_refuse(error, "\"%s\" comes too late; take its records out with jq -c '.\"%s\"[]'",
                      chosen, chosen));
}

/* Reads or passes over what follows a wrapper's key. */
static bool read_wrapped(zf_reader *reader, zf_text_stream *stream, json_t *lists, json_t *key,
                         const char *wanted, zf_error *error) {
    char next;
    if (!peek(stream, &next, error))
        return false;
    if (!json_is_string(key) || next != ':')
        return refuse_mark(reader, stream, "':'", error);
    zf_text_skip(stream, 1);
    if (!peek(stream, &next, error) || !zf_text_fill(stream, GLIMPSE_BYTES, error) ||
        (opens_records(reader, stream->text, end_of(stream)) &&
         !check_choice(reader, lists, key, wanted, error)))
        return false;
    bool is_wanted = strcmp(json_string_value(key), wanted) == 0;
    return next == '[' ? read_array(reader, stream, is_wanted ? read_next : skip_next, error)
                       : skip_next(reader, stream, error);
}

static bool read_wrapper(zf_reader *reader, zf_text_stream *stream, json_t *lists,
                         zf_error *error) {
    const char *wanted = choose_list(reader, lists, error);
    if (!wanted)
        return false;
    zf_summary_note(&reader->summary, "reading the records in \"%s\"", wanted);
    for (char next = '{'; next != '}';) {
        zf_text_skip(stream, 1);
        json_t *key = peek(stream, &next, error) ? take_value(reader, stream, error).json : NULL;
        bool read = key && read_wrapped(reader, stream, lists, key, wanted, error);
        json_decref(key);
        if (!read || !peek(stream, &next, error))
            return false;
        if (next != ',' && next != '}')
            return refuse_mark(reader, stream, "',' or '}'", error);
    }
    zf_text_skip(stream, 1);
    return true;
}

/* A file's only object may be a whole table. */
static bool read_first(zf_reader *reader, zf_text_stream *stream, zf_error *error) {
    int64_t line = stream->line;
    zf_reader_reach(reader, stream, line);
    parsed first = take_value(reader, stream, error);
    char next;
    bool read = first.json && peek(stream, &next, error);
    json_t *rows = read && !next ? table_records(reader, first.json) : NULL;
    if (read && !rows)
        read = read_record(reader, first, error);
    for (size_t i = 0; read && i < json_array_size(rows); i++) {
        if (i > 0)
            zf_reader_reach(reader, stream, line);
        read = read_record(reader, (parsed){json_array_get(rows, i), first.has_half}, error);
    }
    json_decref(rows);
    json_decref(first.json);
    return read;
}

/* A file's only object is a wrapper if it is no record but has a list of them. Where more objects
 * follow, each may as well be one record, such as a dialogue with its turns. */
static bool read_opening(zf_reader *reader, zf_text_stream *stream, zf_error *error) {
    if (!look_ahead(stream, 0, error))
        return false;
    int64_t length = zf_json_value_length(stream->text, stream->size);
    if (!zf_text_fill(stream, length + GLIMPSE_BYTES, error))
        return false;
    json_t *keys = skim_keys(reader, stream->text, end_of(stream), NULL);
    json_t *lists = skim_keys(reader, stream->text, end_of(stream), opens_records);
    bool may_wrap = json_array_size(lists) > 0 && !names_make_record(reader, keys);
    bool is_alone = !*past_blanks(stream->text + zf_json_value_length(stream->text, stream->size));
    bool read = may_wrap && is_alone ? read_wrapper(reader, stream, lists, error)
                                     : read_first(reader, stream, error);
    if (!read && may_wrap && !is_alone)
        zf_refuse(error, "%s. If the records are in \"%s\", take them out with jq -c '.\"%s\"[]'",
                  error->message, zf_column_name(lists, 0), zf_column_name(lists, 0));
    json_decref(keys);
    json_decref(lists);
    return read;
}

bool zf_read_json_records(zf_reader *reader, zf_text_stream *stream, zf_error *error) {
    bool is_first = true;
    for (char next; peek(stream, &next, error); is_first = false) {
        if (!next)
            return true;
        member_reader *read = next == '['               ? read_list
                              : next == '{' && is_first ? read_opening
                                                        : read_next;
        if (!read(reader, stream, error))
            return false;
    }
    return false;
}

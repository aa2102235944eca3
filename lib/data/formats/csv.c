/* CSV and TSV: a record in each row. Where no header names the columns, their roles are guessed
 * from their cells. Whatever is assumed about a table goes into the summary. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/integers.h"
#include "base/json.h"
#include "base/table.h"
#include "base/text.h"
#include "data/formats/formats.h"
#include "data/records/records.h"

/* The first rows of a table. */
typedef struct {
    json_t *rows;         /* arrays of strings */
    const json_t *header; /* or NULL, and then the first row may be one */
    int64_t width;
    bool is_whole;
    bool has_values; /* its labels are for regression */
} table_preview;

typedef enum { ROW_IS_DATA, ROW_IS_HEADER, ROW_IS_EITHER } row_guess;

enum { WORDS_IN_A_SENTENCE = 3, FEW_ROWS = 8, MOST_CANDIDATES = 4 };

#define TOTALS "total|totals|total:|grand total|subtotal|sum|count|average|mean"

static const char *cell(const json_t *rows, size_t row, int64_t column) {
    const char *text = zf_string_in(json_array_get(rows, row), (size_t)column);
    return text ? text : "";
}

/* Says whether the cell of `column` is `text` in some row from `first` on. */
static bool column_holds(const json_t *rows, size_t first, int64_t column, const char *text) {
    for (size_t row = first; row < json_array_size(rows); row++)
        if (strcmp(cell(rows, row, column), text) == 0)
            return true;
    return false;
}

/* Scripts that use no spaces have about a word in every two characters, or six bytes. */
static bool is_sentence(const char *text) {
    int64_t words = 0, wide_bytes = 0;
    for (const char *at = text; *at; at++) {
        words += *at != ' ' && (at == text || at[-1] == ' ');
        wide_bytes += (*at & 0x80) != 0;
    }
    return words >= WORDS_IN_A_SENTENCE || wide_bytes / 6 >= WORDS_IN_A_SENTENCE;
}

/* Counts over a column's cells that are not missing. */
typedef struct {
    int64_t cells, numbers, fractions, sentences, distinct;
} column_stats;

static column_stats stats_of(const json_t *rows, size_t first, int64_t column) {
    column_stats found = {0};
    json_t *seen = json_object();
    for (size_t row = first; row < json_array_size(rows); row++) {
        const char *text = cell(rows, row, column);
        if (zf_label_is_missing(text))
            continue;
        double number;
        bool is_number = zf_label_number(text, &number);
        found.cells++;
        found.numbers += is_number;
        found.fractions += is_number && number != floor(number);
        found.sentences += is_sentence(text);
        json_object_set_new(seen, text, json_null());
    }
    found.distinct = (int64_t)json_object_size(seen);
    json_decref(seen);
    return found;
}

static column_stats stats_in(const table_preview *table, int64_t column) {
    return stats_of(table->rows, table->header ? 0 : 1, column);
}

/* In a file that is sorted by label, all the first rows have the same one. Whole numbers that never
 * recur are more likely ids than values. */
static bool could_have(zf_record_role role, column_stats column, const table_preview *table) {
    if (2 * column.sentences > column.cells && 2 * column.distinct > column.cells)
        return role == ZF_ROLE_TEXT;
    if (role != ZF_ROLE_LABEL || (table->has_values && 2 * column.numbers <= column.cells))
        return false;
    return (column.distinct < column.cells || (table->has_values && column.fractions > 0)) &&
           (column.distinct > 1 || !table->is_whole);
}

typedef struct {
    int64_t columns[MOST_CANDIDATES], count;
} candidates;

static candidates find_candidates(const table_preview *table, const zf_binding *binding,
                                  zf_record_role role) {
    candidates found = {0};
    for (int64_t column = 0; column < table->width && found.count < MOST_CANDIDATES; column++)
        if (!zf_binding_uses(binding, column) && could_have(role, stats_in(table, column), table))
            found.columns[found.count++] = column;
    return found;
}

/* The header, or a first row that cannot be data: no number, and no cell that recurs. Else NULL. */
static const json_t *names_of(const table_preview *table) {
    for (int64_t column = 0; !table->header && column < table->width; column++) {
        const char *text = cell(table->rows, 0, column);
        double number;
        if (zf_label_number(text, &number) || (*text && column_holds(table->rows, 1, column, text)))
            return NULL;
    }
    return table->header ? table->header : json_array_get(table->rows, 0);
}

static bool ask_for_text(const table_preview *table, const candidates *texts, zf_error *error) {
    char *second = zf_column_option(names_of(table), ZF_ROLE_TEXT_PAIR, texts->columns[1]);
    zf_refuse_ambiguous(names_of(table), ZF_ROLE_TEXT, texts->columns, texts->count, NULL, error);
    zf_refuse(error, "%s; for a pair of texts, add %s to the first", error->message, second);
    free(second);
    return false;
}

static bool ask_for_label(const table_preview *table, int64_t text, const candidates *labels,
                          zf_error *error) {
    char *settled = zf_column_option(names_of(table), ZF_ROLE_TEXT, text);
    zf_refuse_ambiguous(names_of(table), ZF_ROLE_LABEL, labels->columns, labels->count, settled,
                        error);
    free(settled);
    return false;
}

/* GLUE's CoLA has no header. Its columns are the source, the label, the mark that the source gave
 * an unacceptable sentence, and the sentence. */
static bool is_cola(const table_preview *table) {
    bool is_like = !table->header && table->width == 4;
    for (size_t row = 0; is_like && row < json_array_size(table->rows); row++) {
        const char *mark = cell(table->rows, row, 2);
        is_like = zf_is_one_of(cell(table->rows, row, 1), "0|1") && !mark[strspn(mark, "*?#% ")];
    }
    return is_like;
}

/* An index or an id, as in GLUE's test sets, which have no labels. */
static bool names_each_row(column_stats column) {
    return column.cells > FEW_ROWS && column.distinct == column.cells;
}

/* Fills those of a binding's text and label columns that are -1, where a column fits. If several
 * do, it fails with the options that would settle it. */
static bool guess_columns(const table_preview *table, bool needs_label, zf_binding *binding,
                          zf_error *error) {
    int64_t *text = &binding->columns[ZF_ROLE_TEXT], *label = &binding->columns[ZF_ROLE_LABEL];
    if (*text < 0) {
        candidates texts = find_candidates(table, binding, ZF_ROLE_TEXT);
        if (texts.count != 1)
            return texts.count == 0 || ask_for_text(table, &texts, error);
        *text = texts.columns[0];
    }
    if (*label >= 0)
        return true;
    candidates labels = is_cola(table) && !zf_binding_uses(binding, 1)
                            ? (candidates){{1}, 1}
                            : find_candidates(table, binding, ZF_ROLE_LABEL);
    if (labels.count > 1)
        return !needs_label || ask_for_label(table, *text, &labels, error);
    if (labels.count == 1)
        *label = labels.columns[0];
    else if (table->width == 2 && !zf_binding_uses(binding, 1 - *text) &&
             !names_each_row(stats_in(table, 1 - *text)))
        *label = 1 - *text;
    return true;
}

/* What the first of the rows is, judged by the others. */
static row_guess guess_first_row(const json_t *rows, const zf_binding *binding) {
    int64_t column = binding->columns[ZF_ROLE_LABEL];
    const char *label = cell(rows, 0, column);
    bool has_sentence = is_sentence(cell(rows, 0, binding->columns[ZF_ROLE_TEXT]));
    if (column < 0)
        return has_sentence ? ROW_IS_DATA : ROW_IS_EITHER;
    double number;
    if (zf_label_number(label, &number) || column_holds(rows, 1, column, label))
        return ROW_IS_DATA;
    column_stats labels = stats_of(rows, 1, column);
    if (labels.numbers == labels.cells)
        return has_sentence ? ROW_IS_EITHER : ROW_IS_HEADER;
    return has_sentence ? ROW_IS_DATA : ROW_IS_EITHER;
}

/* Says whether a row is like those that a spreadsheet has under its data: a word such as "Total",
 * and then only numbers. */
static bool looks_like_totals(const json_t *row) {
    int64_t words = 0, numbers = 0;
    ZF_FOR_EACH_TEXT (text, row) {
        double number;
        if (zf_label_number(text, &number))
            numbers++;
        else if (!zf_is_blank(text) && (words++ > 0 || !zf_is_named(text, TOTALS)))
            return false;
    }
    return words == 1 && numbers > 0;
}

/* Reading the header and the rows */

enum { MOST_ROWS_OF_TOTALS = 8 };

static json_t *numbered_names(int64_t width) {
    json_t *names = json_array();
    for (int64_t i = 1; i <= width; i++)
        json_array_append_new(names, json_sprintf("column %" PRId64, i));
    return names;
}

/* Records a guess as if the user had given --column. */
static void choose(zf_reader *reader, zf_record_role role, int64_t column) {
    if (column < 0 || reader->columns.of[role])
        return;
    json_t *number = json_sprintf("%" PRId64, column + 1);
    json_array_append_new(reader->columns.storage, number);
    reader->columns.of[role] = json_string_value(number);
}

/* Fills in what the names leave open: a classifier's columns by their cells, and a lone column as
 * text. The result has no kind if that is not enough. */
static bool bind_by_content(zf_reader *reader, const json_t *names, const table_preview *preview,
                            zf_binding *binding, zf_error *error) {
    static const zf_record_role GUESSED[] = {ZF_ROLE_TEXT, ZF_ROLE_LABEL};
    bool classify = reader->options->classify;
    if (!zf_bind(names, classify, &reader->columns, binding, error))
        return false;
    if (binding->kind)
        return true;
    for (int64_t i = 0; classify && i < ZF_COUNT(GUESSED); i++)
        if (binding->columns[GUESSED[i]] < 0 &&
            !zf_bind_usual(names, GUESSED[i], preview->has_values, binding, error))
            return false;
    bool needs_label = classify && !reader->options->wants_prompts;
    if (classify && !guess_columns(preview, needs_label, binding, error))
        return false;
    if (!needs_label && json_array_size(names) == 1 && !zf_binding_uses(binding, 0))
        binding->columns[ZF_ROLE_TEXT] = 0;
    for (int64_t i = 0; i < ZF_COUNT(GUESSED); i++)
        choose(reader, GUESSED[i], binding->columns[GUESSED[i]]);
    return zf_bind(names, classify, &reader->columns, binding, error);
}

static bool refuse_unsure(int64_t line, const json_t *row, zf_error *error) {
    return zf_refuse(error,
                     "line %" PRId64 ": %s could be a header or data; give --header yes or "
                     "--header no",
                     line, zf_json_show(row).text);
}

static bool refuse_at(int64_t line, const json_t *row, const zf_reader *reader, zf_error *error) {
    zf_refuse_names(row, reader->options, error);
    return zf_refuse(error, "line %" PRId64 ": %s. If that line is a title, remove it", line,
                     error->message);
}

static bool has_chosen_name(const zf_reader *reader, const json_t *header) {
    for (int role = 0; role < ZF_ROLES; role++) {
        const char *name = reader->columns.of[role];
        double number;
        if (name && !zf_label_number(name, &number) && zf_find_column(header, name) >= 0)
            return true;
    }
    return false;
}

/* A label that happens to be a column's usual name makes a row of data look like a header. */
static bool check_header(const zf_table *table, const json_t *rows, const char *usual,
                         zf_error *error) {
    for (size_t i = 0; table->width > 1 && i < json_array_size(table->header); i++) {
        const char *name = zf_string_in(table->header, i);
        if (zf_is_named(name, usual) && !column_holds(rows, 0, (int64_t)i, name))
            return true;
    }
    ZF_FOR_EACH_ITEM (row, rows)
        if (json_equal(row, table->header))
            return true;
    return table->width == 1 || refuse_unsure(table->line, table->header, error);
}

/* For a table whose first row has no known name. */
static bool settle_first_row(zf_reader *reader, zf_table *table, const table_preview *preview,
                             bool may_ask, zf_error *error) {
    const json_t *rows = preview->rows, *first = json_array_get(rows, 0);
    json_t *names = numbered_names(table->width);
    zf_binding binding;
    bool bound = bind_by_content(reader, names, preview, &binding, error);
    json_decref(names);
    if (!bound)
        return zf_fail_in(error, "line %" PRId64 " is %s", table->stream->line,
                          zf_json_show(first).text);
    if (!binding.kind)
        return refuse_at(table->stream->line, first, reader, error);
    if (!may_ask)
        return true;
    row_guess guess = reader->options->classify ? guess_first_row(rows, &binding) : ROW_IS_DATA;
    if (guess == ROW_IS_EITHER)
        return refuse_unsure(table->stream->line, first, error);
    if (guess == ROW_IS_HEADER)
        return zf_table_take_header(table, error);
    zf_summary_note_file(&reader->summary,
                         "found no header, so line %" PRId64
                         " is data; --header yes says otherwise",
                         table->stream->line);
    return true;
}

/* `has_header` is a boolean, or NULL if the job does not say. */
static bool settle_columns(zf_reader *reader, zf_table *table, json_t *rows,
                           const json_t *has_header, const char *usual, zf_error *error) {
    table_preview preview = {rows, table->header, table->width,
                             table->stream->is_whole && json_array_size(rows) < ZF_PREVIEWED_ROWS,
                             reader->options->regress};
    if (!table->header)
        return settle_first_row(reader, table, &preview, !has_header, error);
    zf_binding binding;
    return (has_header || has_chosen_name(reader, table->header) ||
            check_header(table, rows, usual, error)) &&
           (bind_by_content(reader, table->header, &preview, &binding, error) ||
            zf_fail_in(error, "line %" PRId64, table->line));
}

static bool expect_columns(zf_reader *reader, const zf_table *table, zf_error *error) {
    json_t *names = table->header ? json_incref(table->header) : numbered_names(table->width);
    bool expected = zf_reader_expect(reader, names, error);
    json_decref(names);
    return expected || zf_fail_in(error, "line %" PRId64, table->line);
}

/* A table without rows needs no columns: it may be one of several files. */
static bool open_table(zf_reader *reader, zf_table *table, zf_text_stream *stream, char separator,
                       bool *has_rows, zf_error *error) {
    const json_t *has_header = json_object_get(reader->options->keys, "header");
    char *usual = zf_usual_names(reader->options->classify, &reader->columns);
    bool opened =
        zf_table_open(table, stream, separator, json_is_false(has_header) ? NULL : usual, error) &&
        (table->header || !json_is_true(has_header) || zf_table_take_header(table, error));
    json_t *rows = opened ? zf_table_preview(table) : NULL;
    if (json_array_size(rows) > 0)
        opened = settle_columns(reader, table, rows, has_header, usual, error);
    else if (opened && !stream->is_whole)
        opened = zf_refuse(error, "found only blank rows at the top; remove them");
    *has_rows = json_array_size(rows) > 0;
    json_decref(rows);
    free(usual);
    if (table->title_rows > 0)
        zf_summary_note_file(&reader->summary,
                             "skipped %" PRId64 " title row%s above line %" PRId64,
                             table->title_rows, zf_plural(table->title_rows),
                             table->header ? table->line : stream->line);
    return opened;
}

/* Some programs leave out a row's empty last cells, but a lone cell is the rest of a broken row. */
static bool read_row(zf_reader *reader, const zf_table *table, const json_t *row, zf_error *error) {
    if (json_array_size(row) == 1 && table->width > 1)
        return zf_refuse(error,
                         "found only the cell %s in a table of %" PRId64
                         " columns; remove the row, "
                         "or put quotes around a cell that spans lines",
                         zf_json_show(json_array_get(row, 0)).text, table->width);
    return zf_read_record(reader, row, true, error);
}

static bool read_row_at(zf_reader *reader, const zf_table *table, const json_t *row, int64_t line,
                        zf_error *error) {
    zf_reader_reach(reader, table->stream, line);
    return read_row(reader, table, row, error) || zf_reader_blame(reader, error);
}

/* "Total" may be a text like any other, so such rows wait to see whether they end the table. */
typedef struct {
    json_t *rows[MOST_ROWS_OF_TOTALS];
    int64_t lines[MOST_ROWS_OF_TOTALS], count;
} waiting_rows;

static bool take_waiting(zf_reader *reader, const zf_table *table, waiting_rows *waiting,
                         zf_error *error) {
    bool read = true;
    for (int64_t i = 0; i < waiting->count; i++) {
        read = read && read_row_at(reader, table, waiting->rows[i], waiting->lines[i], error);
        json_decref(waiting->rows[i]);
    }
    waiting->count = 0;
    return read;
}

/* A row of empty cells is a record to pandas, so among prompts it keeps its place. */
static void drop_empty_rows(zf_reader *reader, zf_table *table) {
    for (; reader->options->wants_prompts && table->empty_rows > 0; table->empty_rows--) {
        zf_reader_reach(reader, table->stream, zf_max(table->line - table->empty_rows, 1));
        zf_reader_drop(reader, ZF_DROPPED_EMPTY_TEXT, NULL);
    }
}

static bool read_rows(zf_reader *reader, zf_table *table, zf_error *error) {
    waiting_rows waiting = {0};
    json_t *row;
    bool read = true;
    while (read && (read = zf_table_next(table, &row, error)) && row) {
        bool waits = waiting.count < MOST_ROWS_OF_TOTALS && looks_like_totals(row);
        if (waits) {
            waiting.lines[waiting.count] = table->line;
            waiting.rows[waiting.count++] = row;
            continue;
        }
        read = take_waiting(reader, table, &waiting, error);
        drop_empty_rows(reader, table);
        read = read && read_row_at(reader, table, row, table->line, error);
        json_decref(row);
    }
    for (int64_t i = 0; i < waiting.count; i++) {
        zf_reader_reach(reader, table->stream, waiting.lines[i]);
        zf_summary_count(&reader->summary, ZF_DROPPED_TOTALS, NULL);
        json_decref(waiting.rows[i]);
    }
    drop_empty_rows(reader, table);
    return read;
}

bool zf_read_csv_records(zf_reader *reader, zf_text_stream *stream, char separator,
                         zf_error *error) {
    zf_chosen_columns named = reader->columns; /* a guess holds for this file only */
    zf_table table;
    bool has_rows;
    bool read =
        open_table(reader, &table, stream, separator, &has_rows, error) &&
        (!has_rows || (expect_columns(reader, &table, error) && read_rows(reader, &table, error)));
    if (table.repeated_headers > 0)
        zf_summary_note_file(&reader->summary, "skipped %" PRId64 " repeat%s of the header",
                             table.repeated_headers, zf_plural(table.repeated_headers));
    zf_table_close(&table);
    reader->columns = named;
    return read;
}

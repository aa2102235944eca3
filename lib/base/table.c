#include "base/table.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/bounds.h"
#include "base/integers.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"

/* The syntax: splitting a row into cells, and guessing the separator and the quoting */

typedef enum {
    ROW_UNCLOSED = 1 << 0,     /* the text ends inside quotes */
    ROW_STRAY = 1 << 1,        /* text follows a closing quote */
    ROW_BARE_QUOTE = 1 << 2,   /* in a cell that is not quoted */
    ROW_BARE_COMMA = 1 << 3,   /* likewise */
    ROW_QUOTED = 1 << 4,       /* some cell is */
    ROW_ESCAPED = 1 << 5,      /* a doubled quote inside quotes */
    ROW_QUOTED_COMMA = 1 << 6, /* a comma inside quotes */
    ROW_MULTILINE = 1 << 7,    /* a line end inside quotes */
    ROW_TOO_WIDE = 1 << 8,     /* the line goes on after ZF_MOST_COLUMNS cells */
} row_trait;

typedef struct {
    json_t *cells;  /* an array of strings, the caller's to release */
    int64_t filled; /* cells that are not blank */
    int64_t bytes;  /* with the line end */
    int traits;
} parsed_row;

enum { SURVEYED_ROWS = 200, FEW_ROWS = 8 };

static void add_cell(parsed_row *row, const char *text, size_t size) {
    json_t *cell = json_stringn_nocheck(text, size);
    row->filled += !zf_is_blank(json_string_value(cell));
    json_array_append_new(row->cells, cell);
}

static const char *end_of_cell(const char *at, char separator) {
    return at + strcspn(at, (char[]){separator, '\n', '\0'});
}

static const char *split_bare(const char *at, char separator, parsed_row *row) {
    size_t size = (size_t)(end_of_cell(at, separator) - at);
    row->traits |=
        (memchr(at, '"', size) ? ROW_BARE_QUOTE : 0) | (memchr(at, ',', size) ? ROW_BARE_COMMA : 0);
    add_cell(row, at, size);
    return at + size;
}

/* `at` is just inside the opening quote. */
static const char *split_quoted(const char *at, char separator, parsed_row *row) {
    const char *close = strchrnul(at, '"');
    for (; *close && close[1] == '"'; close = strchrnul(close + 2, '"'))
        row->traits |= ROW_ESCAPED;
    char *text = ZF_NEW(char, close - at + 1), *to = text;
    for (; at < close; at += 1 + (*at == '"'))
        *to++ = *at;
    add_cell(row, text, (size_t)(to - text));
    row->traits |= ROW_QUOTED | (strchr(text, ',') ? ROW_QUOTED_COMMA : 0) |
                   (strchr(text, '\n') ? ROW_MULTILINE : 0);
    free(text);
    if (!*close) {
        row->traits |= ROW_UNCLOSED;
        return close;
    }
    const char *after = close + 1 + strspn(close + 1, " "), *end = end_of_cell(after, separator);
    row->traits |= end > after ? ROW_STRAY : 0;
    return end;
}

/* Splits the first row of UTF-8 `text`. */
static parsed_row split_row(zf_dialect dialect, const char *text) {
    parsed_row row = {.cells = json_array()};
    for (const char *at = text;; at += 1 + (dialect.padded && at[1] == ' ')) {
        const char *first = at + strspn(at, " ");
        at = dialect.quotes && *first == '"' ? split_quoted(first + 1, dialect.separator, &row)
                                             : split_bare(at, dialect.separator, &row);
        if (*at == dialect.separator && json_array_size(row.cells) == ZF_MOST_COLUMNS) {
            row.traits |= ROW_TOO_WIDE;
            at = strchrnul(at, '\n');
        }
        if (*at != dialect.separator) {
            row.bytes = at - text + (*at == '\n');
            return row;
        }
    }
}

typedef struct {
    int64_t widths[SURVEYED_ROWS], rows;
    int traits; /* of any row */
    int64_t quoted_rows;
} survey;

/* A row without its line end may have been cut off by the end of a block, so it counts only in a
 * short text. */
static survey take_survey(zf_dialect dialect, const char *text) {
    survey seen = {0};
    while (*(text += strspn(text, "\n")) && seen.rows < SURVEYED_ROWS) {
        parsed_row row = split_row(dialect, text);
        text += row.bytes;
        bool is_doubtful = !*text && (text[-1] != '\n' || row.traits & ROW_UNCLOSED);
        if (row.filled > 0 && !(is_doubtful && seen.rows > FEW_ROWS)) {
            seen.widths[seen.rows++] = zf_json_length(row.cells);
            seen.traits |= row.traits;
            seen.quoted_rows += (row.traits & ROW_QUOTED) != 0;
        }
        json_decref(row.cells);
    }
    return seen;
}

static double regularity(const survey *seen, int64_t *width) {
    int64_t most = 0;
    *width = 0;
    for (int64_t i = 0; i < seen->rows; i++) {
        int64_t alike = 0;
        for (int64_t j = 0; j < seen->rows; j++)
            alike += seen->widths[j] == seen->widths[i];
        if (alike > most || (alike == most && seen->widths[i] > *width)) {
            most = alike;
            *width = seen->widths[i];
        }
    }
    return most > 0 ? (double)most / (double)seen->rows : 0;
}

double zf_dialect_regularity(zf_dialect dialect, const char *text, int64_t *width) {
    survey seen = take_survey(dialect, text);
    return regularity(&seen, width);
}

/* Quotes are syntax if none is out of place and the writer had a reason for them: to escape, to
 * keep a row together, a spreadsheet's care for commas, or a habit of quoting in every row. */
static bool tsv_is_quoted(const char *text) {
    survey seen = take_survey((zf_dialect){'\t', .quotes = true}, text);
    if (seen.traits & (ROW_UNCLOSED | ROW_STRAY | ROW_BARE_QUOTE))
        return false;
    int64_t width;
    double evenness = regularity(&seen, &width);
    return (width == 1 && seen.traits & ROW_MULTILINE) || seen.traits & ROW_ESCAPED ||
           (seen.rows > 1 && seen.quoted_rows == seen.rows) ||
           (seen.traits & (ROW_QUOTED_COMMA | ROW_BARE_COMMA)) == ROW_QUOTED_COMMA ||
           (seen.quoted_rows > 0 &&
            evenness > zf_dialect_regularity((zf_dialect){.separator = '\t'}, text, &width));
}

zf_dialect zf_dialect_with(char separator, const char *text) {
    return (zf_dialect){separator, .quotes = separator != '\t' || tsv_is_quoted(text)};
}

/* Reading a table */

enum { SAMPLE_BYTES = 1 << 18, MOST_TITLE_ROWS = 16 };

static const char *cell(const json_t *row, size_t index) {
    return zf_string_in(row, index);
}

static int64_t count_names(const json_t *row, const char *names) {
    int64_t count = 0;
    for (size_t i = 0; i < json_array_size(row); i++)
        count += zf_is_named(cell(row, i), names);
    return count;
}

typedef struct {
    zf_dialect dialect;
    int64_t names;      /* that the header has */
    int64_t rows_above; /* blank ones apart */
} header_sighting;

/* A row with two known column names is a header. With one it could be data, so it counts only if it
 * is wider than the rows above it, which are then a title. */
static header_sighting find_header(zf_dialect dialect, const char *text, const char *names) {
    header_sighting best = {.dialect = dialect};
    for (int64_t above = 0, widest = 0;
         *(text += strspn(text, "\n")) && above <= MOST_TITLE_ROWS;) {
        parsed_row row = split_row(dialect, text);
        int64_t count = row.filled > 0 ? count_names(row.cells, names) : 0;
        bool is_alone = row.filled == 1 && widest == 1 && count == 1;
        if (count > best.names && (count > 1 || row.filled > widest || is_alone))
            best = (header_sighting){dialect, count, above};
        above += row.filled > 0;
        widest = zf_max(widest, row.filled);
        text += row.bytes;
        json_decref(row.cells);
    }
    return best;
}

/* The separator that shows the most names; without any, the one that makes the most even rows. */
static header_sighting choose_dialect(const char *text, char usual, const char *names) {
    const char separators[] = {usual, '\t', ',', ';', '|', '\0'};
    header_sighting best = {.dialect = zf_dialect_with(usual, text)};
    double evenest = 0.5;
    for (const char *separator = separators; *separator; separator++) {
        zf_dialect dialect = zf_dialect_with(*separator, text);
        header_sighting found = find_header(dialect, text, names);
        int64_t width;
        double evenness = zf_dialect_regularity(dialect, text, &width);
        bool is_more_even = best.names == 0 && width > 1 && evenness > evenest;
        if (found.names > best.names || is_more_even) {
            best = found;
            evenest = evenness;
        }
    }
    return best;
}

int64_t zf_table_count_names(const char *text, const char *names) {
    return choose_dialect(text, ',', names).names;
}

static bool check_extent(const parsed_row *row, zf_error *error) {
    if (row->traits & ROW_TOO_WIDE)
        return zf_refuse(error, "the row is " ZF_OVER_LIMIT("%d columns"), ZF_MOST_COLUMNS);
    return zf_check_size(
        row->traits & ROW_UNCLOSED ? "a quote opens and is never closed, or its row" : "the row",
        row->bytes, ZF_LONGEST_UNBROKEN, error);
}

/* Splits the next row, however many blocks it spans, and leaves it unread. */
static bool split_next(const zf_table *table, parsed_row *row, zf_error *error) {
    zf_text_stream *stream = table->stream;
    for (;;) {
        if (zf_starts_with(stream->text, ZF_BYTE_ORDER_MARK))
            zf_text_skip(stream, (int64_t)strlen(ZF_BYTE_ORDER_MARK));
        *row = split_row(table->dialect, stream->text);
        bool fits = check_extent(row, error);
        if (fits && (row->bytes < stream->size || stream->is_whole))
            return true;
        json_decref(row->cells);
        if (!fits)
            return zf_fail_in(error, "line %" PRId64, stream->line);
        if (!zf_text_fill(stream, zf_min(2 * stream->size, ZF_LONGEST_UNBROKEN) + 1, error))
            return false;
    }
}

/* The first quote of a TSV may be far down, and only the rows from there on can say what it is. */
static bool split_with_quoting(zf_table *table, parsed_row *row, zf_error *error) {
    if (!split_next(table, row, error))
        return false;
    if (table->has_met_quote || !(row->traits & (ROW_BARE_QUOTE | ROW_QUOTED)))
        return true;
    table->has_met_quote = true;
    json_decref(row->cells);
    if (!zf_text_fill(table->stream, SAMPLE_BYTES, error))
        return false;
    table->dialect.quotes |= zf_dialect_with(table->dialect.separator, table->stream->text).quotes;
    return split_next(table, row, error);
}

/* Like split_next, after any blank rows. `cells` is NULL at the end. */
static bool peek_row(zf_table *table, parsed_row *row, zf_error *error) {
    while (split_with_quoting(table, row, error)) {
        if (row->filled > 0 || row->traits & (ROW_UNCLOSED | ROW_STRAY))
            return true;
        json_decref(row->cells);
        row->cells = NULL;
        if (row->bytes == 0)
            return true;
        table->empty_rows += table->line > 0 && table->stream->text[0] != '\n';
        zf_text_skip(table->stream,
                     row->bytes + (int64_t)strspn(table->stream->text + row->bytes, "\n"));
    }
    return false;
}

/* Passes over `count` rows, and then over any with one cell filled if `while_narrow`. */
static bool skip_title(zf_table *table, int64_t count, bool while_narrow, zf_error *error) {
    for (parsed_row row; peek_row(table, &row, error); table->title_rows++) {
        json_decref(row.cells);
        bool is_narrow = row.filled == 1 && table->title_rows < MOST_TITLE_ROWS;
        if (table->title_rows >= count && !(while_narrow && is_narrow))
            return true;
        zf_text_skip(table->stream, row.bytes);
    }
    return false;
}

static bool is_padded(const zf_table *table, const parsed_row *header) {
    const char *text = table->stream->text;
    for (int64_t i = 0; i < header->bytes; i++)
        if (text[i] == table->dialect.separator && text[i + 1] != ' ')
            return false;
    return true;
}

bool zf_table_take_header(zf_table *table, zf_error *error) {
    parsed_row row;
    if (!peek_row(table, &row, error))
        return false;
    if (!row.cells)
        return true;
    json_decref(row.cells);
    table->dialect.padded = is_padded(table, &row);
    table->header = split_row(table->dialect, table->stream->text).cells;
    table->width = zf_json_length(table->header);
    table->line = table->stream->line;
    zf_text_skip(table->stream, row.bytes);
    return true;
}

bool zf_table_open(zf_table *table, zf_text_stream *stream, char usual, const char *names,
                   zf_error *error) {
    *table = (zf_table){.stream = stream};
    if (!zf_text_fill(stream, SAMPLE_BYTES, error))
        return false;
    header_sighting found = choose_dialect(stream->text, usual, names ? names : "");
    table->dialect = found.dialect;
    if (found.names > 0)
        return skip_title(table, found.rows_above, false, error) &&
               zf_table_take_header(table, error);
    zf_dialect_regularity(table->dialect, stream->text, &table->width);
    return skip_title(table, 0, table->width > 1, error);
}

static bool check_row(const zf_table *table, const parsed_row *row, zf_error *error) {
    if (row->traits & ROW_UNCLOSED)
        return zf_refuse(error,
                         "a quote opens and is never closed (is the file cut off?); inside quotes, "
                         "write a quote twice");
    if (row->traits & ROW_STRAY)
        return zf_refuse(
            error, "text follows a closing quote; put the whole cell in quotes, and write each "
                   "quote inside it twice");
    for (int64_t i = zf_json_length(row->cells); i > table->width; i--)
        if (!zf_is_blank(cell(row->cells, (size_t)i - 1)))
            return zf_refuse(error,
                             "found %" PRId64 " cells in a table of %" PRId64 " column%s; %s", i,
                             table->width, zf_plural(table->width),
                             table->dialect.separator == '\t'
                                 ? "remove any tab from inside a cell"
                                 : "put quotes around a cell that holds the separator");
    return true;
}

bool zf_table_next(zf_table *table, json_t **row, zf_error *error) {
    *row = NULL;
    for (parsed_row next; peek_row(table, &next, error); table->repeated_headers++) {
        if (!next.cells)
            return true;
        table->line = table->stream->line;
        zf_text_skip(table->stream, next.bytes);
        bool is_sound = check_row(table, &next, error);
        if (is_sound && !(table->width > 1 && json_equal(next.cells, table->header))) {
            *row = next.cells;
            return true;
        }
        json_decref(next.cells);
        if (!is_sound)
            return zf_fail_in(error, "line %" PRId64, table->line);
    }
    return false;
}

json_t *zf_table_preview(const zf_table *table) {
    json_t *rows = json_array();
    for (const char *text = table->stream->text;
         *text && json_array_size(rows) < ZF_PREVIEWED_ROWS;) {
        parsed_row row = split_row(table->dialect, text);
        text += row.bytes;
        if (row.filled > 0 && (*text || table->stream->is_whole || json_array_size(rows) == 0))
            json_array_append(rows, row.cells);
        json_decref(row.cells);
    }
    return rows;
}

int64_t zf_table_column(const zf_table *table, const char *names) {
    for (size_t i = 0; i < json_array_size(table->header); i++)
        if (zf_is_named(cell(table->header, i), names))
            return (int64_t)i;
    return -1;
}

void zf_table_close(zf_table *table) {
    json_decref(table->header);
    table->header = NULL;
}

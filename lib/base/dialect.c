#include "base/dialect.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"

enum { SURVEYED_ROWS = 200, FEW_ROWS = 8 };

static void add_cell(zf_split_row *row, const char *text, size_t size) {
    json_t *cell = json_stringn_nocheck(text, size);
    row->filled += !zf_is_blank(json_string_value(cell));
    json_array_append_new(row->cells, cell);
}

static const char *end_of_cell(const char *at, char separator) {
    return at + strcspn(at, (char[]){separator, '\n', '\0'});
}

static const char *split_bare(const char *at, char separator, zf_split_row *row) {
    size_t size = (size_t)(end_of_cell(at, separator) - at);
    row->traits |= (memchr(at, '"', size) ? ZF_ROW_BARE_QUOTE : 0) |
                   (memchr(at, ',', size) ? ZF_ROW_BARE_COMMA : 0);
    add_cell(row, at, size);
    return at + size;
}

/* `at` is just inside the opening quote. */
static const char *split_quoted(const char *at, char separator, zf_split_row *row) {
    const char *close = strchrnul(at, '"');
    for (; *close && close[1] == '"'; close = strchrnul(close + 2, '"'))
        row->traits |= ZF_ROW_ESCAPED;
    char *text = ZF_NEW(char, close - at + 1), *to = text;
    for (; at < close; at += 1 + (*at == '"'))
        *to++ = *at;
    add_cell(row, text, (size_t)(to - text));
    row->traits |= ZF_ROW_QUOTED | (strchr(text, ',') ? ZF_ROW_QUOTED_COMMA : 0) |
                   (strchr(text, '\n') ? ZF_ROW_MULTILINE : 0);
    free(text);
    if (!*close) {
        row->traits |= ZF_ROW_UNCLOSED;
        return close;
    }
    const char *after = close + 1 + strspn(close + 1, " "), *end = end_of_cell(after, separator);
    row->traits |= end > after ? ZF_ROW_STRAY : 0;
    return end;
}

zf_split_row zf_dialect_split(zf_dialect dialect, const char *text) {
    zf_split_row row = {.cells = json_array()};
    for (const char *at = text;; at += 1 + (dialect.padded && at[1] == ' ')) {
        const char *first = at + strspn(at, " ");
        at = dialect.quotes && *first == '"' ? split_quoted(first + 1, dialect.separator, &row)
                                             : split_bare(at, dialect.separator, &row);
        if (*at == dialect.separator && json_array_size(row.cells) == ZF_MOST_COLUMNS) {
            row.traits |= ZF_ROW_TOO_WIDE;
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
        zf_split_row row = zf_dialect_split(dialect, text);
        text += row.bytes;
        bool is_doubtful = !*text && (text[-1] != '\n' || row.traits & ZF_ROW_UNCLOSED);
        if (row.filled > 0 && !(is_doubtful && seen.rows > FEW_ROWS)) {
            seen.widths[seen.rows++] = (int64_t)json_array_size(row.cells);
            seen.traits |= row.traits;
            seen.quoted_rows += (row.traits & ZF_ROW_QUOTED) != 0;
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
    if (seen.traits & (ZF_ROW_UNCLOSED | ZF_ROW_STRAY | ZF_ROW_BARE_QUOTE))
        return false;
    int64_t width;
    double evenness = regularity(&seen, &width);
    return (width == 1 && seen.traits & ZF_ROW_MULTILINE) || seen.traits & ZF_ROW_ESCAPED ||
           (seen.rows > 1 && seen.quoted_rows == seen.rows) ||
           (seen.traits & (ZF_ROW_QUOTED_COMMA | ZF_ROW_BARE_COMMA)) == ZF_ROW_QUOTED_COMMA ||
           (seen.quoted_rows > 0 &&
            evenness > zf_dialect_regularity((zf_dialect){.separator = '\t'}, text, &width));
}

zf_dialect zf_dialect_with(char separator, const char *text) {
    return (zf_dialect){separator, .quotes = separator != '\t' || tsv_is_quoted(text)};
}

/* CSV and TSV as people and spreadsheets save them, a row at a time: with any usual separator,
 * with blank rows, and with a title above the header. Errors name the line, and leave the file's
 * name to the caller. */
#ifndef ZF_BASE_TABLE_H
#define ZF_BASE_TABLE_H

#include <jansson.h>
#include <stdbool.h>

#include "base/text_stream.h"

enum { ZF_MOST_COLUMNS = 16384 }; /* a spreadsheet's */

typedef struct {
    char separator;
    bool quotes; /* as in RFC 4180; otherwise a quote is text */
    bool padded; /* a space follows each separator */
} zf_dialect;

/* The dialect with `separator` that suits the rows at the start of `text`. Only with tabs may a
 * quote be text: some programs quote a TSV as they do a CSV, and others never do. */
zf_dialect zf_dialect_with(char separator, const char *text);

/* The fraction of the first rows that have the commonest number of cells, `*width`. */
double zf_dialect_regularity(zf_dialect dialect, const char *text, int64_t *width);

typedef struct {
    json_t *header; /* the columns' names, an array of strings; NULL if none was recognized */
    int64_t width;
    int64_t title_rows;       /* that were passed over at the top, blank ones apart */
    int64_t repeated_headers; /* that were passed over further down */
    int64_t empty_rows;       /* likewise, after the header: they have cells, and all are blank */
    int64_t line;             /* where the last row given, or else the header, starts */
    zf_dialect dialect;
    bool has_met_quote;
    zf_text_stream *stream;
} zf_table;

/* Finds the separator and reads up to the first row of data. The header is the early row that has
 * the most of `names`, which read "gpu|price"; NULL expects none. `usual` is the separator that
 * the file's name suggests. The stream must outlive the table, which is to be closed after a
 * failure too. */
bool zf_table_open(zf_table *table, zf_text_stream *stream, char usual, const char *names,
                   zf_error *error);

/* How many of `names` the header would have if `text` were opened as a table. */
int64_t zf_table_count_names(const char *text, const char *names);

/* Gives the next row that is not blank: an array of strings for the caller to release, or NULL at
 * the end. A row may lack its last cells, but one with more than `width` is an error. */
bool zf_table_next(zf_table *table, json_t **row, zf_error *error);

enum { ZF_PREVIEWED_ROWS = 1000 };

/* An array of up to that many of the rows that come next, which stay unread. */
json_t *zf_table_preview(const zf_table *table);

/* Makes the next row the header of a table that has none. */
bool zf_table_take_header(zf_table *table, zf_error *error);

/* The index of the first column that is called one of `names`, or -1. See zf_is_named. */
int64_t zf_table_column(const zf_table *table, const char *names);

void zf_table_close(zf_table *table);

#endif

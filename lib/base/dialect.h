/* The syntax of CSV and TSV: how a row is split into cells, and how a file's manner is told. */
#ifndef ZF_BASE_DIALECT_H
#define ZF_BASE_DIALECT_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

enum { ZF_MOST_COLUMNS = 16384 }; /* a spreadsheet's */

typedef struct {
    char separator;
    bool quotes; /* as in RFC 4180; otherwise a quote is text */
    bool padded; /* a space follows each separator */
} zf_dialect;

typedef enum {
    ZF_ROW_UNCLOSED = 1 << 0,     /* the text ends inside quotes */
    ZF_ROW_STRAY = 1 << 1,        /* text follows a closing quote */
    ZF_ROW_BARE_QUOTE = 1 << 2,   /* in a cell that is not quoted */
    ZF_ROW_BARE_COMMA = 1 << 3,   /* likewise */
    ZF_ROW_QUOTED = 1 << 4,       /* some cell is */
    ZF_ROW_ESCAPED = 1 << 5,      /* a doubled quote inside quotes */
    ZF_ROW_QUOTED_COMMA = 1 << 6, /* a comma inside quotes */
    ZF_ROW_MULTILINE = 1 << 7,    /* a line end inside quotes */
    ZF_ROW_TOO_WIDE = 1 << 8,     /* the line goes on after ZF_MOST_COLUMNS cells */
} zf_row_trait;

typedef struct {
    json_t *cells;  /* an array of strings, the caller's to release */
    int64_t filled; /* cells that are not blank */
    int64_t bytes;  /* with the line end */
    int traits;
} zf_split_row;

/* Splits the first row of UTF-8 `text`. */
zf_split_row zf_dialect_split(zf_dialect dialect, const char *text);

/* The dialect with `separator` that suits the rows at the start of `text`. Only with tabs may a
 * quote be text: some programs quote a TSV as they do a CSV, and others never do. */
zf_dialect zf_dialect_with(char separator, const char *text);

/* The share of the first rows that have the commonest number of cells, which is `*width`. */
double zf_dialect_regularity(zf_dialect dialect, const char *text, int64_t *width);

#endif

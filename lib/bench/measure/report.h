/* A measurement's document holds lists of rows. Each row has a status, and a table shows a list. */
#ifndef ZF_BENCH_MEASURE_REPORT_H
#define ZF_BENCH_MEASURE_REPORT_H

#include "base/json.h"

/* Appends a row with the status "ok" and these keys, which it takes, and returns it, borrowed. */
json_t *zf_add_row(json_t *rows, json_t *labels);

/* A row that this machine cannot give is no failure. Either way it has a "reason". */
void zf_row_lacks(json_t *row, const char *format, ...) ZF_PRINTF(2);
void zf_row_fails(json_t *row, const char *format, ...) ZF_PRINTF(2);
bool zf_row_is_ok(const json_t *row);

/* Adds a sentence to the document's "warnings". */
void zf_warn(json_t *document, const char *format, ...) ZF_PRINTF(2);

/* False, with its reason, if a row anywhere in the document failed. */
bool zf_check_rows(const json_t *document, zf_error *error);

typedef enum {
    ZF_SHOW_TEXT,
    ZF_SHOW_INTEGER,
    ZF_SHOW_BYTES,
    ZF_SHOW_MICRO,
    ZF_SHOW_MEGA,
    ZF_SHOW_GIGA,
    ZF_SHOW_TERA,
    ZF_SHOW_PERCENT,
} zf_show_as;

typedef struct {
    const char *key, *heading;
    zf_show_as kind;
    const char *meaning; /* or NULL, for a column that says what the row is */
} zf_column;

/* Prints the rows, and under them what each column means. */
void zf_print_rows(FILE *stream, const json_t *rows, const zf_column *columns, int64_t count);

void zf_print_warnings(FILE *stream, const json_t *document);

#endif

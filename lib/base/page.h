/* Text for people, fitted to the terminal. It is written as if there were room for anything, and
 * stays so where there is. Otherwise prose is wrapped, and tables lose padding and then columns.
 *
 * A table is a paragraph whose lines have ZF_COLUMN or ZF_MINOR_COLUMN, each as wide as a blank,
 * between their cells. The first such line has the headings. */
#ifndef ZF_BASE_PAGE_H
#define ZF_BASE_PAGE_H

#include "base/terminal.h"

#define ZF_COLUMN "\t"
#define ZF_MINOR_COLUMN "\v" /* dropped first, leftmost first; others rightmost first */
#define ZF_REMARK "\f"       /* the rest of the row, which may go to a line of its own */

typedef struct {
    zf_terminal terminal; /* its stream gathers the text */
    FILE *destination;
    char *text;
    size_t size;
} zf_page;

/* A pipe or a file has room for any line, unless COLUMNS gives a width. */
int zf_page_columns(FILE *destination);

/* Returns the stream to write to. */
FILE *zf_page_open(zf_page *page, FILE *destination);

/* Prints the page. Any failure to write shows on the destination. */
void zf_page_close(zf_page *page);

#endif

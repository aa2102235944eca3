/* A stream's lines, as they come and whatever bytes they hold. */
#ifndef ZF_BASE_LINE_H
#define ZF_BASE_LINE_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

/* Zeroed at first. The caller frees `text`. */
typedef struct {
    char *text; /* with its line end if it has one, and then a NUL */
    int64_t size, capacity;
} zf_line;

/* False when there is no more. A line over ZF_LONGEST_RECORD is read to one byte past that. */
bool zf_line_read(zf_line *line, FILE *stream);

#endif

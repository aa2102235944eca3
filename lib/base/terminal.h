/* What an output stream can show: its width, colour and UTF-8. */
#ifndef ZF_BASE_TERMINAL_H
#define ZF_BASE_TERMINAL_H

#include <stdbool.h>
#include <stdio.h>

typedef struct {
    FILE *stream;
    int columns;
    bool has_colour; /* it is a terminal, and neither NO_COLOR nor TERM says otherwise */
    bool has_utf8;   /* by the environment's locale */
} zf_terminal;

/* COLUMNS, if set, gives the width. */
zf_terminal zf_terminal_on(FILE *stream);

/* The terminal's own width, or 80. */
int zf_terminal_columns(FILE *stream);

/* How many columns `text` takes. */
int zf_terminal_width(const zf_terminal *terminal, const char *text);

/* Makes "?" of each control character that is not among `kept`: a terminal would obey it. */
void zf_terminal_defuse(char *text, const char *kept);

/* Prints `lead` and UTF-8 `text`, broken at blanks, with later lines indented to match. What the
 * terminal would obey or garble becomes "?". */
void zf_terminal_wrap(const zf_terminal *terminal, const char *lead, const char *text);

#endif

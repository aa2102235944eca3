/* Where the library's notes and progress go. A tool makes one on stderr; NULL is silent. */
#ifndef ZF_BASE_CONSOLE_H
#define ZF_BASE_CONSOLE_H

#include <stdio.h>

#include "base/error.h"

typedef struct {
    FILE *stream;
    const char *program;
    bool is_terminal; /* and not a dumb one */
    bool showing_progress;
    double drawn_seconds;
} zf_console;

zf_console zf_console_on(FILE *stream, const char *program);

/* Prints "PROGRAM: TEXT" on a line of its own. */
void zf_console_note(zf_console *console, const char *format, ...) ZF_PRINTF(2);

/* Redraws a bar, `fraction` full, and the text after it. Only a terminal shows it, and at most
 * ten times a second, so it may be called often. */
void zf_console_progress(zf_console *console, double fraction, const char *format, ...)
    ZF_PRINTF(3);

/* Erases the bar, if one is showing. */
void zf_console_clear(zf_console *console);

/* NCCL logs on stdout, where it would spoil the results. This points stdout at stderr until it is
 * restored, and returns a stream on the original stdout. */
FILE *zf_divert_stdout(void);
void zf_restore_stdout(FILE *results);

#endif

#include "base/console.h"

#include <fcntl.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/terminal.h"
#include "base/text.h"

enum { BAR_WIDTH = 12 };
static const double redraw_seconds = 0.1;

zf_console zf_console_on(FILE *stream, const char *program) {
    bool can_redraw = isatty(fileno(stream)) && strcmp(zf_getenv("TERM", ""), "dumb") != 0;
    return (zf_console){.stream = stream, .program = program, .is_terminal = can_redraw};
}

void zf_console_clear(zf_console *console) {
    if (!console || !console->showing_progress)
        return;
    fputs("\r\033[K", console->stream);
    fflush(console->stream);
    console->showing_progress = false;
}

void zf_console_note(zf_console *console, const char *format, ...) {
    if (!console)
        return;
    zf_console_clear(console);
    char text[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    zf_terminal_defuse(text, "\n\t");
    /* One write, so that the tools of a pipe do not break into each other's lines. */
    fprintf(console->stream, "%s: %s\n", console->program, text);
    fflush(console->stream);
}

void zf_console_progress(zf_console *console, double fraction, const char *format, ...) {
    if (!console || !console->is_terminal)
        return;
    double now = zf_clock_seconds();
    if (console->showing_progress && now - console->drawn_seconds < redraw_seconds)
        return;
    char line[512] = "[";
    for (int i = 0; i < BAR_WIDTH; i++)
        line[1 + i] = i + 1 <= fraction * BAR_WIDTH ? '#' : '.';
    line[BAR_WIDTH + 1] = ']';
    line[BAR_WIDTH + 2] = ' ';
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line + BAR_WIDTH + 3, sizeof line - BAR_WIDTH - 3, format, arguments);
    va_end(arguments);
    zf_terminal_defuse(line, "");
    fprintf(console->stream, "\r%.*s\033[K", zf_terminal_columns(console->stream) - 1, line);
    fflush(console->stream);
    console->showing_progress = true;
    console->drawn_seconds = now;
}

FILE *zf_divert_stdout(void) {
    fflush(stdout);
    FILE *results = fdopen(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1), "w");
    if (!results)
        return stdout;
    dup2(STDERR_FILENO, STDOUT_FILENO);
    return results;
}

void zf_restore_stdout(FILE *results) {
    if (results == stdout)
        return;
    fflush(stdout);
    dup2(fileno(results), STDOUT_FILENO);
    fclose(results);
}

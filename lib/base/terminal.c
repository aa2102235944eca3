#include "base/terminal.h"

#include <langinfo.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>
#include <utf8proc.h>

#include "base/text.h"

enum { DEFAULT_COLUMNS = 80, MOST_COLUMNS = 10000 };

int zf_terminal_columns(FILE *stream) {
    struct winsize size;
    bool known = ioctl(fileno(stream), TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
    return known ? size.ws_col : DEFAULT_COLUMNS;
}

static bool locale_is_utf8(void) {
    locale_t locale = newlocale(LC_CTYPE_MASK, "", NULL);
    if (!locale)
        return false;
    bool is_utf8 = strcmp(nl_langinfo_l(CODESET, locale), "UTF-8") == 0;
    freelocale(locale);
    return is_utf8;
}

zf_terminal zf_terminal_on(FILE *stream) {
    long columns = strtol(zf_getenv("COLUMNS", ""), NULL, 10);
    return (zf_terminal){.stream = stream,
                         .columns = columns > 0 && columns <= MOST_COLUMNS
                                        ? (int)columns
                                        : zf_terminal_columns(stream),
                         .has_colour = isatty(fileno(stream)) && !zf_getenv("NO_COLOR", NULL) &&
                                       strcmp(zf_getenv("TERM", "dumb"), "dumb") != 0,
                         .has_utf8 = locale_is_utf8()};
}

/* Returns the word's width, and prints it too if `stream` is given. */
static int spell(const zf_terminal *terminal, const char *word, size_t bytes, FILE *stream) {
    int width = 0;
    for (const char *end = word + bytes; word < end;) {
        utf8proc_int32_t point;
        utf8proc_ssize_t length =
            utf8proc_iterate((const utf8proc_uint8_t *)word, end - word, &point);
        bool shows = length > 0 && (length == 1 || terminal->has_utf8) &&
                     utf8proc_category(point) != UTF8PROC_CATEGORY_CC;
        if (stream)
            fwrite(shows ? word : "?", 1, shows ? (size_t)length : 1, stream);
        width += shows ? utf8proc_charwidth(point) : 1;
        word += length > 0 ? length : 1;
    }
    return width;
}

int zf_terminal_width(const zf_terminal *terminal, const char *text) {
    return spell(terminal, text, strlen(text), NULL);
}

void zf_terminal_defuse(char *text, const char *kept) {
    while (*text) {
        utf8proc_int32_t point;
        utf8proc_ssize_t length = utf8proc_iterate((const utf8proc_uint8_t *)text, -1, &point);
        if (length > 0 && utf8proc_category(point) == UTF8PROC_CATEGORY_CC && !strchr(kept, *text))
            memset(text, '?', (size_t)length);
        text += length > 0 ? length : 1;
    }
}

void zf_terminal_wrap(const zf_terminal *terminal, const char *lead, const char *text) {
    static const char blanks[] = " \t\n";
    FILE *stream = terminal->stream;
    int indent = (int)strlen(lead), column = indent;
    fputs(lead, stream);
    for (size_t bytes; (bytes = strcspn(text += strspn(text, blanks), blanks)) > 0; text += bytes) {
        if (column > indent && column + 1 + spell(terminal, text, bytes, NULL) > terminal->columns)
            column = fprintf(stream, "\n%*s", indent, "") - 1;
        else if (column > indent)
            column += fprintf(stream, " ");
        column += spell(terminal, text, bytes, stream);
    }
    fputc('\n', stream);
}

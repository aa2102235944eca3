#include "base/hints.h"

#include <fnmatch.h>
#include <stdlib.h>

#include "base/memory.h"

enum { LONGEST_LOOK = 4096 };

/* Patterns for two lines without their blanks, each after a line break. */
static const struct {
    const char *pattern, *hint;
} CAUSES[] = {
    {"*\n```*", "remove the Markdown fence (```)"},
    {"*\u00a0*", "there is a no-break space, as web pages have; type a plain one"},
    {"*[:,{\n]\u201c*", "there are curly quotes, as word processors make; type plain ones"},
    {"*\n/[/*]*", "remove the comment, which JSON does not allow"},
    {"*,[]}]*", "remove the comma before the closing bracket"},
    {"*,\n[]}]*", "remove the comma before the closing bracket"},
};

static char *squeeze_lines(const char *text, int64_t last) {
    char *kept = ZF_NEW(char, LONGEST_LOOK + 1);
    int64_t size = 0;
    kept[size++] = '\n';
    for (int64_t line = 1; *text && line <= last && size < LONGEST_LOOK; line += *text++ == '\n')
        if (line >= last - 1 && *text != ' ' && *text != '\t')
            kept[size++] = *text;
    return kept;
}

void zf_hint_at_cause(const char *text, int64_t line, zf_error *error) {
    char *lines = squeeze_lines(text, line);
    for (int64_t i = 0; i < ZF_COUNT(CAUSES); i++) {
        if (fnmatch(CAUSES[i].pattern, lines, 0) == 0) {
            zf_error_set(error, error->status, "%s; %s", error->message, CAUSES[i].hint);
            break;
        }
    }
    free(lines);
}

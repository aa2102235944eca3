#include "base/page.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/integers.h"
#include "base/memory.h"
#include "base/text.h"

#define SEPARATORS ZF_COLUMN ZF_MINOR_COLUMN ZF_REMARK

enum { MOST_COLUMNS = 32, GAP = 2, SHORTEST_NAME = 25, HANGING_INDENT = 2 };

typedef struct {
    const char *text;
    int size;
} span;

typedef struct {
    span heading;
    int width;
    bool is_minor, is_left_aligned, is_dropped;
} column;

typedef struct {
    column columns[MOST_COLUMNS];
    int count;
} table;

static bool is_row(const char *line) {
    return strpbrk(line, SEPARATORS) != NULL;
}

static bool fits(const zf_terminal *terminal, const char *line) {
    return zf_terminal_width(terminal, line) - (strstr(line, ZF_REMARK) != NULL) <=
           terminal->columns;
}

static void print_whole(FILE *stream, const char *line) {
    for (; *line; line++)
        if (*line != *ZF_REMARK)
            fputc(strchr(SEPARATORS, *line) ? ' ' : *line, stream);
    fputc('\n', stream);
}

/* In a line of --help, the label stays in the margin if that leaves room for its text. */
static void print_prose(const zf_terminal *terminal, const char *line) {
    if (fits(terminal, line)) {
        print_whole(terminal->stream, line);
        return;
    }
    int indent = (int)strspn(line, " ");
    const char *gap = strstr(line + indent, "  ");
    int margin = gap ? (int)(gap - line) + (int)strspn(gap, " ") : indent;
    bool is_label_alone = gap && margin > terminal->columns / 2;
    if (is_label_alone)
        fprintf(terminal->stream, "%.*s\n", (int)(gap - line), line);
    char *lead = is_label_alone ? zf_format("%*s", indent + 2 * HANGING_INDENT, "")
                                : zf_format("%.*s", margin, line);
    zf_terminal_wrap(terminal, lead, line + margin);
    free(lead);
}

/* Moves `at` to the separator after the cell. The first cell keeps its indentation. */
static span take_cell(const char **at, int index) {
    if (index > 0 && **at && **at != *ZF_REMARK)
        *at += 1 + strspn(*at + 1, " ");
    span cell = {*at, (int)strcspn(*at, SEPARATORS)};
    *at += cell.size;
    while (cell.size > 0 && cell.text[cell.size - 1] == ' ')
        cell.size--;
    return cell;
}

static void read_headings(table *self, const char *at) {
    for (; *at && *at != *ZF_REMARK && self->count < MOST_COLUMNS; self->count++) {
        column *next = &self->columns[self->count];
        next->is_minor = *at == *ZF_MINOR_COLUMN;
        next->heading = take_cell(&at, self->count);
        next->is_left_aligned = self->count == 0 || at[-1] == ' ';
    }
}

static void measure_row(table *self, const char *at) {
    for (int i = 0; i < self->count; i++) {
        int size = take_cell(&at, i).size;
        self->columns[i].width = (int)zf_max(self->columns[i].width, size);
    }
}

/* The first column names the rows, so it is cut short and never dropped. */
static void fit_columns(table *self, int room) {
    column *names = &self->columns[0];
    int least = (int)zf_min(names->width, SHORTEST_NAME), spare = room - least;
    for (int i = 1; i < self->count; i++)
        spare -= GAP + self->columns[i].width;
    for (int turn = 1; spare < 0 && turn < 2 * self->count; turn++) {
        bool is_first_round = turn < self->count;
        column *next = &self->columns[is_first_round ? turn : 2 * self->count - 1 - turn];
        if (next == names || next->is_minor != is_first_round)
            continue;
        next->is_dropped = true;
        spare += GAP + next->width;
    }
    names->width = (int)zf_min(names->width, zf_max(least + spare, 1));
}

static void print_row(const zf_terminal *terminal, const table *self, const char *at) {
    int width = 0;
    for (int i = 0; i < self->count && *at != *ZF_REMARK; i++) {
        const column *shown = &self->columns[i];
        span cell = take_cell(&at, i);
        bool is_cut = cell.size > shown->width;
        if (!shown->is_dropped)
            width += fprintf(terminal->stream, "%*s%*.*s%s", i > 0 ? GAP : 0, "",
                             (shown->is_left_aligned ? -1 : 1) * (shown->width - is_cut),
                             is_cut ? shown->width - 1 : cell.size, cell.text, is_cut ? ">" : "");
    }
    const char *remark = at + strspn(at, ZF_REMARK " ");
    if (*remark && width + GAP + zf_terminal_width(terminal, remark) <= terminal->columns) {
        fprintf(terminal->stream, "%*s%s\n", GAP, "", remark);
        return;
    }
    fputc('\n', terminal->stream);
    if (*remark)
        zf_terminal_wrap(terminal, "    ", remark);
}

static void name_dropped(const zf_terminal *terminal, const table *self) {
    char *names = NULL;
    for (const column *each = self->columns; each < self->columns + self->count; each++)
        if (each->is_dropped)
            zf_append(&names, " ", "%s%.*s,", names ? "" : "(no room for ", each->heading.size,
                      each->heading.text);
    if (names) {
        names[strlen(names) - 1] = ')';
        zf_terminal_wrap(terminal, "", names);
    }
    free(names);
}

static void print_paragraph(const zf_terminal *terminal, char *const *lines, int64_t count) {
    table rows = {0};
    bool is_too_wide = false;
    for (int64_t i = 0; i < count; i++) {
        if (!is_row(lines[i]))
            continue;
        if (rows.count == 0)
            read_headings(&rows, lines[i]);
        measure_row(&rows, lines[i]);
        is_too_wide |= !fits(terminal, lines[i]);
    }
    if (is_too_wide)
        fit_columns(&rows, terminal->columns);
    for (int64_t i = 0; i < count; i++) {
        if (is_too_wide && is_row(lines[i]))
            print_row(terminal, &rows, lines[i]);
        else
            print_prose(terminal, lines[i]);
    }
    name_dropped(terminal, &rows);
}

int zf_page_columns(FILE *destination) {
    bool has_width = isatty(fileno(destination)) || zf_getenv("COLUMNS", NULL);
    return has_width ? zf_terminal_on(destination).columns : INT_MAX;
}

FILE *zf_page_open(zf_page *page, FILE *destination) {
    *page = (zf_page){.terminal = zf_terminal_on(destination), .destination = destination};
    page->terminal.columns = zf_page_columns(destination);
    page->terminal.stream = open_memstream(&page->text, &page->size);
    ZF_REQUIRE(page->terminal.stream);
    return page->terminal.stream;
}

void zf_page_close(zf_page *page) {
    ZF_REQUIRE(fclose(page->terminal.stream) == 0);
    page->terminal.stream = page->destination;
    zf_terminal_defuse(page->text, SEPARATORS "\n");
    char **lines = NULL;
    int64_t count = 0, capacity = 0;
    for (char *rest = page->text; rest && *rest;) {
        ZF_GROW(lines, capacity, count + 1);
        lines[count] = strsep(&rest, "\n");
        if (!*lines[count++] || !rest || !*rest || *rest == '\n') {
            print_paragraph(&page->terminal, lines, count);
            count = 0;
        }
    }
    free(lines);
    free(page->text);
}

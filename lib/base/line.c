#include "base/line.h"

#include "base/bounds.h"
#include "base/memory.h"

bool zf_line_read(zf_line *line, FILE *stream) {
    line->size = 0;
    for (int c = 0;
         c != '\n' && line->size <= ZF_LONGEST_RECORD && (c = getc_unlocked(stream)) != EOF;) {
        if (line->size + 2 > line->capacity)
            line->text = zf_grow(line->text, &line->capacity, line->size + 2, 1);
        line->text[line->size++] = (char)c;
    }
    if (line->size > 0)
        line->text[line->size] = '\0';
    return line->size > 0;
}

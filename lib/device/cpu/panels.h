/* A product's operands, copied into the order in which its innermost loop reads them. */
#ifndef ZF_DEVICE_CPU_PANELS_H
#define ZF_DEVICE_CPU_PANELS_H

#include "base/integers.h"
#include "device/cpu/vector.h"

/* Some rows of a, or columns of b: its lines, of `depth` terms each. */
typedef struct {
    view stored;
    bool by_line; /* a stored row is a line; otherwise it has one term of every line */
    int64_t lines, depth;
} strip;

VEC_INLINE strip strip_part(strip whole, int64_t line, int64_t most_lines, int64_t term,
                            int64_t most_terms) {
    return (strip){
        view_from(whole.stored, whole.by_line ? line : term, whole.by_line ? term : line),
        whole.by_line, zf_min(most_lines, whole.lines - line),
        zf_min(most_terms, whole.depth - term)};
}

/* Panels of `width` lines follow one another, and each holds its lines' first terms, then their
 * second, and so on. This places one term of LANES lines. */
VEC_INLINE void place(float *panels, int64_t width, int64_t depth, int64_t line, int64_t term,
                      vec x) {
    *(vec *)(panels + line / width * width * depth + term * width + line % width) = x;
}

VEC_INLINE void pack_terms(float *panels, int64_t width, strip from) {
    enum { TERMS = 16 }; /* stored rows that are read side by side */
    for (int64_t first = 0; first < from.depth; first += TERMS)
        for (int64_t line = 0; line < from.lines; line += LANES)
            for (int64_t term = first; term < zf_min(first + TERMS, from.depth); term++)
                place(panels, width, from.depth, line, term,
                      vec_load(view_row(from.stored, term), from.stored.type, line, from.lines));
}

VEC_INLINE void pack_square(float *panels, int64_t width, strip from, int64_t line, int64_t term) {
    vec square[LANES];
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++)
        square[i] = vec_load(view_row(from.stored, line + i), from.stored.type, term, term + LANES);
    vec_transpose(square);
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++)
        place(panels, width, from.depth, line, term + i, square[i]);
}

VEC_SELDOM void pack_ragged_square(float *panels, int64_t width, strip from, int64_t line,
                                   int64_t term) {
    vec square[LANES] = {0};
    for (int64_t i = 0; i < zf_min(LANES, from.lines - line); i++)
        square[i] = vec_load(view_row(from.stored, line + i), from.stored.type, term, from.depth);
    vec_transpose(square);
    for (int64_t i = 0; i < zf_min(LANES, from.depth - term); i++)
        place(panels, width, from.depth, line, term + i, square[i]);
}

VEC_INLINE void pack_lines(float *panels, int64_t width, strip from) {
    for (int64_t line = 0; line < from.lines; line += LANES)
        for (int64_t term = 0; term < from.depth; term += LANES)
            if (line + LANES <= from.lines && term + LANES <= from.depth)
                pack_square(panels, width, from, line, term);
            else
                pack_ragged_square(panels, width, from, line, term);
}

VEC_INLINE void pack_as(zf_dtype type, float *panels, int64_t width, strip from) {
    from.stored.type = type;
    if (from.by_line)
        pack_lines(panels, width, from);
    else
        pack_terms(panels, width, from);
}

/* Widens to fp32, and fills up to a multiple of LANES lines with zeros. `width` is such a multiple
 * too. */
VEC_INLINE void pack(float *panels, int64_t width, strip from) {
    FOR_TYPE(from.stored.type, pack_as, panels, width, from);
}

#endif

/* A GEMM with few rows, as in decoding, uses each weight so little that memory sets its pace. So b
 * is not packed: it is read in the order in which it is stored, a square at a time. An element's
 * terms are added in the same order as for many rows, so a row's result is that of any batch. */
#ifndef ZF_DEVICE_CPU_FEW_ROWS_H
#define ZF_DEVICE_CPU_FEW_ROWS_H

#include "device/cpu/panels.h"

enum { FEW_ROWS = LANES };

typedef struct {
    const float *a; /* one panel, [words][LANES] */
    int64_t rows;
    float *sums; /* [rows][stride], which start as zeros; aligned */
    int64_t stride;
} few_rows;

VEC_INLINE void add_square(few_rows to, bool paired, const vec *square, int64_t words, int64_t line,
                           int64_t word) {
    for (int64_t row = 0; row < to.rows; row++) {
        const float *a = to.a + word * LANES + row;
        vec *place = (vec *)(to.sums + row * to.stride + line), sum = *place;
#pragma GCC unroll 16
        for (int64_t i = 0; i < words; i++)
            sum = add_product(paired, sum, vec_splat(a[i * LANES]), square[i]);
        *place = sum;
    }
}

VEC_SELDOM void add_ragged_square(few_rows to, strip b, bool paired, int64_t most_words,
                                  int64_t line, int64_t word) {
    vec square[LANES];
    int64_t terms = paired ? 2 : 1;
    strip part = strip_part(b, line, LANES, word * terms, most_words * terms);
    pack((float *)square, LANES, part, paired);
    add_square(to, paired, square, words_of(part.depth, paired), line, word);
}

/* Goes along a band of stored rows, and fetches the band after it. */
VEC_INLINE void add_by_term(few_rows to, strip b, bool paired) {
    enum { WORDS = 4 };
    int64_t terms = paired ? 2 * WORDS : WORDS, bytes = zf_dtype_bytes(b.stored.type);
    for (int64_t word = 0, term = 0; term < b.depth; word += WORDS, term += terms)
        for (int64_t line = 0; line < b.lines; line += LANES) {
            if (line + LANES > b.lines || term + terms > b.depth) {
                add_ragged_square(to, b, paired, WORDS, line, word);
                continue;
            }
            strip whole = {view_from(b.stored, term, line), false, LANES, terms};
            vec square[WORDS];
#pragma GCC unroll 8
            for (int64_t i = 0; i < terms; i++)
                if (line * bytes % LINE_BYTES == 0)
                    fetch_ahead(whole.stored.first, (terms + i) * b.stored.stride * bytes);
#pragma GCC unroll 8
            for (int i = 0; i < WORDS; i++)
                square[i] = load_across(whole, paired, 0, i);
            add_square(to, paired, square, WORDS, line, word);
        }
}

VEC_INLINE void add_by_line(few_rows to, strip b, bool paired) {
    int64_t terms = paired ? 2 * LANES : LANES, bytes = zf_dtype_bytes(b.stored.type);
    for (int64_t line = 0; line < b.lines; line += LANES)
        for (int64_t word = 0, term = 0; term < b.depth; word += LANES, term += terms) {
            if (line + LANES > b.lines || term + terms > b.depth) {
                add_ragged_square(to, b, paired, LANES, line, word);
                continue;
            }
            view whole = view_from(b.stored, line, term);
            vec square[LANES];
#pragma GCC unroll 16
            for (int i = 0; i < LANES; i++) {
                fetch_ahead(whole.first, (LANES + i) * b.stored.stride * bytes);
                square[i] = load_along(whole, paired, i, 0, terms);
            }
            vec_transpose(square);
            add_square(to, paired, square, LANES, line, word);
        }
}

VEC_INLINE void add_few_rows_as(zf_dtype type, bool paired, few_rows to, strip b) {
    b.stored.type = type;
    if (b.by_line)
        add_by_line(to, b, paired);
    else
        add_by_term(to, b, paired);
}

/* sums[row][line] += a[row] . b[line] */
VEC_INLINE void add_few_rows(few_rows to, strip b, bool paired) {
    if (CAN_PAIR && paired)
        add_few_rows_as(ZF_BF16, true, to, b);
    else
        FOR_TYPE(b.stored.type, add_few_rows_as, false, to, b);
}

#endif

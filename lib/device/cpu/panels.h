/* A GEMM's operands, packed into the order in which its innermost loop reads them.
 *
 * They are packed in words of four bytes. A word holds one term of a sum in fp32, or, where the
 * processor multiplies bf16 faster as it is, a pair of neighbouring terms. */
#ifndef ZF_DEVICE_CPU_PANELS_H
#define ZF_DEVICE_CPU_PANELS_H

#include "base/integers.h"
#include "device/cpu/streaming.h"

#if defined(__AVX512F__)
enum { CAN_PAIR = true };

/* Zen 4 and 5 multiply pairs at twice their rate in fp32. Intel's processors gain nothing. */
VEC_INLINE bool pairs_are_faster(void) {
    return is_amd() && __builtin_cpu_supports("avx512bf16");
}

/* In assembly, so that the compiler uses this extension nowhere else. */
VEC_INLINE vec add_product(bool paired, vec sum, vec a, vec b) {
    if (!paired)
        return sum + a * b;
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}
#else
enum { CAN_PAIR = false };

VEC_INLINE bool pairs_are_faster(void) {
    return false;
}

VEC_INLINE vec add_product(bool paired, vec sum, vec a, vec b) {
    (void)paired;
    return sum + a * b;
}
#endif

VEC_INLINE int64_t words_of(int64_t terms, bool paired) {
    return paired ? (terms + 1) / 2 : terms;
}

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

/* One word of LANES lines, from a strip that is stored by term. */
VEC_INLINE vec load_across(strip from, bool paired, int64_t line, int64_t word) {
    int64_t term = paired ? 2 * word : word;
    vec first = vec_load(view_row(from.stored, term), from.stored.type, line, from.lines);
    if (!paired)
        return first;
    vec second = {0};
    if (term + 1 < from.depth)
        second = vec_load(view_row(from.stored, term + 1), ZF_BF16, line, from.lines);
    return (vec)((vec_bits)first >> 16 | (vec_bits)second);
}

/* LANES words of one line of `depth` terms, from a strip that is stored by line. */
VEC_INLINE vec load_along(view stored, bool paired, int64_t line, int64_t word, int64_t depth) {
    if (!paired)
        return vec_load(view_row(stored, line), stored.type, word, depth);
    vec pairs = {0};
    memcpy(&pairs, zf_element(view_row(stored, line), ZF_BF16, 2 * word),
           (size_t)zf_min(depth - 2 * word, 2 * LANES) * sizeof(uint16_t));
    return pairs;
}

/* Panels of `width` lines follow one another, and each holds its lines' first words, then their
 * second, and so on. */
typedef struct {
    float *first;
    int64_t width, words;
    bool paired;
} panels;

/* Places one word of LANES lines. */
VEC_INLINE void place(panels to, int64_t line, int64_t word, vec x) {
    *(vec *)(to.first + (line / to.width * to.words + word) * to.width + line % to.width) = x;
}

VEC_INLINE void pack_terms(panels to, strip from) {
    enum { WORDS = 16 }; /* whose stored rows are read side by side */
    for (int64_t first = 0; first < to.words; first += WORDS)
        for (int64_t line = 0; line < from.lines; line += LANES)
            for (int64_t word = first; word < zf_min(first + WORDS, to.words); word++)
                place(to, line, word, load_across(from, to.paired, line, word));
}

VEC_INLINE void pack_square(panels to, strip from, int64_t line, int64_t word) {
    vec square[LANES];
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++)
        square[i] = load_along(from.stored, to.paired, line + i, word,
                               (word + LANES) * (to.paired ? 2 : 1));
    vec_transpose(square);
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++)
        place(to, line, word + i, square[i]);
}

VEC_SELDOM void pack_ragged_square(panels to, strip from, int64_t line, int64_t word) {
    vec square[LANES] = {0};
    for (int64_t i = 0; i < zf_min(LANES, from.lines - line); i++)
        square[i] = load_along(from.stored, to.paired, line + i, word, from.depth);
    vec_transpose(square);
    for (int64_t i = 0; i < zf_min(LANES, to.words - word); i++)
        place(to, line, word + i, square[i]);
}

VEC_INLINE void pack_lines(panels to, strip from) {
    int64_t full_words = to.paired ? from.depth / 2 : from.depth;
    for (int64_t line = 0; line < from.lines; line += LANES)
        for (int64_t word = 0; word < to.words; word += LANES)
            if (line + LANES <= from.lines && word + LANES <= full_words)
                pack_square(to, from, line, word);
            else
                pack_ragged_square(to, from, line, word);
}

VEC_INLINE void pack_as(zf_dtype type, bool paired, float *first, int64_t width, strip from) {
    panels to = {first, width, words_of(from.depth, paired), paired};
    from.stored.type = type;
    if (from.by_line)
        pack_lines(to, from);
    else
        pack_terms(to, from);
}

/* Fills up to a multiple of LANES lines with zeros. `width` is such a multiple too. */
VEC_INLINE void pack(float *first, int64_t width, strip from, bool paired) {
    if (CAN_PAIR && paired)
        pack_as(ZF_BF16, true, first, width, from);
    else
        FOR_TYPE(from.stored.type, pack_as, false, first, width, from);
}

#endif

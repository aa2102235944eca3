/* A block of a's terms is packed once and stays in the second-level cache. Each narrow panel of b
 * is packed just before it meets that block. What will be packed next is fetched from memory in the
 * midst of the arithmetic: a few hundred tokens use a weight too little to repay a wait for it. */
#include "device/cpu/serial_gemm.h"

#include "device/cpu/streaming.h"

/* A round fetches a line of the sums and one of the operands. More would slow the panels' reads. */
enum { TERMS_A_ROUND = 6, TERMS_AHEAD = 16 };

/* The next block of a is fetched during this many panels. Any sooner, it would be evicted. */
enum { LAST_PANELS = 4 };

/* Packing: the operands are copied into the order in which the innermost loop reads them. */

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

/* Converts to fp32, and fills up to a multiple of LANES lines with zeros. `width` is such a
 * multiple too. */
VEC_INLINE void pack(zf_dtype type, float *panels, int64_t width, strip from) {
    from.stored.type = type;
    if (from.by_line)
        pack_lines(panels, width, from);
    else
        pack_terms(panels, width, from);
}

/* Rows of memory that are still to be brought into cache. */
typedef struct {
    const char *row;
    int64_t next; /* from the row's start */
    int64_t row_bytes, stride, rows;
} wanted;

VEC_INLINE int64_t first_line(const char *row) {
    return -(int64_t)((uintptr_t)row % LINE_BYTES);
}

VEC_INLINE wanted want(view of, int64_t rows, int64_t columns) {
    int64_t size = zf_dtype_bytes(of.type);
    return (wanted){of.first, first_line(of.first), columns * size, of.stride * size, rows};
}

VEC_INLINE wanted want_strip(strip of) {
    return of.by_line ? want(of.stored, of.lines, of.depth) : want(of.stored, of.depth, of.lines);
}

VEC_INLINE void fetch_line(wanted *rest) {
    fetch_for_later(rest->row + rest->next);
    rest->next += LINE_BYTES;
    if (rest->next < rest->row_bytes)
        return;
    rest->row += rest->stride;
    rest->next = first_line(rest->row);
    rest->rows--;
}

typedef struct {
    const float *a, *b; /* panels */
    int64_t depth;
    float *sums;
    int64_t stride;
    float scale;
    bool keep; /* add to the sums */
    wanted *ahead;
} patch;

typedef vec patch_sums[PATCH_ROWS][PATCH_VECTORS];

/* Sanitizers would slow the innermost loop tenfold. They see the operands as they are packed. */
#define UNWATCHED __attribute__((no_sanitize("address", "thread", "undefined")))

UNWATCHED VEC_INLINE void add_term(patch_sums sums, int vectors, const float *a, const float *b) {
#pragma GCC unroll 8
    for (int row = 0; row < PATCH_ROWS; row++)
#pragma GCC unroll 3
        for (int i = 0; i < vectors; i++)
            sums[row][i] += a[row] * ((const vec *)b)[i];
}

UNWATCHED VEC_INLINE void multiply_vectors(const patch *of, int vectors) {
    patch_sums sums;
#pragma GCC unroll 24
    for (int i = 0; i < PATCH_ROWS * PATCH_VECTORS; i++)
        sums[i / PATCH_VECTORS][i % PATCH_VECTORS] = (vec){0};
    const float *a = of->a, *b = of->b, *end = a + of->depth * LANES;
    wanted ahead = *of->ahead;
    wanted own = want(view_of(of->sums, ZF_FP32, of->stride), PATCH_ROWS, vectors * LANES);
    while (a < end) {
        if (own.rows > 0)
            fetch_line(&own);
        if (ahead.rows > 0)
            fetch_line(&ahead);
        /* Unrolled, this loop would gain moves between registers. */
        const float *stop = a + zf_min(TERMS_A_ROUND * LANES, end - a);
#pragma GCC unroll 1
        do {
            fetch_ahead(a, TERMS_AHEAD * sizeof(vec));
            add_term(sums, vectors, a, b);
            a += LANES, b += PATCH_COLUMNS;
        } while (a < stop);
    }
    *of->ahead = ahead;

    float *to = of->sums;
    int64_t stride = of->stride;
    float scale = of->scale;
    bool keep = of->keep;
#pragma GCC unroll 8
    for (int row = 0; row < PATCH_ROWS; row++, to += stride)
#pragma GCC unroll 3
        for (int i = 0; i < vectors; i++) {
            vec sum = sums[row][i] * scale;
            if (keep)
                sum += vec_load(to, ZF_FP32, i * LANES, PATCH_COLUMNS);
            vec_store(to, ZF_FP32, i * LANES, PATCH_COLUMNS, sum);
        }
}

/* Writes whole rows and vectors. */
UNWATCHED __attribute__((noinline)) static void multiply_patch(const patch *of, int64_t columns) {
    if (columns > 2 * LANES)
        multiply_vectors(of, 3);
    else if (columns > LANES)
        multiply_vectors(of, 2);
    else
        multiply_vectors(of, 1);
}

/* A `from` whose stride is 0 goes into every row. */
VEC_INLINE void add_rows(zf_dtype type, view to, bool keep, view from, float scale, int64_t rows,
                         int64_t columns) {
    for (int64_t row = 0; row < rows; row++)
        for (int64_t i = 0; i < columns; i += LANES) {
            vec sum =
                vec_load(zf_element(from.first, type, row * from.stride), type, i, columns) * scale;
            if (keep)
                sum += vec_load(view_row(to, row), ZF_FP32, i, columns);
            vec_store(view_row(to, row), ZF_FP32, i, columns, sum);
        }
}

/* One block of terms for one panel's columns. */
typedef struct {
    const matrices *whole;
    float *a, *b; /* panels */
    int64_t column, columns, depth;
    view sums;
    bool is_first, is_last;
    wanted next_a, next_b;
} sweep;

static void sum_patch(sweep *at, view sums, bool keep, int64_t row, int64_t rows) {
    bool skips = at->whole->shortcut == TRIANGULAR_A, is_upper = at->whole->a_is == TRANSPOSED;
    int64_t first = skips && is_upper ? zf_min(row, at->depth) : 0;
    int64_t end = skips && !is_upper ? zf_min(row + rows, at->depth) : at->depth;
    patch part = {.a = at->a + (row / LANES * at->depth + first) * LANES + row % LANES,
                  .b = at->b + first * PATCH_COLUMNS,
                  .depth = end - first,
                  .sums = sums.first,
                  .stride = sums.stride,
                  .scale = ZF_OR(at->whole->scale, 1),
                  .keep = keep,
                  .ahead = at->next_b.rows > 0 ? &at->next_b : &at->next_a};
    if (rows == PATCH_ROWS && at->columns % LANES == 0) {
        multiply_patch(&part, at->columns);
        return;
    }
    float whole[PATCH_ROWS * PATCH_COLUMNS];
    part.sums = whole, part.stride = PATCH_COLUMNS, part.keep = false;
    multiply_patch(&part, at->columns);
    add_rows(ZF_FP32, sums, keep, view_of(whole, ZF_FP32, PATCH_COLUMNS), 1, rows, at->columns);
}

static void add_to_sums(view sums, view from, float scale, int64_t rows, int64_t columns) {
    FOR_TYPE(from.type, add_rows, sums, true, from, scale, rows, columns);
}

static void sweep_rows(sweep *at) {
    const matrices *of = at->whole;
    bool in_place = of->addend.first == at->sums.first;
    int64_t top = of->shortcut == TRIANGULAR_C ? at->column / PATCH_ROWS * PATCH_ROWS : 0;
    for (int64_t row = top; row < of->m; row += PATCH_ROWS) {
        int64_t rows = zf_min(PATCH_ROWS, of->m - row), column = at->column;
        view sums = view_from(at->sums, row, column);
        if (at->is_last && of->addend.first && !in_place) /* it arrives during the arithmetic */
            for (wanted rest = want(view_from(of->addend, row, column), rows, at->columns);
                 rest.rows > 0;)
                fetch_line(&rest);
        sum_patch(at, sums, !at->is_first || in_place, row, rows);
        if (!at->is_last)
            continue;
        if (of->addend.first && !in_place)
            add_to_sums(sums, view_from(of->addend, row, column), 1, rows, at->columns);
        if (of->bias.first)
            add_to_sums(sums, view_from(of->bias, 0, column), ZF_OR(of->scale, 1), rows,
                        at->columns);
        if (of->c.type != ZF_FP32)
            view_copy(view_from(of->c, row, column), sums, rows, at->columns, 1);
    }
}

__attribute__((noinline)) static void pack_a(float *panels, strip from) {
    FOR_TYPE(from.stored.type, pack, panels, LANES, from);
}

__attribute__((noinline)) static void pack_b(float *panel, strip from) {
    FOR_TYPE(from.stored.type, pack, panel, PATCH_COLUMNS, from);
}

/* Adds the `depth` terms from `term`. */
static void add_block(const matrices *of, view sums, int64_t term, int64_t depth, float *scratch) {
    strip a = {of->a, of->a_is == AS_IS, of->m, of->k};
    strip b = {of->b, of->b_is == TRANSPOSED, of->n, of->k};
    sweep at = {.whole = of,
                .a = scratch + GEMM_FLOATS(0),
                .b = scratch,
                .depth = zf_min(depth, of->k - term),
                .sums = sums,
                .is_first = term == 0,
                .is_last = term + depth >= of->k};
    pack_a(at.a, strip_part(a, 0, of->m, term, depth));
    int64_t panels = zf_divide_up(of->n, PATCH_COLUMNS);
    for (int64_t i = 0; i < panels; i++, at.column += PATCH_COLUMNS) {
        strip panel = strip_part(b, at.column, PATCH_COLUMNS, term, depth);
        pack_b(at.b, panel);
        at.columns = panel.lines;
        if (i + 1 < panels)
            at.next_b =
                want_strip(strip_part(b, at.column + PATCH_COLUMNS, PATCH_COLUMNS, term, depth));
        else if (!at.is_last)
            at.next_b = want_strip(strip_part(b, 0, PATCH_COLUMNS, term + depth, depth));
        if (i == zf_max(panels - LAST_PANELS, 0) && !at.is_last)
            at.next_a = want_strip(strip_part(a, 0, of->m, term + depth, depth));
        sweep_rows(&at);
    }
}

void ZF_SIMD(zf_cpu_multiply)(const matrices *of, float *scratch) {
    float *spare = scratch + GEMM_FLOATS(zf_round_up(of->m, LANES));
    view sums = of->c.type == ZF_FP32 ? of->c : view_of(spare, ZF_FP32, of->n);
    int64_t depth = part_size(of->k, zf_divide_up(of->k, GEMM_DEPTH), LINE_FLOATS);
    for (int64_t term = 0; term < of->k; term += depth)
        add_block(of, sums, term, depth, scratch);
}

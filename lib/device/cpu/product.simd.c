/* A block of a's terms is packed once and stays in the second-level cache. Each narrow panel of b
 * is packed just before it meets that block, and was fetched from memory while the one before it
 * was multiplied: with a few hundred tokens a weight is used too little to be worth waiting for. */
#include "device/cpu/product.h"

#include "device/cpu/panels.h"

enum { CACHE_LINE = 64, TERMS_A_FETCH = 4, TERMS_AHEAD = 16 };

/* Rows of memory that are still to be brought into cache. */
typedef struct {
    const char *row;
    int64_t next; /* from the row's start */
    int64_t row_bytes, stride, rows;
} wanted;

VEC_INLINE int64_t first_line(const char *row) {
    return -(int64_t)((uintptr_t)row % CACHE_LINE);
}

VEC_INLINE wanted want(view of, int64_t rows, int64_t columns) {
    int64_t number = zf_dtype_bytes(of.type);
    return (wanted){of.first, first_line(of.first), columns * number, of.stride * number, rows};
}

VEC_INLINE wanted want_strip(strip of) {
    return of.by_line ? want(of.stored, of.lines, of.depth) : want(of.stored, of.depth, of.lines);
}

VEC_INLINE void fetch_line(wanted *rest) {
    __builtin_prefetch(rest->row + rest->next, 0, 2);
    rest->next += CACHE_LINE;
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
    bool keep; /* add to the sums */
    wanted *ahead;
} patch;

typedef vec patch_sums[PATCH_ROWS][PATCH_VECTORS];

VEC_INLINE void add_term(patch_sums sums, int vectors, const float *a, const float *b) {
#pragma GCC unroll 8
    for (int row = 0; row < PATCH_ROWS; row++)
#pragma GCC unroll 3
        for (int i = 0; i < vectors; i++)
            sums[row][i] += a[row] * ((const vec *)b)[i];
}

VEC_INLINE void multiply_vectors(const patch *of, int vectors) {
    patch_sums sums;
#pragma GCC unroll 24
    for (int i = 0; i < PATCH_ROWS * PATCH_VECTORS; i++)
        sums[i / PATCH_VECTORS][i % PATCH_VECTORS] = (vec){0};
    const float *a = of->a, *b = of->b, *end = a + of->depth * PATCH_ROWS;
    wanted ahead = *of->ahead;
    wanted own = want(view_of(of->sums, ZF_FP32, of->stride), PATCH_ROWS, vectors * LANES);
    while (end - a >= TERMS_A_FETCH * PATCH_ROWS) {
        if (own.rows > 0)
            fetch_line(&own);
        else if (ahead.rows > 0)
            fetch_line(&ahead);
#pragma GCC unroll 2
        for (int i = 0; i < TERMS_A_FETCH * PATCH_ROWS; i += CACHE_LINE / (int)sizeof *a)
            __builtin_prefetch(a + TERMS_AHEAD * PATCH_ROWS + i);
#pragma GCC unroll 4
        for (int i = 0; i < TERMS_A_FETCH; i++)
            add_term(sums, vectors, a + i * PATCH_ROWS, b + i * PATCH_COLUMNS);
        a += TERMS_A_FETCH * PATCH_ROWS, b += TERMS_A_FETCH * PATCH_COLUMNS;
    }
    for (; a < end; a += PATCH_ROWS, b += PATCH_COLUMNS)
        add_term(sums, vectors, a, b);
    *of->ahead = ahead;

    float *to = of->sums;
    int64_t stride = of->stride;
    bool keep = of->keep;
#pragma GCC unroll 8
    for (int row = 0; row < PATCH_ROWS; row++, to += stride)
#pragma GCC unroll 3
        for (int i = 0; i < vectors; i++) {
            vec sum = sums[row][i];
            if (keep)
                sum += vec_load(to, ZF_FP32, i * LANES, PATCH_COLUMNS);
            vec_store(to, ZF_FP32, i * LANES, PATCH_COLUMNS, sum);
        }
}

/* Writes whole rows and vectors. Sanitizers would slow it tenfold; they see the packing. */
__attribute__((noinline, no_sanitize("address", "thread", "undefined"))) static void
multiply_patch(const patch *of, int64_t columns) {
    if (columns > 2 * LANES)
        multiply_vectors(of, 3);
    else if (columns > LANES)
        multiply_vectors(of, 2);
    else
        multiply_vectors(of, 1);
}

/* A `from` whose stride is 0 goes into every row. */
VEC_INLINE void add_rows(view to, bool keep, view from, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row++)
        for (int64_t i = 0; i < columns; i += LANES) {
            vec sum = vec_load(view_row(from, row), from.type, i, columns);
            if (keep)
                sum += vec_load(view_row(to, row), ZF_FP32, i, columns);
            vec_store(view_row(to, row), ZF_FP32, i, columns, sum);
        }
}

/* One block of terms for one panel's columns. */
typedef struct {
    const matrices *whole;
    const float *a, *b;
    int64_t column, columns, depth;
    view sums;
    bool is_first, is_last;
    wanted ahead;
} sweep;

static bool start_sums(const sweep *at, view sums, int64_t row, int64_t rows) {
    const matrices *of = at->whole;
    bool keep = of->addend.first != NULL;
    if (keep && of->addend.first != at->sums.first)
        add_rows(sums, false, view_from(of->addend, row, at->column), rows, at->columns);
    if (of->bias.first)
        add_rows(sums, keep, view_from(of->bias, 0, at->column), rows, at->columns);
    return keep || of->bias.first;
}

static void sweep_rows(sweep *at) {
    const matrices *of = at->whole;
    for (int64_t row = 0; row < of->m; row += PATCH_ROWS) {
        int64_t rows = zf_min(PATCH_ROWS, of->m - row), columns = at->columns;
        view sums = view_from(at->sums, row, at->column);
        bool keep = !at->is_first || start_sums(at, sums, row, rows);
        patch part = {
            at->a + row * at->depth, at->b, at->depth, sums.first, sums.stride, keep, &at->ahead};
        if (rows == PATCH_ROWS && columns % LANES == 0) {
            multiply_patch(&part, columns);
        } else {
            float whole[PATCH_ROWS * PATCH_COLUMNS];
            part.sums = whole, part.stride = PATCH_COLUMNS, part.keep = false;
            multiply_patch(&part, columns);
            add_rows(sums, keep, view_of(whole, ZF_FP32, PATCH_COLUMNS), rows, columns);
        }
        if (at->is_last && of->c.type != ZF_FP32)
            view_copy(view_from(of->c, row, at->column), sums, rows, columns, 1);
    }
}

__attribute__((noinline)) static void pack_a(float *panels, strip from) {
    pack(panels, PATCH_ROWS, from);
}

__attribute__((noinline)) static void pack_b(float *panel, strip from) {
    pack(panel, PATCH_COLUMNS, from);
}

void ZF_SIMD(zf_cpu_multiply)(const matrices *of, float *scratch) {
    strip a = {of->a, of->a_is == AS_IS, of->m, of->k};
    strip b = {of->b, of->b_is == TRANSPOSED, of->n, of->k};
    float *b_panel = scratch, *a_panels = scratch + PRODUCT_FLOATS(0);
    float *spare = scratch + PRODUCT_FLOATS(zf_divide_up(of->m, LANES) * LANES);
    sweep at = {.whole = of, .a = a_panels, .b = b_panel};
    at.sums = of->c.type == ZF_FP32 ? of->c : view_of(spare, ZF_FP32, of->n);
    int64_t depth = zf_divide_up(zf_divide_up(of->k, zf_divide_up(of->k, PRODUCT_DEPTH)), 16) * 16;
    for (int64_t term = 0; term < of->k; term += depth) {
        pack_a(a_panels, strip_part(a, 0, of->m, term, depth));
        at.is_first = term == 0, at.is_last = term + depth >= of->k;
        for (at.column = 0; at.column < of->n; at.column += PATCH_COLUMNS) {
            strip panel = strip_part(b, at.column, PATCH_COLUMNS, term, depth);
            pack_b(b_panel, panel);
            at.columns = panel.lines, at.depth = panel.depth;
            int64_t next = at.column + PATCH_COLUMNS;
            if (next < of->n)
                at.ahead = want_strip(strip_part(b, next, PATCH_COLUMNS, term, depth));
            else if (!at.is_last)
                at.ahead = want_strip(strip_part(b, 0, PATCH_COLUMNS, term + depth, depth));
            sweep_rows(&at);
        }
    }
}

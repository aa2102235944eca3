/* A block of a's terms is packed once and stays in the second-level cache. Each narrow panel of b
 * is packed just before it meets that block. What will be packed next is fetched from memory in the
 * midst of the arithmetic: a few hundred tokens use a weight too little to repay a wait for it. */
#include "device/cpu/serial_gemm.h"

#include "device/cpu/few_rows.h"
#include "device/cpu/streaming.h"

/* A round fetches a line of the sums, and no more of the operands than it must to have the next
 * panel in time: more would slow the panels' reads. */
enum { WORDS_A_ROUND = 6, WORDS_AHEAD = 16 };

/* The next block of a is fetched during this many panels. Any sooner, it would be evicted. */
enum { LAST_PANELS = 4 };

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
    int64_t words, lines_a_round;
    float *sums;
    int64_t stride;
    float scale;
    bool keep; /* add to the sums */
    wanted *ahead;
} patch;

typedef vec patch_sums[PATCH_ROWS][PATCH_VECTORS];

/* Every path ends a block here, so that all round alike. */
VEC_INLINE void put_sum(float *row, bool keep, int64_t i, int64_t n, vec sum, float scale) {
    vec before = keep ? vec_load(row, ZF_FP32, i, n) : (vec){0};
    vec_store(row, ZF_FP32, i, n, vec_fma(sum, vec_splat(scale), before));
}

/* Sanitizers would slow the innermost loop tenfold. They see the operands as they are packed. */
#define UNWATCHED __attribute__((no_sanitize("address", "thread", "undefined")))

UNWATCHED VEC_INLINE void add_word(patch_sums sums, bool paired, int vectors, const float *a,
                                   const float *b) {
#pragma GCC unroll 8
    for (int row = 0; row < PATCH_ROWS; row++)
#pragma GCC unroll 3
        for (int i = 0; i < vectors; i++)
            sums[row][i] =
                add_product(paired, sums[row][i], vec_splat(a[row]), ((const vec *)b)[i]);
}

UNWATCHED VEC_INLINE void multiply_vectors(const patch *of, bool paired, int vectors) {
    patch_sums sums;
#pragma GCC unroll 24
    for (int i = 0; i < PATCH_ROWS * PATCH_VECTORS; i++)
        sums[i / PATCH_VECTORS][i % PATCH_VECTORS] = (vec){0};
    const float *a = of->a, *b = of->b, *end = a + of->words * LANES;
    wanted ahead = *of->ahead;
    wanted own = want(view_of(of->sums, ZF_FP32, of->stride), PATCH_ROWS, vectors * LANES);
    while (a < end) {
        if (own.rows > 0)
            fetch_line(&own);
        for (int64_t i = 0; i < of->lines_a_round && ahead.rows > 0; i++)
            fetch_line(&ahead);
        /* Unrolled, this loop would gain moves between registers. */
        const float *stop = a + zf_min(WORDS_A_ROUND * LANES, end - a);
#pragma GCC unroll 1
        do {
            fetch_ahead(a, WORDS_AHEAD * sizeof(vec));
            add_word(sums, paired, vectors, a, b);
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
        for (int i = 0; i < vectors; i++)
            put_sum(to, keep, i * LANES, PATCH_COLUMNS, sums[row][i], scale);
}

UNWATCHED VEC_INLINE void multiply_columns(const patch *of, bool paired, int64_t columns) {
    if (columns > 2 * LANES)
        multiply_vectors(of, paired, 3);
    else if (columns > LANES)
        multiply_vectors(of, paired, 2);
    else
        multiply_vectors(of, paired, 1);
}

/* Writes whole rows and vectors. */
UNWATCHED __attribute__((noinline)) static void multiply_patch(const patch *of, bool paired,
                                                               int64_t columns) {
    if (CAN_PAIR && paired)
        multiply_columns(of, true, columns);
    else
        multiply_columns(of, false, columns);
}

/* Both are fp32. */
VEC_INLINE void add_rows(view to, bool keep, view from, float scale, int64_t rows,
                         int64_t columns) {
    for (int64_t row = 0; row < rows; row++)
        for (int64_t i = 0; i < columns; i += LANES)
            put_sum(view_row(to, row), keep, i, columns,
                    vec_load(view_row(from, row), ZF_FP32, i, columns), scale);
}

/* One block of terms for one panel's columns. */
typedef struct {
    const matrices *whole;
    float *a, *b; /* panels */
    bool paired;
    int64_t column, columns, words, lines_a_round;
    view sums;
    bool is_first, is_last;
    wanted next_a, next_b;
} sweep;

static void sum_patch(sweep *at, view sums, bool keep, int64_t row, int64_t rows) {
    bool skips = at->whole->shortcut == TRIANGULAR_A, is_upper = at->whole->a_is == TRANSPOSED;
    int64_t first = skips && is_upper ? zf_min(row, at->words) : 0;
    int64_t end = skips && !is_upper ? zf_min(row + rows, at->words) : at->words;
    patch part = {.a = at->a + (row / LANES * at->words + first) * LANES + row % LANES,
                  .b = at->b + first * PATCH_COLUMNS,
                  .words = end - first,
                  .lines_a_round = at->lines_a_round,
                  .sums = sums.first,
                  .stride = sums.stride,
                  .scale = ZF_OR(at->whole->scale, 1),
                  .keep = keep,
                  .ahead = at->next_b.rows > 0 ? &at->next_b : &at->next_a};
    if (rows == PATCH_ROWS && at->columns % LANES == 0) {
        multiply_patch(&part, at->paired, at->columns);
        return;
    }
    float whole[PATCH_ROWS * PATCH_COLUMNS];
    float scale = part.scale;
    part.sums = whole, part.stride = PATCH_COLUMNS, part.keep = false, part.scale = 1;
    multiply_patch(&part, at->paired, at->columns);
    add_rows(sums, keep, view_of(whole, ZF_FP32, PATCH_COLUMNS), scale, rows, at->columns);
}

static bool is_in_place(const sweep *at) {
    return at->whole->addend.first == at->sums.first;
}

/* After the last block: adds the addend and the bias, and rounds to c's type. */
VEC_INLINE void finish_as(zf_dtype type, const sweep *at, view sums, int64_t first, int64_t rows) {
    const matrices of = *at->whole;
    bool adds = of.addend.first && !is_in_place(at);
    if (type == ZF_FP32 && !adds && !of.bias.first)
        return;
    int64_t column = at->column, n = column + at->columns;
    vec scale = vec_splat(ZF_OR(of.scale, 1));
    for (int64_t row = first; row < first + rows; row++) {
        const float *from = (const float *)sums.first + (row - first) * sums.stride;
        const void *addend =
            adds ? zf_element(of.addend.first, type, row * of.addend.stride) : NULL;
        void *to = zf_element(of.c.first, type, row * of.c.stride);
        for (int64_t i = column; i < n; i += LANES) {
            vec sum = vec_load(from, ZF_FP32, i - column, n - column);
            if (adds)
                sum += vec_load(addend, type, i, n);
            if (of.bias.first)
                sum = vec_fma(vec_load(of.bias.first, of.bias.type, i, n), scale, sum);
            vec_store(to, type, i, n, sum);
        }
    }
}

static void finish(const sweep *at, view sums, int64_t row, int64_t rows) {
    FOR_TYPE(at->whole->c.type, finish_as, at, sums, row, rows);
}

static void sweep_rows(sweep *at) {
    const matrices *of = at->whole;
    bool in_place = is_in_place(at);
    /* With one block, as in an adapter's GEMM, sums that are rounded need not outlive their patch.
     */
    bool is_brief = at->is_first && at->is_last && of->c.type != ZF_FP32;
    float brief[PATCH_ROWS * PATCH_COLUMNS];
    int64_t top = of->shortcut == TRIANGULAR_C ? at->column / PATCH_ROWS * PATCH_ROWS : 0;
    for (int64_t row = top; row < of->m; row += PATCH_ROWS) {
        int64_t rows = zf_min(PATCH_ROWS, of->m - row), column = at->column;
        view sums =
            is_brief ? view_of(brief, ZF_FP32, PATCH_COLUMNS) : view_from(at->sums, row, column);
        if (at->is_last && of->addend.first && !in_place) /* it arrives during the arithmetic */
            for (wanted rest = want(view_from(of->addend, row, column), rows, at->columns);
                 rest.rows > 0;)
                fetch_line(&rest);
        sum_patch(at, sums, !at->is_first || in_place, row, rows);
        if (at->is_last)
            finish(at, sums, row, rows);
    }
}

/* The same for all columns at once, with the block's sums where a panel of b would be. */
__attribute__((noinline)) static void sweep_few_rows(sweep *at, strip b) {
    const matrices *of = at->whole;
    int64_t width = GEMM_FLOATS(0) / of->m / LINE_BYTES * LINE_BYTES;
    for (; at->column < of->n; at->column += width) {
        at->columns = zf_min(width, of->n - at->column);
        few_rows part = {at->a, of->m, at->b, zf_round_up(at->columns, LANES)};
        memset(part.sums, 0, (size_t)(part.rows * part.stride) * sizeof(float));
        add_few_rows(part, strip_part(b, at->column, width, 0, b.depth), at->paired);
        add_rows(view_from(at->sums, 0, at->column), !at->is_first || is_in_place(at),
                 view_of(part.sums, ZF_FP32, part.stride), ZF_OR(of->scale, 1), of->m, at->columns);
        if (at->is_last)
            finish(at, view_from(at->sums, 0, at->column), 0, of->m);
    }
}

__attribute__((noinline)) static void pack_a(float *block, strip from, bool paired) {
    pack(block, LANES, from, paired);
}

__attribute__((noinline)) static void pack_b(float *panel, strip from, bool paired) {
    pack(panel, PATCH_COLUMNS, from, paired);
}

/* A triangle's shortcut counts single terms. */
static bool is_paired(const matrices *of) {
    return pairs_are_faster() && of->a.type == ZF_BF16 && of->b.type == ZF_BF16 &&
           of->shortcut != TRIANGULAR_A;
}

/* A word of a panel takes up to five cache lines, if its terms lie in two rows. */
static int64_t lines_a_round(const matrices *of) {
    return zf_divide_up(5 * WORDS_A_ROUND, zf_divide_up(of->m, PATCH_ROWS));
}

/* Adds the `depth` terms from `term`. */
static void add_block(const matrices *of, view sums, int64_t term, int64_t depth, float *scratch) {
    strip a = {of->a, of->a_is == AS_IS, of->m, of->k};
    strip b = {of->b, of->b_is == TRANSPOSED, of->n, of->k};
    bool paired = is_paired(of);
    sweep at = {.whole = of,
                .a = scratch + GEMM_FLOATS(0),
                .b = scratch,
                .paired = paired,
                .words = words_of(zf_min(depth, of->k - term), paired),
                .lines_a_round = lines_a_round(of),
                .sums = sums,
                .is_first = term == 0,
                .is_last = term + depth >= of->k};
    pack_a(at.a, strip_part(a, 0, of->m, term, depth), paired);
    if (of->m <= FEW_ROWS && of->shortcut == NO_TRIANGLE) {
        sweep_few_rows(&at, strip_part(b, 0, of->n, term, depth));
        return;
    }
    int64_t count = zf_divide_up(of->n, PATCH_COLUMNS);
    for (int64_t i = 0; i < count; i++, at.column += PATCH_COLUMNS) {
        strip panel = strip_part(b, at.column, PATCH_COLUMNS, term, depth);
        pack_b(at.b, panel, paired);
        at.columns = panel.lines;
        if (i + 1 < count)
            at.next_b =
                want_strip(strip_part(b, at.column + PATCH_COLUMNS, PATCH_COLUMNS, term, depth));
        else if (!at.is_last)
            at.next_b = want_strip(strip_part(b, 0, PATCH_COLUMNS, term + depth, depth));
        if (i == zf_max(count - LAST_PANELS, 0) && !at.is_last)
            at.next_a = want_strip(strip_part(a, 0, of->m, term + depth, depth));
        sweep_rows(&at);
    }
}

void ZF_SIMD(zf_cpu_multiply)(const matrices *of, float *scratch) {
    float *spare = scratch + GEMM_FLOATS(zf_round_up(of->m, LANES));
    int64_t terms = is_paired(of) ? 2 : 1; /* in a word */
    int64_t depth = part_size(of->k, zf_divide_up(of->k, terms * GEMM_DEPTH), terms * LINE_FLOATS);
    view sums = of->c.type == ZF_FP32 ? of->c : view_of(spare, ZF_FP32, of->n);
    for (int64_t term = 0; term < of->k; term += depth)
        add_block(of, sums, term, depth, scratch);
}

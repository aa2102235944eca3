/* A GEMM is cut into tiles of its result, each one task. Each tile packs its own operands, so
 * the fewer the better. */
#include "base/integers.h"
#include "device/cpu/kernels.h"
#include "device/cpu/serial_gemm.h"

enum {
    TALLEST_TILE = 512,
    WIDEST_TILE = 1536,
    ROW_COST = 2, /* of packing, over a column's: less of it is fetched ahead */
};
_Static_assert(GEMM_FLOATS(TALLEST_TILE) + TALLEST_TILE * WIDEST_TILE <= ZF_SCRATCH_FLOATS,
               "a tile's panels and sums fit in scratch");
_Static_assert(WIDEST_TILE % PATCH_COLUMNS == 0 && TALLEST_TILE % LANES == 0, "sides round up");

typedef struct {
    int64_t height, width, across, count;
} tiling;

static tiling cut(const zf_gemm_op *op, int64_t down, int64_t across) {
    tiling tiles = {part_size(op->m, down, LANES), part_size(op->n, across, PATCH_COLUMNS), 0, 0};
    tiles.across = zf_divide_up(op->n, tiles.width);
    tiles.count = tiles.across * zf_divide_up(op->m, tiles.height);
    return tiles;
}

/* The time until the last thread is done. Packing an element costs about as much as 8
 * multiply-adds. */
static int64_t cost(tiling tiles, int64_t threads) {
    return zf_divide_up(tiles.count, threads) *
           (tiles.height * tiles.width + 8 * (ROW_COST * tiles.height + tiles.width));
}

static tiling tile(const zf_gemm_op *op) {
    int64_t down = zf_divide_up(op->m, TALLEST_TILE), across = zf_divide_up(op->n, WIDEST_TILE);
    int64_t threads = op->threads;
    tiling best = cut(op, down, across);
    for (int64_t more = 0; more < threads; more++) {
        int64_t rounds = zf_divide_up((down + more) * across, threads);
        tiling next = cut(op, down + more, rounds * threads / (down + more));
        if (cost(next, threads) < cost(best, threads))
            best = next;
    }
    return best;
}

static void multiply_tile(const zf_gemm_op *op, tiling tiles, int64_t index, float *scratch) {
    int64_t row = index / tiles.across * tiles.height, column = index % tiles.across * tiles.width;
    view a = view_of(op->a, op->type, zf_a_stride(op));
    view b = view_of(op->b, op->type, zf_b_stride(op));
    matrices part = {
        .m = zf_min(tiles.height, op->m - row),
        .n = zf_min(tiles.width, op->n - column),
        .k = op->k,
        .a = op->transpose_a ? view_from(a, 0, row) : view_from(a, row, 0),
        .b = op->transpose_b ? view_from(b, column, 0) : view_from(b, 0, column),
        .c = view_from(view_of(op->c, op->c_type, zf_c_stride(op)), row, column),
        .a_is = op->transpose_a ? TRANSPOSED : AS_IS,
        .b_is = op->transpose_b ? TRANSPOSED : AS_IS,
        .scale = op->scale,
    };
    if (op->bias)
        part.bias = view_from(view_of(op->bias, op->type, 0), 0, column);
    if (op->addend)
        part.addend = view_from(view_of(op->addend, op->c_type, zf_c_stride(op)), row, column);
    ZF_SIMD(zf_cpu_multiply)(&part, scratch);
}

static void multiply_tiles(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    tiling tiles = tile(arguments);
    for (int64_t i = begin; i < end; i++)
        multiply_tile(arguments, tiles, i, scratch);
}

ZF_CPU_KERNEL(gemm) {
    return (zf_work){multiply_tiles, tile(op).count, 1};
}

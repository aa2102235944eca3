#include "model/reorder.h"

#include <string.h>

#include "base/integers.h"

enum { TILE = ZF_TRANSPOSE_TILE };

/* Rows a power of two apart share a cache set and evict each other. Going through a packed tile
 * touches each of them once. Inlined, so that every copy has a constant size. */
static inline __attribute__((always_inline)) void transpose_tile(char *to, int64_t to_stride,
                                                                 const char *from,
                                                                 int64_t from_stride, int64_t rows,
                                                                 int64_t columns, int64_t size) {
    char tile[TILE][TILE * sizeof(float)];
    for (int64_t r = 0; r < rows; r++)
        memcpy(tile[r], from + r * from_stride * size, (size_t)(columns * size));
    for (int64_t c = 0; c < columns; c++) {
#pragma GCC unroll 8
        for (int64_t r = 0; r < rows; r++)
            memcpy(to + (c * to_stride + r) * size, &tile[r][c * size], (size_t)size);
    }
}

void zf_transpose(void *to, int64_t to_stride, const void *from, int64_t from_stride, int64_t rows,
                  int64_t columns, zf_dtype type) {
    for (int64_t c = 0; c < columns; c += TILE)
        for (int64_t r = 0; r < rows; r += TILE) {
            char *target = zf_element(to, type, c * to_stride + r);
            const char *source = zf_element(from, type, r * from_stride + c);
            int64_t height = zf_min(TILE, rows - r), width = zf_min(TILE, columns - c);
            if (height < TILE || width < TILE)
                transpose_tile(target, to_stride, source, from_stride, height, width,
                               zf_dtype_bytes(type));
            else if (type == ZF_FP32)
                transpose_tile(target, to_stride, source, from_stride, TILE, TILE, 4);
            else
                transpose_tile(target, to_stride, source, from_stride, TILE, TILE, 2);
        }
}

int64_t zf_output_at(const zf_param *tensor, int64_t place) {
    int64_t parts = tensor->in_files.parts, run = tensor->in_files.run;
    if (parts == 0)
        return place;
    return place / run % parts * (tensor->length / parts) + place / run / parts * run + place % run;
}

/* Inlined, so that a run of one element, as in gpt-oss, is copied without a call. */
static inline __attribute__((always_inline)) void
copy_runs(char *to, const char *from, int64_t outer, int64_t inner, int64_t bytes) {
    for (int64_t i = 0; i < outer; i++)
        for (int64_t j = 0; j < inner; j++)
            memcpy(to + (j * outer + i) * bytes, from + (i * inner + j) * bytes, (size_t)bytes);
}

void zf_interleave(const zf_param *tensor, void *to, const void *from, zf_dtype type,
                   bool to_files) {
    int64_t parts = tensor->in_files.parts, bytes = tensor->in_files.run * zf_dtype_bytes(type);
    int64_t groups = tensor->length / (parts * tensor->in_files.run);
    int64_t outer = to_files ? parts : groups, inner = to_files ? groups : parts;
    if (bytes == 4)
        copy_runs(to, from, outer, inner, 4);
    else if (bytes == 2)
        copy_runs(to, from, outer, inner, 2);
    else
        copy_runs(to, from, outer, inner, bytes);
}

/* Between the order of a matrix's elements in files and zf's own, [columns][length]. */
#ifndef ZF_MODEL_REORDER_H
#define ZF_MODEL_REORDER_H

#include "graph/graph.h"

enum { ZF_TRANSPOSE_TILE = 32 }; /* rows and columns that are transposed at once */

/* to[c][r] = from[r][c]. A stride is the number of elements from one row to the next. */
void zf_transpose(void *to, int64_t to_stride, const void *from, int64_t from_stride, int64_t rows,
                  int64_t columns, zf_dtype type);

/* Applies the tensor's `in_files` to each of so many columns in place, or else undoes it. */
void zf_interleave(const zf_param *tensor, void *values, int64_t columns, zf_dtype type,
                   bool to_files);

#endif

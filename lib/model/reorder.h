/* Between the order of a matrix's elements in files and zf's own, [columns][length]. */
#ifndef ZF_MODEL_REORDER_H
#define ZF_MODEL_REORDER_H

#include "graph/graph.h"

enum { ZF_TRANSPOSE_TILE = 32 }; /* rows and columns that are transposed at once */

/* to[c][r] = from[r][c]. A stride is the number of elements from one row to the next. */
void zf_transpose(void *to, int64_t to_stride, const void *from, int64_t from_stride, int64_t rows,
                  int64_t columns, zf_dtype type);

/* Where zf holds the output that files have at `place`: see the tensor's `in_files`. */
int64_t zf_output_at(const zf_param *tensor, int64_t place);

/* Copies a column of an interleaved tensor into the order of files, or else into zf's. */
void zf_interleave(const zf_param *tensor, void *to, const void *from, zf_dtype type,
                   bool to_files);

#endif

/* RoPE's tables of cosines and sines, for a shape that zf can train. There is one for the layers
 * that slide, if their RoPE differs, and one more where queries are scaled by their positions. */
#ifndef ZF_MODEL_ROPE_TABLE_H
#define ZF_MODEL_ROPE_TABLE_H

#include "model/shape.h"

/* How many elements of a head are rotated, in the layers that slide or in the others. */
int64_t zf_rope_size(const zf_shape *shape, bool slides);

/* Writes half as many inverse frequencies, scaled and rounded as transformers does for a sequence
 * of `seq_len` tokens. */
void zf_rope_frequencies(const zf_shape *shape, bool slides, int64_t seq_len, float *frequencies);

/* The floats that all tables have for one position; 0 without RoPE. */
int64_t zf_rope_tables_width(const zf_shape *shape);

/* LongRoPE turns a short sequence otherwise than a long one. Where a job can have both, the tables
 * for short ones follow those for long ones. */
bool zf_has_short_rope(const zf_shape *shape, int64_t seq_len);

/* The row of position 0, for a sequence of `length` tokens. */
int64_t zf_first_rope_row(const zf_shape *shape, int64_t seq_len, int64_t length);

/* Writes seq_len times that width, laid out as zf_rotation says; and then the short ones'. */
void zf_rope_fill_tables(const zf_shape *shape, int64_t seq_len, float *tables);

/* How a layer's attention uses them. */
zf_rotation zf_rope_rotation(const zf_shape *shape, int64_t layer);

#endif

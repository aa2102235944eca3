/* Dropout, and its random numbers, for C and for a GPU's kernels.
 *
 * Whether an element is kept follows from a key, its record's number in the step, its token's
 * position and its own place in the row. So it is the same on any rank, in any micro-batch, and
 * again in backward. */
#ifndef ZF_GRAPH_DROPOUT_H
#define ZF_GRAPH_DROPOUT_H

#include <stdbool.h>

#include "base/dither.h"
#include "base/dtype.h"

/* out = scale x in / (1 - rate), or 0 with the chance `rate`; plus the addend. Without one, that is
 * also its backward. `out` may be either input. */
typedef struct {
    zf_dtype type;
    int64_t tokens, width;
    const void *in;
    void *out;
    const void *addend;                 /* or NULL */
    const int32_t *records, *positions; /* not read if the rate is 0 */
    uint64_t key;
    float rate, scale;
} zf_dropout_op;

ZF_HOST_DEVICE zf_dither zf_dropout_row(uint64_t key, int32_t record, int32_t position) {
    uint64_t bits = zf_draw(key, (uint64_t)record << 32 | (uint64_t)position);
    zf_dither row = {(uint32_t)bits, (uint32_t)(bits >> 32) | 1};
    return row;
}

/* The numbers for all the pairs of a query and a key, in one head of one record. A kernel may walk
 * along queries or along keys, and either costs it one addition a pair. */
ZF_HOST_DEVICE zf_dither zf_dropout_head(uint64_t key, int32_t record, int64_t head) {
    return zf_dropout_row(key, record, (int32_t)head);
}

/* Numbers repeat only in a record of more tokens than this, and then in pairs that lie as far
 * apart. */
enum { ZF_PAIRS_A_QUERY = 65537 };

ZF_HOST_DEVICE uint32_t zf_dropout_pair(zf_dither head, int64_t query, int64_t key) {
    return head.start + ((uint32_t)query * ZF_PAIRS_A_QUERY + (uint32_t)key) * head.stride;
}

ZF_HOST_DEVICE zf_dither zf_token_dropout(const zf_dropout_op *op, int64_t token) {
    return op->rate > 0 ? zf_dropout_row(op->key, op->records[token], op->positions[token])
                        : zf_dropout_row(0, 0, 0);
}

/* A row's numbers are evenly spaced, and this makes them independent. It works in place, on a
 * uint32_t or a vector of them. */
#define ZF_SCRAMBLE(bits)                                                                          \
    ((bits) = ((bits) ^ (bits) >> 16) * 0x85ebca6bU, (bits) = ((bits) ^ (bits) >> 13) * 0xc2b2ae35U)

/* An element is kept if its scrambled number is at least this. */
ZF_HOST_DEVICE uint32_t zf_dropout_threshold(float rate) {
    return (uint32_t)(rate * 4294967040.0F);
}

#endif

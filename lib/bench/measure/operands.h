/* Device memory full of random numbers, and the time that an operation takes on it. */
#ifndef ZF_BENCH_MEASURE_OPERANDS_H
#define ZF_BENCH_MEASURE_OPERANDS_H

#include "bench/measure/fixture.h"

/* One operation's operands. Once an allocation fails the rest are NULL, and zf_time_op fails. */
typedef struct {
    zf_buffers buffers;
    void *to_restore[2];
    int64_t restored_count;
    zf_dtype restored_type;
    void *staging; /* pinned */
} zf_operands;

/* For an output, or scratch. */
void *zf_operand_room(zf_operands *operands, zf_dtype type, int64_t count);

/* Normally distributed. A card works faster on zeros, and on other plain numbers. */
void *zf_operand_random(zf_operands *operands, zf_dtype type, int64_t count);

/* The same, for an input that the operation destroys, so that it is written again before each
 * launch. There may be two, of one type and count. */
void *zf_operand_used_up(zf_operands *operands, zf_dtype type, int64_t count);

/* Scattered over `least` to `limit` - 1, and all different until that range is used up. */
int32_t *zf_operand_indices_from(zf_operands *operands, int64_t count, int64_t least,
                                 int64_t limit);

static inline int32_t *zf_operand_indices(zf_operands *operands, int64_t count, int64_t limit) {
    return zf_operand_indices_from(operands, count, 0, limit);
}

/* The positions in records of these lengths, which have so many `tokens` together. */
int32_t *zf_operand_positions(zf_operands *operands, const int32_t *lengths, int64_t records,
                              int64_t *tokens);

/* Times the operation for about so long, and frees its operands so that the next can be made. */
bool zf_time_op(zf_operands *operands, const zf_op *op, double seconds, double *seconds_each,
                zf_error *error);

#endif

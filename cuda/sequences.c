#include "sequences.h"

#include "base/integers.h"

/* The scores that a card goes through in the time of a batch's launches. It is an estimate, from 38
 * bytes a score at 2 TB/s, and 8 microseconds a launch. */
enum { MOST_WASTED_SCORES = 8 << 20 };

_Static_assert(ZF_MOST_SEQUENCES <= 64, "a sequence has a bit");

/* Regrouping a token's head costs about as much as a score for each of its elements. */
static int64_t cost_in_scores(const zf_attention_op *op, int64_t length) {
    return op->heads * length * (zf_min(length, op->window) + op->head_size);
}

typedef struct {
    int64_t index, start, length;
} sequence;

/* Of length 0 if all are taken. */
static sequence longest_left(const zf_attention_op *op, uint64_t taken) {
    sequence longest = {0};
    for (int64_t i = 0, start = 0; i < op->sequences; start += op->lengths[i++])
        if (!(taken >> i & 1) && op->lengths[i] > longest.length)
            longest = (sequence){i, start, op->lengths[i]};
    return longest;
}

bool zf_next_sequences(const zf_attention_op *op, uint64_t *taken, zf_sequences *batch) {
    *batch = (zf_sequences){.padded_length = longest_left(op, *taken).length};
    for (int64_t wasted = 0; batch->count < ZF_BATCH_SEQUENCES; batch->count++) {
        sequence next = longest_left(op, *taken);
        wasted += cost_in_scores(op, batch->padded_length) - cost_in_scores(op, next.length);
        if (next.length == 0 || wasted > MOST_WASTED_SCORES)
            break;
        batch->starts[batch->count] = next.start;
        batch->lengths[batch->count] = (int32_t)next.length;
        *taken |= UINT64_C(1) << next.index;
    }
    return batch->count > 0;
}

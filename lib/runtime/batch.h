/* A rank's records of one step, packed token after token with no padding, and divided into
 * micro-batches and passes by their real lengths.
 *
 * A micro-batch is what one operation takes: as many records as fit in `micro_batch` x `seq_len`
 * tokens. A pass is as many micro-batches as the device has room to keep activations for. It goes
 * layer by layer over all of them, so each unit's gradient is finished once a pass, and the device
 * never holds more than a few units' gradients.
 *
 * Full-length records give exactly the strategy's `grad_accum` and `passes`, and no batch more. */
#ifndef ZF_RUNTIME_BATCH_H
#define ZF_RUNTIME_BATCH_H

#include "layout/layout.h"
#include "model/objective.h"

/* What a micro-batch or a pass has of the batch. A target is a token that has a label. */
typedef struct {
    zf_range records, tokens, targets, micro_batches;
} zf_batch_part;

typedef struct {
    zf_record *records;   /* in the order in which they are packed */
    int32_t *lengths;     /* theirs */
    int64_t *places;      /* and where each was among the rank's records of the step */
    int64_t first_record; /* where those begin in the step */
    zf_batch_part whole, *micro_batches, *passes;

    /* The most that any rank has. All run that many passes, so this one's last may be empty. */
    int64_t micro_batch_count, pass_count;
    int64_t all_tokens, all_targets; /* of all ranks together */
} zf_batch;

/* Takes `rank`'s part of a step's `records`, and writes `fields`, which is ZF_HOST_TOKENS. */
zf_batch zf_batch_pack(const zf_job *job, const zf_layout *layout, const zf_record *records,
                       int64_t count, int rank, int32_t *fields);
void zf_batch_free(zf_batch *batch);

#endif

/* A rank's records of one step, packed token after token with no padding, and divided into
 * micro-batches and passes.
 *
 * A micro-batch is what one operation takes. A pass is the micro-batches whose activations are on
 * the device together: it goes layer by layer over all of them, so each unit's gradient is finished
 * once a pass, and the device never holds more than a few units' gradients. */
#ifndef ZF_RUNTIME_BATCH_H
#define ZF_RUNTIME_BATCH_H

#include "layout/layout.h"
#include "model/objective.h"

/* What a micro-batch or a pass has of the batch's records and tokens. */
typedef struct {
    zf_range records, tokens;
    zf_range micro_batches; /* of a pass */
} zf_batch_part;

typedef struct {
    const zf_record *records;
    int32_t *lengths; /* [records] */
    zf_batch_part whole, *micro_batches, *passes;

    /* Every rank runs as many passes as the busiest needs, so this one's last may be empty. */
    int64_t pass_count;
    int64_t all_tokens, all_targets; /* of all ranks */
} zf_batch;

/* Takes `rank`'s part of a step's `records`, and writes `fields`: [fields][layout->step_tokens]. */
zf_batch zf_batch_pack(const zf_job *job, const zf_layout *layout, const zf_record *records,
                       int64_t count, int rank, int32_t *fields);
void zf_batch_free(zf_batch *batch);

#endif

/* A step's records, packed token after token with no padding, and cut into passes and
 * micro-batches. */
#ifndef ZF_TRAIN_BATCH_H
#define ZF_TRAIN_BATCH_H

#include "data/dataset.h"
#include "train/engine.h"

/* Consecutive records: a step, a pass of it, or a micro-batch of that. */
typedef struct {
    const zf_record *records;
    int64_t record_count;
    int64_t first_token; /* a pass's place in its step; a micro-batch's row in its pass */
    int64_t tokens;
} zf_batch;

/* Moves `part`, which starts as {0}, to the next `most` records of `whole`. False after the last.
 */
bool zf_batch_next(const zf_batch *whole, int64_t most, zf_batch *part);

/* The token that a classifier reads. As in transformers, it is the last that is not padding. */
int64_t zf_pooled_token(const zf_engine *engine, const zf_record *record);

typedef struct {
    zf_batch own;            /* this rank's records, which may be none */
    int64_t passes;          /* that the busiest rank needs */
    int64_t tokens, targets; /* of all ranks */
} zf_step;

int64_t zf_records_per_pass(const zf_engine *engine);

/* Shares the records out, and packs this rank's into the host's buffer. */
zf_step zf_step_pack(zf_engine *engine, const zf_record *records, int64_t count);

void zf_batch_upload(zf_engine *engine, const zf_batch *pass);

typedef enum { ZF_IDS, ZF_TARGETS, ZF_POSITIONS, ZF_TOKEN_FIELDS } zf_token_field;

/* The device's copy of a field, from a row of the pass on. */
int32_t *zf_tokens_at(const zf_engine *engine, zf_token_field field, int64_t row);

#endif

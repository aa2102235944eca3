/* An untied embedding's gradient is zero but for the columns of the step's tokens. With compact
 * state only those cross the link. They arrive packed at the start of the staging buffer, and the
 * host spreads them out to their places. The others get a scale of 0, which stands for zeros. So
 * the results are those of sending all. */
#ifndef ZF_OPTIM_SPARSE_GRADIENT_H
#define ZF_OPTIM_SPARSE_GRADIENT_H

#include "model/objective.h"
#include "optim/gradients.h"
#include "optim/state_store.h"

typedef struct zf_sparse_gradient zf_sparse_gradient;

zf_sparse_gradient *zf_sparse_gradient_new(const zf_sharding *sharding, zf_state_store *store);
void zf_sparse_gradient_free(zf_sparse_gradient *self);

/* Takes a step's records, of all ranks. */
void zf_note_tokens(zf_sparse_gradient *self, const zf_record *records, int64_t count);

/* Lists on the device the columns that the unit's split is to take. For any other unit than such an
 * embedding's, that is {0}. */
zf_split_list zf_list_touched(zf_sparse_gradient *self, const zf_unit_shard *unit);

/* Once they and their scales have arrived, gives the host lane the spreading, unless there is none
 * to do. The selection must not have changed since they were listed. */
void zf_spread_touched(zf_sparse_gradient *self, const zf_unit_shard *unit);

#endif

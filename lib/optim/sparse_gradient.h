/* A gradient is zero for an expert that got no token, and for a token's column of an untied
 * embedding if the step lacks that token. Only the other, touched, columns cross the link; for an
 * embedding, only with compact state. A piece's arrive packed at the start of its place in the
 * staging buffer, the last of them filling the gaps, and the host moves those back. So the results
 * are those of sending all. */
#ifndef ZF_OPTIM_SPARSE_GRADIENT_H
#define ZF_OPTIM_SPARSE_GRADIENT_H

#include "model/objective.h"
#include "optim/gradients.h"
#include "optim/state_store.h"
#include "runtime/routing.h"

typedef struct zf_sparse_gradient zf_sparse_gradient;

zf_sparse_gradient *zf_sparse_gradient_new(const zf_sharding *sharding, zf_state_store *store,
                                           const zf_router *router);
void zf_sparse_gradient_free(zf_sparse_gradient *self);

/* Takes a step's records, of all ranks. */
void zf_note_tokens(zf_sparse_gradient *self, const zf_record *records, int64_t count);

/* Lists on the device the columns that the unit's split is to take. If that is all, or is not
 * known, it gives {0}. */
zf_split_list zf_list_touched(zf_sparse_gradient *self, const zf_unit_shard *unit);

/* Once they and their scales have arrived, gives the host lane the spreading, unless there is none
 * to do. The selection must not have changed since they were listed. */
void zf_spread_touched(zf_sparse_gradient *self, const zf_unit_shard *unit);

#endif

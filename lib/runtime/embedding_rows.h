/* An untied embedding that is not on the device: see `looks_up_rows` in layout/layout.h.
 *
 * The host keeps its 16-bit weights anyway, and a pass reads only the rows of its own tokens. So
 * those are copied out and uploaded as a small table, to ZF_RESIDUAL_GRADIENT, which is idle until
 * backward. The rows that are hot are rounded from their slots, and follow the others. */
#ifndef ZF_RUNTIME_EMBEDDING_ROWS_H
#define ZF_RUNTIME_EMBEDDING_ROWS_H

#include "runtime/batch.h"
#include "runtime/host_weights.h"

typedef struct zf_embedding_rows zf_embedding_rows;

zf_embedding_rows *zf_embedding_rows_new(const zf_sharding *sharding, const zf_host_weights *host);
void zf_embedding_rows_free(zf_embedding_rows *self);

/* Copies out the rows of all the batch's passes, so that the host may then update the table. No
 * update may be under way, and the last batch's uploads must be done. */
void zf_look_up_rows(zf_embedding_rows *self, const zf_batch *batch);

/* Gives the compute stream one pass's table. ZF_ROW_NUMBERS then has each token's row in it. */
void zf_upload_rows(const zf_embedding_rows *self, int64_t pass);

#endif

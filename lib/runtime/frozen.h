/* The frozen store: it keeps the weights that are not trained, and has each layer's on the device
 * when they are needed. They are resident, sharded or streamed, as the trained ones are.
 *
 * Every rank makes the same calls. Only load and save wait for the device. */
#ifndef ZF_RUNTIME_FROZEN_H
#define ZF_RUNTIME_FROZEN_H

#include "dist/sharding.h"

typedef struct zf_frozen_store zf_frozen_store;

zf_frozen_store *zf_frozen_store_new(const zf_sharding *sharding, zf_pool *pool);
void zf_frozen_store_free(zf_frozen_store *store);

/* Where a frozen parameter is on the device while its layer is acquired, in the training precision.
 * This never changes. */
void *zf_frozen_locate(const zf_frozen_store *store, const zf_param *param);

/* Gives the compute stream a layer's weights, and starts to fetch those of `next`: a neighbour, or
 * the same layer for none. That releases the layers which were in their places. NF4 matrices are
 * expanded now, once for all of the layer's GEMMs. */
void zf_frozen_acquire(zf_frozen_store *store, int64_t layer, int64_t next);

/* Experts in NF4 are left to this, which expands some columns of one in the acquired layer. */
void zf_frozen_expand(const zf_frozen_store *store, const zf_param *param, zf_range columns);

/* Both take every frozen parameter in order, in runs of up to zf_frozen_slice columns, through
 * ZF_FROZEN_STAGING. The first finds fp32 [columns][length] there, and the second leaves that in
 * the training precision. */
void zf_frozen_load(zf_frozen_store *store, const zf_param *param, zf_range columns);
void zf_frozen_save(zf_frozen_store *store, const zf_param *param, zf_range columns);

#endif

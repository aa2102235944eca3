/* With compact state, the pinned memory from which cold weights are uploaded.
 *
 * A compact master weight is the 16-bit weight and a remainder, so the host needs no second copy:
 * it `keeps_weights`, [this rank's columns][length] for each piece, and updates them where they
 * are. Two cases need more room, for the units whose windows have just ended:
 *
 *     streamed weights    The step that runs beside the update still reads the old ones. The new
 *                         ones go to a spare buffer, and at the commit the two change places.
 *     state on a drive    The host keeps no weights. New ones wait in a spare buffer until they
 *                         are uploaded, [cold][length] for each piece.
 *
 * Neighbours share a spare buffer, since they never end their windows in one step (see
 * zf_cohort_of). Where all units are updated at once, each must be committed before the next is
 * renewed. */
#ifndef ZF_RUNTIME_HOST_WEIGHTS_H
#define ZF_RUNTIME_HOST_WEIGHTS_H

#include "dist/sharding.h"

typedef struct zf_host_weights zf_host_weights;

zf_host_weights *zf_host_weights_new(const zf_sharding *sharding);
void zf_host_weights_free(zf_host_weights *self);

/* A unit's weights as they were last committed, which is NULL unless the host keeps them; and as
 * the last update wrote them. */
void *zf_committed_weights(const zf_host_weights *self, const zf_unit_shard *unit);
void *zf_latest_weights(const zf_host_weights *self, const zf_unit_shard *unit);

/* Makes room for an update to write the latest weights. It waits for the last upload from there,
 * unless the first says that it need not. */
bool zf_can_renew_weights(const zf_host_weights *self, const zf_unit_shard *unit);
void zf_renew_weights(zf_host_weights *self, const zf_unit_shard *unit);

/* Call it once the upload stream has been given all that reads the buffer which is now given up. */
void zf_commit_host_weights(zf_host_weights *self, const zf_unit_shard *unit);

#endif

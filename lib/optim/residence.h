/* Where the weights live, in the training precision: see zf_weight_placement. Unless they are
 * whole, a unit is put together in ZF_WEIGHTS for each use, and all ranks make the same calls. */
#ifndef ZF_OPTIM_RESIDENCE_H
#define ZF_OPTIM_RESIDENCE_H

#include "optim/offload.h"

/* Where the passes read a piece's weights on the device, by column. */
void *zf_device_weights(const zf_offload *offload, const zf_piece *piece);

/* Both copy a whole piece from or to pinned memory, which may be the landing buffer, and are done
 * when they return. Every piece has its turn, in order. Weights are put along with their master
 * weights, and got once the windows are closed. */
void zf_put_weights(zf_offload *offload, const zf_piece *piece, const void *values);
void zf_get_weights(zf_offload *offload, const zf_piece *piece, void *values);

/* Starts on a `route` of unit indices, which must last until zf_fetch_next has been called for
 * each. A unit is not to be on what is left of a route when its gradient is finished. */
void zf_fetch_along(zf_offload *offload, const int64_t *route, int64_t length);

/* Gives the compute stream the route's next unit, and starts on those after it. */
void zf_fetch_next(zf_offload *offload);

#endif

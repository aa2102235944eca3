/* Where the weights live, in the training precision. Nothing else touches ZF_WEIGHTS. */
#ifndef ZF_OFFLOAD_RESIDENCE_H
#define ZF_OFFLOAD_RESIDENCE_H

#include "offload/offload.h"

/* A piece's weights on the device, by column. */
void *zf_device_weights(const zf_offload *offload, const zf_piece *piece);

/* Of those, this rank's own columns. */
void *zf_own_weights(const zf_offload *offload, const zf_piece *piece);

/* Both copy a whole piece from or to pinned memory, and are done when they return. */
void zf_put_weights(zf_offload *offload, const zf_piece *piece, const void *values);
void zf_get_weights(zf_offload *offload, const zf_piece *piece, void *values);

#endif

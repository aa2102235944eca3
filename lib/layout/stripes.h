/* How master weights and moments lie in a file. A rank has a row for each column of its shard.
 * A piece's rows are cut into stripes. A stripe holds its planes one after another, each padded to
 * whole blocks: so an update reads and writes a stripe in one call each, and no two stripes have a
 * block in common. Weights that the host keeps are left out. */
#ifndef ZF_LAYOUT_STRIPES_H
#define ZF_LAYOUT_STRIPES_H

#include "layout/layout.h"

enum {
    ZF_BLOCK_BYTES = 4096, /* direct I/O moves only whole blocks */
    ZF_STRIPE_BUFFERS = 4, /* one filling, one in use, one draining, and one to even out delays */
};

typedef struct {
    zf_range rows;
    int64_t offset;                       /* in bytes, from the piece's first stripe */
    int64_t starts[ZF_STORED_PLANES + 1]; /* of its planes, from there; the last is its size */
} zf_stripe;

/* The stripe that holds a row. */
zf_stripe zf_stripe_at(const zf_layout *layout, const zf_piece *piece, int64_t row);

/* What all of a piece's stripes take. */
int64_t zf_striped_bytes(const zf_layout *layout, const zf_piece *piece);

#endif

/* Where the frozen weights lie. They have buffers of their own, which are addressed in bytes.
 *
 * A layer's frozen parameters form its image, which moves as a whole. Resident images follow each
 * other in ZF_FROZEN_WEIGHTS. Otherwise that buffer has two places, which even and odd layers take
 * in turn, and each rank keeps an equal run of every image's bytes in ZF_FROZEN_SHARD. A tied
 * embedding is always resident, since the first layer and the last both read it.
 *
 * An image holds its NF4 matrices packed. They are expanded, a layer's at a time, at the buffer's
 * end; its experts a group at a time, and only those that have tokens. */
#ifndef ZF_LAYOUT_FROZEN_H
#define ZF_LAYOUT_FROZEN_H

#include "layout/layout.h"

/* Every array is aligned alike, so that no sum's order depends on where it lies. */
enum { ZF_FROZEN_ALIGNMENT_BYTES = 256 };

typedef struct {
    int64_t offset_bytes;                    /* in ZF_FROZEN_WEIGHTS */
    int64_t shard_offset_bytes, shard_bytes; /* in ZF_FROZEN_SHARD; no bytes if it never moves */
} zf_frozen_image;

typedef struct {
    zf_frozen_image *images;    /* [layer + 1] */
    int64_t *offsets_bytes;     /* [the graph's parameters]: a frozen one's in ZF_FROZEN_WEIGHTS */
    int64_t *nf4_offsets_bytes; /* likewise, of the packed form, where it has one */
    int64_t weights_bytes, shard_bytes; /* of those two buffers */
} zf_frozen_map;

/* The layout must have been sized. */
zf_frozen_map zf_map_frozen(const zf_layout *layout);
void zf_frozen_map_free(zf_frozen_map *map);

/* How many of a frozen parameter's columns are loaded or saved at a time, in ZF_FROZEN_STAGING. */
int64_t zf_frozen_slice(const zf_param *param);

#endif

/* Rotary position embeddings as config.json describes them. */
#ifndef ZF_MODEL_ROPE_H
#define ZF_MODEL_ROPE_H

#include <jansson.h>

#include "model/shape.h"

/* Reads `shape->rope` over its defaults, in the spelling of transformers 4 or 5. The shape's sizes
 * are already read. */
bool zf_rope_read(const json_t *config, zf_shape *shape, zf_error *error);

/* Sets rope_theta and rope_scaling, which every reader knows, in place of rope_parameters, which
 * transformers 4 passes over. */
void zf_rope_write(json_t *config, const zf_shape *shape);

/* Writes RoPE's head_size / 2 inverse frequencies, scaled, and rounded as transformers does. */
void zf_shape_rope_frequencies(const zf_shape *shape, float *frequencies);

/* How a layer's attention uses the tables. */
zf_rotation zf_rope_rotation(const zf_shape *shape, int64_t layer);

#endif

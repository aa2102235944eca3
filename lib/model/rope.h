/* Rotary position embeddings as config.json describes them. */
#ifndef ZF_MODEL_ROPE_H
#define ZF_MODEL_ROPE_H

#include <jansson.h>

#include "model/shape.h"

/* Reads the shape's `rope`, `sliding_rope` and `lacks_rope`, in the spelling of transformers 4
 * or 5. The shape's sizes are already read. */
bool zf_rope_read(const json_t *config, zf_shape *shape, zf_error *error);

/* Spells out the RoPE of the config that `shape` was read from, under the keys that every reader of
 * the family knows. transformers 4 passes over rope_parameters. */
void zf_rope_write(json_t *config, const zf_shape *shape);

#endif

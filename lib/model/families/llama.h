/* What the families that follow Llama's pattern take from it. */
#ifndef ZF_MODEL_FAMILIES_LLAMA_H
#define ZF_MODEL_FAMILIES_LLAMA_H

#include "model/family.h"

/* It follows the shape's biases, windows, fused matrices, `qk_norm`, `scales` and dropout. */
void zf_llama_build(zf_builder *builder, const zf_shape *shape);

/* Its parts. The first is the embedding's layer, and returns the table. The others add their result
 * to `stream`, unless that is {0}. */
int64_t zf_llama_embed(zf_builder *builder, const zf_shape *shape);
zf_value zf_llama_attention(zf_builder *builder, const zf_shape *shape, int64_t layer, zf_value in,
                            zf_value stream);
zf_value zf_llama_mlp(zf_builder *builder, const zf_shape *shape, zf_value in, zf_value stream);

extern const zf_field zf_llama_fields[];

#define ZF_LLAMA_FIELDS zf_usual_fields, zf_llama_fields

#define ZF_LLAMA_LIKE                                                                              \
    .norm = ZF_RMS_NORM, .gated_mlp = true, .positions = ZF_ROTARY_POSITIONS, .activation = ZF_SILU
#define ZF_LLAMA_DEFAULTS ZF_LLAMA_LIKE, .norm_epsilon = 1e-6

#endif

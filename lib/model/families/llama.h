/* What the families that follow Llama's pattern take from it. */
#ifndef ZF_MODEL_FAMILIES_LLAMA_H
#define ZF_MODEL_FAMILIES_LLAMA_H

#include "model/family.h"

/* It follows the shape's biases, windows, `qk_norm` and `scales`. */
void zf_llama_build(zf_builder *builder, const zf_shape *shape);

extern const zf_field zf_llama_fields[];

#define ZF_LLAMA_FIELDS zf_usual_fields, zf_llama_fields

#define ZF_LLAMA_DEFAULTS                                                                          \
    .norm = ZF_RMS_NORM, .norm_epsilon = 1e-6, .activation = ZF_SILU, .gated_mlp = true,           \
    .positions = ZF_ROTARY_POSITIONS

#endif

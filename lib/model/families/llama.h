/* What the families that follow Llama's pattern take from it. */
#ifndef ZF_MODEL_FAMILIES_LLAMA_H
#define ZF_MODEL_FAMILIES_LLAMA_H

#include "model/family.h"

extern const zf_tensor_names zf_llama_names;
extern const zf_field zf_llama_fields[];

#define ZF_LLAMA_FIELDS zf_usual_fields, zf_llama_fields

#define ZF_LLAMA_DEFAULTS                                                                          \
    .norm = ZF_RMS_NORM, .norm_epsilon = 1e-6, .activation = ZF_SILU, .gated_mlp = true,           \
    .positions = ZF_ROTARY_POSITIONS

#endif

/* What Gemma 4 takes from the earlier ones. */
#ifndef ZF_MODEL_FAMILIES_GEMMA_H
#define ZF_MODEL_FAMILIES_GEMMA_H

#include "model/families/llama.h"

void zf_gemma_build(zf_builder *builder, const zf_shape *shape);
bool zf_gemma_check_causal(const json_t *config, const zf_shape *shape, zf_error *error);

extern const zf_field zf_gemma_fields[];

#define ZF_GEMMA_FIELDS zf_usual_fields, zf_gemma_fields, zf_attention_bias_fields

#define ZF_GEMMA_DEFAULTS                                                                          \
    .norm = ZF_RMS_NORM, .norm_epsilon = 1e-6, .activation = ZF_GELU_TANH, .gated_mlp = true,      \
    .positions = ZF_ROTARY_POSITIONS, .hidden = 2304, .heads = 8, .kv_heads = 4, .head_size = 256, \
    .ffn = 9216, .tied = true, .block_norms = 4, .rounds_embedding_scale = true

#endif

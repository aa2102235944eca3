/* Falcon: attention and the MLP side by side, after one norm or two. */
#include "model/family.h"

static const zf_field falcon_fields[] = {
    ZF_FIELD("n_embed", SIZE, hidden),
    ZF_FIELD("num_kv_heads", SIZE_OR_NULL, kv_heads),
    ZF_FIELD("ffn_hidden_size", SIZE, ffn),
    ZF_FIELD("parallel_attn", FLAG, parallel_block),
    ZF_FIELD("bias", FLAG, qkv_bias),
    ZF_FIELD("bias", FLAG, output_bias),
    ZF_FIELD("bias", FLAG, mlp_bias),
    ZF_FIELD("activation", ACTIVATION, activation_form),
    ZF_FIELD("hidden_dropout", RATE, hidden_dropout),
    {0},
};

static bool finish_falcon(const json_t *config, zf_shape *shape, zf_error *error) {
    bool new_decoder = false, alibi = false, multi_query = true;
    if (!zf_field_flag(config, "new_decoder_architecture", &new_decoder, error) ||
        !zf_field_flag(config, "alibi", &alibi, error))
        return false;
    int64_t parallel_norms = new_decoder ? 2 : 1;
    if (!zf_field_count(config, "num_ln_in_parallel_attn", 1, &parallel_norms, error))
        return false;
    shape->block_norms = !shape->parallel_block || parallel_norms == 2 ? 2 : 1;
    if (alibi)
        shape->positions = ZF_FIXED_POSITIONS;
    if (new_decoder)
        return true;
    if (!zf_field_flag(config, "multi_query", &multi_query, error))
        return false;
    shape->kv_heads = multi_query ? 1 : shape->heads;
    return true;
}

const zf_family zf_falcon_families[] = {
    {
        .model_type = "falcon",
        .fields = {zf_usual_fields, falcon_fields},
        .defaults = {.norm = ZF_LAYER_NORM,
                     .layers = 32,
                     .hidden = 4544,
                     .heads = 71,
                     .vocab = 65024,
                     .max_positions = 2048,
                     .positions = ZF_ROTARY_POSITIONS,
                     .tied = true,
                     .fused_qkv = true,
                     .parallel_block = true,
                     .block_norms = 1},
        .finish = finish_falcon,
    },
    {0},
};

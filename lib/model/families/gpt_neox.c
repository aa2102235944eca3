/* GPT-NeoX and Pythia: attention and the MLP run side by side. */
#include "model/family.h"

static const zf_field neox_fields[] = {
    ZF_FIELD("intermediate_size", SIZE, ffn),
    ZF_FIELD("use_parallel_residual", FLAG, parallel_block),
    ZF_FIELD("hidden_act", ACTIVATION, activation_form),
    ZF_FIELD("hidden_dropout", RATE, hidden_dropout),
    {0},
};

const zf_family zf_gpt_neox_families[] = {
    {
        .model_type = "gpt_neox",
        .rope = {.fraction = 0.25, .theta_key = "rotary_emb_base", .fraction_key = "rotary_pct"},
        .fields = {zf_usual_fields, zf_attention_bias_fields, neox_fields},
        .defaults = {ZF_BIASED, .layers = 44, .hidden = 6144, .heads = 64, .ffn = 24576,
                     .vocab = 50432, .max_positions = 2048, .positions = ZF_ROTARY_POSITIONS,
                     .fused_qkv = true, .parallel_block = true},
    },
    {0},
};

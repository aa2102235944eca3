/* Mixtral and gpt-oss, which name their experts alike and have them in every layer. */
#include "model/families/llama.h"

static const zf_field mixtral_fields[] = {
    ZF_ALIASED("num_local_experts", "num_experts", SIZE, experts.count),
    ZF_FIELD("num_experts_per_tok", SIZE, experts.top_k),
    {0},
};

const zf_family zf_mixtral_families[] = {
    {
        .model_type = "mixtral",
        .rope = {.theta = 1e6},
        .fields = {ZF_LLAMA_FIELDS, mixtral_fields},
        .defaults = {ZF_LLAMA_DEFAULTS, .layers = 32, .hidden = 4096, .heads = 32, .kv_heads = 8,
                     .ffn = 14336, .vocab = 32000, .max_positions = 131072,
                     .experts = {.count = 8, .top_k = 2}},
        .windows = {ZF_WINDOW_IN_ALL_LAYERS},
        .expert_names = {"block_sparse_moe", "w1", "w3", "w2"},
    },
    {
        .model_type = "gpt_oss",
        .rope = {.theta = 150000,
                 .parameters = "{rope_type: yarn, factor: 32.0, truncate: false, "
                               "original_max_position_embeddings: 4096}"},
        .fields = {ZF_LLAMA_FIELDS, zf_attention_bias_fields, mixtral_fields},
        .defaults = {ZF_LLAMA_DEFAULTS, .layers = 36, .hidden = 2880, .heads = 64, .kv_heads = 8,
                     .head_size = 64, .ffn = 2880, .vocab = 201088, .max_positions = 131072,
                     .window = 128, .qkv_bias = true, .output_bias = true,
                     .experts = {.count = 128, .top_k = 4, .bias = true, .router_bias = true},
                     .quirks = {.attention_sinks = true, .norm_form = ZF_NORM_SCALES_FIRST}},
        .windows = {ZF_WINDOW_IN_ALL_LAYERS, .full_period = 2},
    },
    {0},
};

/* Mistral: Llama with a sliding window. Ministral 3 also scales its queries at late positions. */
#include "model/families/llama.h"

const zf_family zf_mistral_families[] = {
    {
        .model_type = "mistral",
        .architectures = {"MistralForCausalLM", "MistralForSequenceClassification"},
        .build = zf_llama_build,
        .fields = {ZF_LLAMA_FIELDS},
        .defaults = {ZF_LLAMA_DEFAULTS, .layers = 32, .hidden = 4096, .heads = 32, .kv_heads = 8,
                     .ffn = 14336, .vocab = 32000, .max_positions = 131072, .window = 4096},
        .windows = {ZF_WINDOW_IN_ALL_LAYERS},
    },
    {
        .model_type = "ministral3",
        .architectures = {"Ministral3ForCausalLM", "Ministral3ForSequenceClassification"},
        .build = zf_llama_build,
        .fields = {ZF_LLAMA_FIELDS},
        .defaults = {ZF_LLAMA_LIKE, .norm_epsilon = 1e-5, .layers = 34, .hidden = 4096, .heads = 32,
                     .kv_heads = 8, .head_size = 128, .ffn = 14336, .vocab = 131072,
                     .max_positions = 262144, .padding_token = 11},
        .pads = true,
        .rope = {.theta = 1e6,
                 .scales_queries = true,
                 .parameters =
                     "{rope_type: yarn, factor: 16.0, mscale: 1.0, mscale_all_dim: 1.0, "
                     "original_max_position_embeddings: 16384, llama_4_scaling_beta: 0.1}"},
        .windows = {ZF_WINDOW_IN_ALL_LAYERS},
    },
    {0},
};

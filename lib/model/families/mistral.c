/* Mistral: Llama with a sliding window. */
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
    {0},
};

/* Qwen2 and Qwen2.5: Llama with biases on q, k and v. */
#include "model/families/llama.h"

const zf_family zf_qwen2_families[] = {
    {
        .model_type = "qwen2",
        .architectures = {"Qwen2ForCausalLM", "Qwen2ForSequenceClassification"},
        .build = zf_llama_build,
        .fields = {ZF_LLAMA_FIELDS},
        .defaults = {ZF_LLAMA_DEFAULTS, .layers = 32, .hidden = 4096, .heads = 32, .kv_heads = 32,
                     .ffn = 22016, .vocab = 151936, .max_positions = 32768, .qkv_bias = true,
                     .window = 4096},
        .windows = {ZF_WINDOW_IN_LATE_LAYERS, .switched = true},
    },
    {0},
};

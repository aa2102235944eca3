/* Qwen3: Llama with a norm on each head of q and of k. */
#include "model/families/llama.h"

const zf_family zf_qwen3_families[] = {
    {
        .model_type = "qwen3",
        .architectures = {"Qwen3ForCausalLM", "Qwen3ForSequenceClassification"},
        .build = zf_llama_build,
        .fields = {ZF_LLAMA_FIELDS, zf_attention_bias_fields},
        .defaults = {ZF_LLAMA_DEFAULTS, .layers = 32, .hidden = 4096, .heads = 32, .kv_heads = 32,
                     .head_size = 128, .ffn = 22016, .vocab = 151936, .max_positions = 32768,
                     .qk_norm = true, .window = 4096},
        .windows = {ZF_WINDOW_IN_LATE_LAYERS, .switched = true},
    },
    {0},
};

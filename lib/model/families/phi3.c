/* Phi-3 and Phi-4: Llama with q, k and v in one matrix, and gate and up in another. */
#include "model/families/llama.h"

static const zf_field phi3_fields[] = {ZF_FIELD("resid_pdrop", RATE, hidden_dropout), {0}};

const zf_family zf_phi3_families[] = {
    {
        .model_type = "phi3",
        .rope = {.fraction = 1, .original_positions = 4096},
        .architectures = {"Phi3ForCausalLM", "Phi3ForSequenceClassification"},
        .build = zf_llama_build,
        .pads = true,
        .fields = {ZF_LLAMA_FIELDS, phi3_fields},
        .defaults = {ZF_LLAMA_LIKE, .norm_epsilon = 1e-5, .layers = 32, .hidden = 3072, .heads = 32,
                     .ffn = 8192, .vocab = 32064, .max_positions = 4096, .fused_qkv = true,
                     .padding_token = 32000, .quirks = {.fused_gate_up = true}},
        .windows = {ZF_WINDOW_IN_ALL_LAYERS},
    },
    {0},
};

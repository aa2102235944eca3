/* SmolLM3: Llama with no RoPE in every fourth layer. */
#include "model/families/llama.h"

/* Which layers would slide then follows from no_rope_layers. No published model has that. */
static bool check_windows(const json_t *config, const zf_shape *shape, zf_error *error) {
    return shape->window == 0 || zf_field_value(config, "layer_types") ||
           zf_field_refuse(config, "layer_types", "use_sliding_window needs a list", error);
}

const zf_family zf_smollm3_families[] = {
    {
        .model_type = "smollm3",
        .architectures = {"SmolLM3ForCausalLM", "SmolLM3ForSequenceClassification"},
        .build = zf_llama_build,
        .check_trainable = check_windows,
        .fields = {ZF_LLAMA_FIELDS, zf_attention_bias_fields, zf_mlp_bias_fields},
        .defaults = {ZF_LLAMA_DEFAULTS, .layers = 36, .hidden = 2048, .heads = 16, .kv_heads = 4,
                     .ffn = 11008, .vocab = 128256, .max_positions = 32768, .tied = true,
                     .padding_token = 128004},
        .pads = true,
        .rope = {.theta = 2e6, .no_rope_period = 4},
        .windows = {ZF_WINDOW_IN_ALL_LAYERS, .switched = true},
    },
    {0},
};

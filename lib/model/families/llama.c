/* Llama: RMS norms, rotary positions, grouped-query attention and a gated MLP. */
#include "model/families/llama.h"

const zf_tensor_names zf_llama_names = {
    .prefix = "model.",
    .blocks = "layers",
    .modules =
        {
            [ZF_TOKEN_EMBEDDING] = "embed_tokens",
            [ZF_ATTENTION_NORM] = "input_layernorm",
            [ZF_QUERY] = "self_attn.q_proj",
            [ZF_KEY] = "self_attn.k_proj",
            [ZF_VALUE] = "self_attn.v_proj",
            [ZF_QUERY_NORM] = "self_attn.q_norm",
            [ZF_KEY_NORM] = "self_attn.k_norm",
            [ZF_ATTENTION_OUTPUT] = "self_attn.o_proj",
            [ZF_MLP_NORM] = "post_attention_layernorm",
            [ZF_MLP_GATE] = "mlp.gate_proj",
            [ZF_MLP_UP] = "mlp.up_proj",
            [ZF_MLP_DOWN] = "mlp.down_proj",
            [ZF_HEAD] = "lm_head",
            [ZF_FINAL_NORM] = "norm",
        },
    .transposed = true,
};

const zf_field zf_llama_fields[] = {
    ZF_FIELD("num_key_value_heads", SIZE_OR_NULL, kv_heads),
    ZF_FIELD("head_dim", SIZE, head_size),
    ZF_FIELD("intermediate_size", SIZE, ffn),
    ZF_FIELD("hidden_act", ACTIVATION, activation_form),
    ZF_FIELD("rms_norm_eps", NUMBER, norm_epsilon),
    {0},
};

const zf_family zf_llama_families[] = {
    {
        .model_type = "llama",
        .architectures = {"LlamaForCausalLM", "LlamaForSequenceClassification"},
        .names = &zf_llama_names,
        .fields = {ZF_LLAMA_FIELDS, zf_attention_bias_fields, zf_mlp_bias_fields},
        .defaults = {ZF_LLAMA_DEFAULTS, .layers = 32, .hidden = 4096, .heads = 32, .ffn = 11008,
                     .vocab = 32000, .max_positions = 2048},
        .heads_divide_hidden = true,
    },
    {0},
};

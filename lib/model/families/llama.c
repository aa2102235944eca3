/* Llama: RMS norms, rotary positions, grouped-query attention and a gated MLP. */
#include "model/families/llama.h"

static zf_value attention(zf_builder *b, const zf_shape *shape, int64_t layer, zf_value stream) {
    int64_t size = shape->head_size, q_width = shape->heads * size,
            kv_width = shape->kv_heads * size;
    zf_value normed = zf_add_norm(b, stream, "input_layernorm", zf_shape_norm(shape, 0));
    zf_value qkv = zf_add_linear(b, normed,
                                 (zf_linear_settings){.modules = {{"self_attn.q_proj", q_width},
                                                                  {"self_attn.k_proj", kv_width},
                                                                  {"self_attn.v_proj", kv_width}},
                                                      .has_bias = shape->qkv_bias});
    zf_value q = zf_slice(qkv, 0, q_width), k = zf_slice(qkv, q_width, kv_width);
    zf_value v = zf_slice(qkv, q_width + kv_width, kv_width);
    if (shape->qk_norm) {
        q = zf_add_norm(b, q, "self_attn.q_norm", zf_shape_norm(shape, size));
        k = zf_add_norm(b, k, "self_attn.k_norm", zf_shape_norm(shape, size));
    }
    zf_value attended = zf_add_attention(b, q, k, v, zf_shape_attention(shape, layer));
    return zf_add_linear(b, attended,
                         (zf_linear_settings){.modules = {{"self_attn.o_proj", shape->hidden}},
                                              .has_bias = shape->output_bias,
                                              .scale = shape->scales.residual,
                                              .addend = stream});
}

static zf_value mlp(zf_builder *b, const zf_shape *shape, zf_value stream) {
    int64_t ffn = shape->ffn;
    zf_value normed = zf_add_norm(b, stream, "post_attention_layernorm", zf_shape_norm(shape, 0));
    zf_value gate_up = zf_add_linear(
        b, normed,
        (zf_linear_settings){.modules = {{"mlp.gate_proj", ffn}, {"mlp.up_proj", ffn}},
                             .has_bias = shape->mlp_bias});
    zf_value gated = zf_add_activate(b, shape->activation, zf_slice(gate_up, 0, ffn),
                                     zf_slice(gate_up, ffn, ffn));
    return zf_add_linear(b, gated,
                         (zf_linear_settings){.modules = {{"mlp.down_proj", shape->hidden}},
                                              .has_bias = shape->mlp_bias,
                                              .scale = shape->scales.residual,
                                              .addend = stream});
}

void zf_llama_build(zf_builder *b, const zf_shape *shape) {
    zf_begin_embedding(b, "model");
    int64_t tokens = zf_add_table(b, "embed_tokens", shape->vocab);
    zf_builder_param(b, tokens)->padding_column = shape->padding_token;
    zf_add_embed(b, tokens, ZF_NO_PARAM, shape->scales.embedding);
    for (int64_t layer = 0; layer < shape->layers; layer++)
        mlp(b, shape, attention(b, shape, layer, zf_begin_block(b, "model.layers")));
    zf_build_head(b, shape, "model.norm", tokens);
}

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
        .build = zf_llama_build,
        .fields = {ZF_LLAMA_FIELDS, zf_attention_bias_fields, zf_mlp_bias_fields},
        .defaults = {ZF_LLAMA_DEFAULTS, .layers = 32, .hidden = 4096, .heads = 32, .ffn = 11008,
                     .vocab = 32000, .max_positions = 2048},
        .heads_divide_hidden = true,
    },
    {0},
};

/* Llama: RMS norms, rotary positions, grouped-query attention and a gated MLP. */
#include "model/families/llama.h"

#include "model/mixture.h"

static zf_value project(zf_builder *b, const zf_shape *shape, zf_value in, int64_t q_width,
                        int64_t k_width, int64_t v_width) {
    zf_linear_settings apart = {.modules = {{"self_attn.q_proj", q_width},
                                            {"self_attn.k_proj", k_width},
                                            {v_width > 0 ? "self_attn.v_proj" : NULL, v_width}},
                                .has_bias = shape->qkv_bias};
    zf_linear_settings fused = {.modules = {{"self_attn.qkv_proj", q_width + k_width + v_width}}};
    return zf_add_linear(b, in, shape->fused_qkv ? fused : apart);
}

static zf_value add_to_stream(zf_builder *b, const zf_shape *shape, zf_value in, const char *name,
                              bool has_bias, zf_value stream) {
    return zf_add_linear(b, in,
                         (zf_linear_settings){.modules = {{name, shape->hidden}},
                                              .has_bias = has_bias,
                                              .scale = shape->scales.residual,
                                              .dropout = shape->hidden_dropout,
                                              .addend = stream});
}

zf_value zf_llama_attention(zf_builder *b, const zf_shape *shape, int64_t layer, zf_value in,
                            zf_value stream) {
    zf_layer_shape sizes = zf_shape_layer(shape, layer);
    int64_t size = sizes.head_size, q_width = sizes.heads * size, k_width = sizes.kv_heads * size;
    int64_t v_width = shape->quirks.full_values_are_keys && !shape->slides[layer] ? 0 : k_width;
    zf_value qkv = project(b, shape, in, q_width, k_width, v_width);
    zf_value q = zf_slice(qkv, 0, q_width), k = zf_slice(qkv, q_width, k_width);
    zf_value v = zf_slice(qkv, q_width + v_width, k_width);
    zf_norm_settings norm = zf_shape_norm(shape, shape->quirks.wide_qk_norm ? 0 : size);
    if (shape->qk_norm) {
        q = zf_add_norm(b, q, "self_attn.q_norm", norm);
        k = zf_add_norm(b, k, "self_attn.k_norm", norm);
    }
    norm.has_no_weight = true;
    if (shape->quirks.value_norm)
        v = zf_add_norm(b, v, "self_attn.v_norm", norm);
    zf_value attended = zf_add_attention(b, q, k, v, zf_shape_attention(shape, layer));
    return add_to_stream(b, shape, attended, "self_attn.o_proj", shape->output_bias, stream);
}

zf_value zf_llama_mlp(zf_builder *b, const zf_shape *shape, zf_value in, zf_value stream) {
    int64_t ffn = shape->ffn;
    zf_linear_settings apart = {.modules = {{"mlp.gate_proj", ffn}, {"mlp.up_proj", ffn}},
                                .has_bias = shape->mlp_bias};
    zf_linear_settings fused = {.modules = {{"mlp.gate_up_proj", 2 * ffn}}};
    zf_value gate_up = zf_add_linear(b, in, shape->quirks.fused_gate_up ? fused : apart);
    zf_value gated = zf_add_activate(b, shape->activation, zf_slice(gate_up, 0, ffn),
                                     zf_slice(gate_up, ffn, ffn));
    return add_to_stream(b, shape, gated, "mlp.down_proj", shape->mlp_bias, stream);
}

int64_t zf_llama_embed(zf_builder *b, const zf_shape *shape) {
    zf_begin_embedding(b, "model");
    int64_t tokens = zf_add_table(b, "embed_tokens", shape->vocab);
    zf_builder_param(b, tokens)->padding_column = shape->padding_token;
    double scale = shape->scales.embedding;
    zf_add_embed(b, tokens, ZF_NO_PARAM,
                 shape->rounds_embedding_scale ? zf_builder_round(b, scale) : scale);
    return tokens;
}

void zf_llama_build(zf_builder *b, const zf_shape *shape) {
    int64_t tokens = zf_llama_embed(b, shape);
    for (int64_t layer = 0; layer < shape->layers; layer++) {
        zf_value stream = zf_begin_block(b, "model.layers");
        zf_value normed = zf_add_norm(b, stream, "input_layernorm", zf_shape_norm(shape, 0));
        stream = zf_llama_attention(b, shape, layer, normed, stream);
        normed = zf_add_norm(b, stream, "post_attention_layernorm", zf_shape_norm(shape, 0));
        (shape->sparse[layer] ? zf_build_experts : zf_llama_mlp)(b, shape, normed, stream);
    }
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

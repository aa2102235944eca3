/* GPT-NeoX and Pythia: attention and the MLP run side by side. */
#include "model/family.h"

static zf_value dense(zf_builder *b, const zf_shape *shape, zf_value in, const char *name,
                      bool has_bias, zf_value stream) {
    return zf_add_linear(b, in,
                         (zf_linear_settings){.modules = {{name, shape->hidden}},
                                              .has_bias = has_bias,
                                              .dropout = shape->hidden_dropout,
                                              .addend = stream});
}

static zf_value expand(zf_builder *b, const zf_shape *shape, zf_value stream) {
    zf_value normed = zf_add_norm(b, stream, "post_attention_layernorm", zf_shape_norm(shape, 0));
    return zf_add_linear(
        b, normed,
        (zf_linear_settings){.modules = {{"mlp.dense_h_to_4h", shape->ffn}}, .has_bias = true});
}

static void block(zf_builder *b, const zf_shape *shape, int64_t layer) {
    const zf_value none = {0};
    int64_t hidden = shape->hidden;
    zf_value stream = zf_begin_block(b, "gpt_neox.layers");
    stream = zf_add_dropout(b, stream, layer == 0 ? shape->hidden_dropout : 0, none);

    zf_value normed = zf_add_norm(b, stream, "input_layernorm", zf_shape_norm(shape, 0));
    zf_value qkv =
        zf_add_linear(b, normed,
                      (zf_linear_settings){.modules = {{"attention.query_key_value", 3 * hidden}},
                                           .has_bias = shape->qkv_bias,
                                           .in_files = {3, shape->head_size}});
    zf_value attended =
        zf_add_attention(b, zf_slice(qkv, 0, hidden), zf_slice(qkv, hidden, hidden),
                         zf_slice(qkv, 2 * hidden, hidden), zf_shape_attention(shape, layer));
    zf_value up = shape->parallel_block ? expand(b, shape, stream) : none;
    stream = dense(b, shape, attended, "attention.dense", shape->output_bias, stream);
    if (!shape->parallel_block)
        up = expand(b, shape, stream);
    dense(b, shape, zf_add_activate(b, shape->activation, up, none), "mlp.dense_4h_to_h", true,
          stream);
}

static void build(zf_builder *b, const zf_shape *shape) {
    zf_begin_embedding(b, "gpt_neox");
    int64_t tokens = zf_add_table(b, "embed_in", shape->vocab);
    zf_add_embed(b, tokens, ZF_NO_PARAM, 1);
    for (int64_t layer = 0; layer < shape->layers; layer++)
        block(b, shape, layer);
    zf_build_head(b, shape, "gpt_neox.final_layer_norm", tokens);
}

static const zf_field neox_fields[] = {
    ZF_FIELD("intermediate_size", SIZE, ffn),
    ZF_FIELD("use_parallel_residual", FLAG, parallel_block),
    ZF_FIELD("hidden_act", ACTIVATION, activation_form),
    ZF_FIELD("layer_norm_eps", NUMBER, norm_epsilon),
    ZF_FIELD("hidden_dropout", RATE, hidden_dropout),
    {0},
};

const zf_family zf_gpt_neox_families[] = {
    {
        .model_type = "gpt_neox",
        .architectures = {"GPTNeoXForCausalLM", "GPTNeoXForSequenceClassification"},
        .build = build,
        .heads_divide_hidden = true,
        .rope = {.fraction = 0.25, .theta_key = "rotary_emb_base", .fraction_key = "rotary_pct"},
        .fields = {zf_usual_fields, zf_attention_bias_fields, neox_fields},
        .defaults = {ZF_BIASED, .layers = 44, .hidden = 6144, .heads = 64, .ffn = 24576,
                     .vocab = 50432, .max_positions = 2048, .positions = ZF_ROTARY_POSITIONS,
                     .norm_epsilon = 1e-5, .activation = ZF_GELU, .fused_qkv = true,
                     .parallel_block = true},
    },
    {0},
};

/* GPT-2, and GPT-BigCode (StarCoder), whose heads may share one key and one value. */
#include <math.h>

#include "model/family.h"

/* A Conv1D module. Those that add to the residual stream start smaller, the deeper the model is. */
static zf_value conv1d(zf_builder *b, const zf_shape *shape, zf_value in, const char *name,
                       int64_t width, zf_value stream) {
    double shrunk = shape->initializer_range / sqrt(2 * (double)shape->layers);
    return zf_add_linear(
        b, in,
        (zf_linear_settings){.modules = {{name, width}},
                             .has_bias = true,
                             .is_conv1d = true,
                             .addend = stream,
                             .dropout = stream.activation ? shape->hidden_dropout : 0,
                             .deviation = stream.activation ? shrunk : 0});
}

static void block(zf_builder *b, const zf_shape *shape, int64_t layer) {
    const zf_value none = {0};
    int64_t hidden = shape->hidden;
    zf_value stream = zf_begin_block(b, "transformer.h");
    stream = zf_add_dropout(b, stream, layer == 0 ? shape->embedding_dropout : 0, none);

    zf_value normed = zf_add_norm(b, stream, "ln_1", zf_shape_norm(shape, 0));
    zf_value qkv = conv1d(b, shape, normed, "attn.c_attn", 3 * hidden, none);
    zf_value attended =
        zf_add_attention(b, zf_slice(qkv, 0, hidden), zf_slice(qkv, hidden, hidden),
                         zf_slice(qkv, 2 * hidden, hidden), zf_shape_attention(shape, layer));
    stream = conv1d(b, shape, attended, "attn.c_proj", hidden, stream);

    normed = zf_add_norm(b, stream, "ln_2", zf_shape_norm(shape, 0));
    zf_value up = conv1d(b, shape, normed, "mlp.c_fc", shape->ffn, none);
    conv1d(b, shape, zf_add_activate(b, shape->activation, up, none), "mlp.c_proj", hidden, stream);
}

static void build(zf_builder *b, const zf_shape *shape) {
    zf_begin_embedding(b, "transformer");
    int64_t tokens = zf_add_table(b, "wte", shape->vocab);
    zf_add_embed(b, tokens, zf_add_table(b, "wpe", shape->max_positions), 1);
    for (int64_t layer = 0; layer < shape->layers; layer++)
        block(b, shape, layer);
    zf_build_head(b, shape, "transformer.ln_f", tokens);
}

static const zf_field gpt2_fields[] = {
    ZF_ALIASED("n_layer", "num_hidden_layers", SIZE, layers),
    ZF_ALIASED("n_embd", "hidden_size", SIZE, hidden),
    ZF_ALIASED("n_head", "num_attention_heads", SIZE, heads),
    ZF_ALIASED("n_positions", "max_position_embeddings", SIZE, max_positions),
    ZF_FIELD("n_inner", SIZE, ffn),
    ZF_FIELD("vocab_size", SIZE, vocab),
    ZF_FIELD("tie_word_embeddings", FLAG, tied),
    ZF_FIELD("add_cross_attention", FLAG, cross_attention),
    ZF_FIELD("activation_function", ACTIVATION, activation_form),
    ZF_FIELD("layer_norm_epsilon", NUMBER, norm_epsilon),
    ZF_FIELD("embd_pdrop", RATE, embedding_dropout),
    ZF_FIELD("resid_pdrop", RATE, hidden_dropout),
    ZF_FIELD("attn_pdrop", RATE, attention_dropout),
    {0},
};

static bool read_multi_query(const json_t *config, zf_shape *shape, zf_error *error) {
    bool multi_query = true;
    if (!zf_field_flag(config, "multi_query", &multi_query, error))
        return false;
    shape->kv_heads = multi_query ? 1 : shape->heads;
    return true;
}

#define GPT2_DEFAULTS                                                                              \
    ZF_BIASED, .layers = 12, .hidden = 768, .heads = 12, .tied = true, .hidden_dropout = 0.1,      \
               .vocab = 50257, .max_positions = 1024, .norm_epsilon = 1e-5,                        \
               .activation = ZF_GELU_TANH, .positions = ZF_LEARNED_POSITIONS, .fused_qkv = true,   \
               .attention_dropout = 0.1, .embedding_dropout = 0.1

const zf_family zf_gpt2_families[] = {
    {
        .model_type = "gpt2",
        .architectures = {"GPT2LMHeadModel", "GPT2ForSequenceClassification"},
        .build = build,
        .fields = {gpt2_fields},
        .defaults = {GPT2_DEFAULTS, .activation_form = ZF_SPELT_OUT},
        .heads_divide_hidden = true,
    },
    {
        .model_type = "gpt_bigcode",
        .fields = {gpt2_fields},
        .defaults = {GPT2_DEFAULTS, .quirks = {.loss_type = ZF_LOSS_DEPENDS_ON_VERSION}},
        .finish = read_multi_query,
    },
    {0},
};

/* Gemma 1 to 3. From the second on, a block has four norms and most layers a sliding window. */
#include "model/families/gemma.h"

#include <math.h>

static void block(zf_builder *b, const zf_shape *shape, int64_t layer) {
    const zf_value none = {0};
    zf_value stream = zf_begin_block(b, "model.layers");
    zf_value normed = zf_add_norm(b, stream, "input_layernorm", zf_shape_norm(shape, 0));
    zf_value branch = zf_llama_attention(b, shape, layer, normed, none);
    stream = zf_build_normed_sum(b, shape, branch, "post_attention_layernorm", stream);

    normed = zf_add_norm(b, stream, "pre_feedforward_layernorm", zf_shape_norm(shape, 0));
    branch = zf_llama_mlp(b, shape, normed, none);
    stream = zf_build_normed_sum(b, shape, branch, "post_feedforward_layernorm", stream);
    if (shape->quirks.scales_layers)
        zf_add_scale(b, stream, shape->layer_scales[layer]);
}

void zf_gemma_build(zf_builder *b, const zf_shape *shape) {
    int64_t tokens = zf_llama_embed(b, shape);
    for (int64_t layer = 0; layer < shape->layers; layer++)
        block(b, shape, layer);
    zf_build_head(b, shape, "model.norm", tokens);
}

const zf_field zf_gemma_fields[] = {
    ZF_FIELD("num_key_value_heads", SIZE, kv_heads),
    ZF_FIELD("head_dim", SIZE, head_size),
    ZF_FIELD("intermediate_size", SIZE, ffn),
    ZF_FIELD("hidden_activation", ACTIVATION, activation_form),
    ZF_FIELD("rms_norm_eps", NUMBER, norm_epsilon),
    ZF_FIELD("final_logit_softcapping", CAP, logit_cap),
    {0},
};

/* Gemma 3 has the key too, but transformers does not apply it there. */
static const zf_field gemma2_fields[] = {ZF_FIELD("attn_logit_softcapping", CAP, score_cap), {0}};

static bool finish(const json_t *config, zf_shape *shape, zf_error *error) {
    double divisor = 256;
    bool is_read = zf_field_positive(config, "query_pre_attn_scalar", &divisor, error);
    shape->scales.attention = 1 / sqrt(divisor);
    shape->scales.embedding = sqrt((double)shape->hidden);
    return is_read;
}

/* With "vision", only an image's tokens see each other. */
bool zf_gemma_check_causal(const json_t *config, const zf_shape *shape, zf_error *error) {
    (void)shape;
    const char *key = "use_bidirectional_attention";
    const json_t *value = zf_field_value(config, key);
    return !value || json_is_false(value) || zf_json_is_text(value, "vision") ||
           zf_field_refuse(config, key, "only causal attention is supported", error);
}

const zf_family zf_gemma_families[] = {
    {
        .model_type = "gemma",
        .fields = {ZF_LLAMA_FIELDS, zf_attention_bias_fields},
        .defaults = {ZF_LLAMA_DEFAULTS, .layers = 28, .hidden = 3072, .heads = 16, .kv_heads = 16,
                     .head_size = 256, .ffn = 24576, .vocab = 256000, .max_positions = 8192,
                     .tied = true, .quirks = {.norm_form = ZF_NORM_SCALES_FIRST}},
    },
    {
        .model_type = "gemma2",
        .architectures = {"Gemma2ForCausalLM", "Gemma2ForSequenceClassification"},
        .build = zf_gemma_build,
        .check_trainable = zf_gemma_check_causal,
        .pads = true,
        .finish = finish,
        .fields = {ZF_GEMMA_FIELDS, gemma2_fields},
        .defaults = {ZF_GEMMA_DEFAULTS, .norm_offset = 1, .layers = 26, .vocab = 256000,
                     .max_positions = 8192, .window = 4096, .score_cap = 50, .logit_cap = 30,
                     .quirks = {.norm_form = ZF_NORM_SCALES_FIRST}},
        .windows = {ZF_WINDOW_IN_ALL_LAYERS, .full_period = 2},
        .heads_divide_hidden = true,
    },
    {
        .model_type = "gemma3_text",
        .rope = {.theta = 1e6, .sliding_theta = 1e4, .sliding_theta_key = "rope_local_base_freq"},
        .wrapper = "gemma3",
        .architectures = {"Gemma3ForCausalLM", "Gemma3TextForSequenceClassification"},
        .build = zf_gemma_build,
        .check_trainable = zf_gemma_check_causal,
        .pads = true,
        .finish = finish,
        .fields = {ZF_GEMMA_FIELDS},
        .defaults = {ZF_GEMMA_DEFAULTS, .norm_offset = 1, .layers = 26, .vocab = 262208,
                     .max_positions = 131072, .window = 4096, .qk_norm = true,
                     .quirks = {.norm_form = ZF_NORM_SCALES_FIRST}},
        .windows = {ZF_WINDOW_IN_ALL_LAYERS, .full_period = 6,
                    .period_key = "sliding_window_pattern"},
        .heads_divide_hidden = true,
    },
    {0},
};

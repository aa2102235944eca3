/* OLMo, whose norms have no weights, and OLMo 2 and 3, which normalise all of q and of k, and what
 * a block adds to the residual stream in place of what it reads. */
#include "model/families/llama.h"

static void build(zf_builder *b, const zf_shape *shape) {
    const zf_value none = {0};
    int64_t tokens = zf_llama_embed(b, shape);
    for (int64_t layer = 0; layer < shape->layers; layer++) {
        zf_value stream = zf_begin_block(b, "model.layers");
        zf_value branch = zf_llama_attention(b, shape, layer, stream, none);
        stream = zf_build_normed_sum(b, shape, branch, "post_attention_layernorm", stream);
        branch = zf_llama_mlp(b, shape, stream, none);
        zf_build_normed_sum(b, shape, branch, "post_feedforward_layernorm", stream);
    }
    zf_build_head(b, shape, "model.norm", tokens);
}

#define OLMO_DEFAULTS                                                                              \
    ZF_LLAMA_LIKE, .norm_epsilon = 1e-5, .padding_token = 1, .layers = 32, .hidden = 4096,         \
                   .heads = 32, .ffn = 11008, .vocab = 50304, .max_positions = 2048

const zf_family zf_olmo_families[] = {
    {
        .model_type = "olmo",
        .fields = {ZF_LLAMA_FIELDS, zf_attention_bias_fields},
        .defaults = {OLMO_DEFAULTS, .quirks = {.plain_norms = true}},
    },
    {
        .model_type = "olmo2",
        .architectures = {"Olmo2ForCausalLM", "Olmo2ForSequenceClassification"},
        .build = build,
        .pads = true,
        .fields = {ZF_LLAMA_FIELDS, zf_attention_bias_fields},
        .defaults = {OLMO_DEFAULTS, .qk_norm = true,
                     .quirks = {.wide_qk_norm = true, .norm_form = ZF_NORM_SCALES_FIRST}},
    },
    {
        .model_type = "olmo3",
        .architectures = {"Olmo3ForCausalLM", "Olmo3ForSequenceClassification"},
        .build = build,
        .pads = true,
        .rope = {.theta = 5e5, .sliding_theta = 5e5},
        .fields = {ZF_LLAMA_FIELDS, zf_attention_bias_fields},
        .defaults = {OLMO_DEFAULTS, .qk_norm = true, .window = 4096,
                     .quirks = {.wide_qk_norm = true, .norm_form = ZF_NORM_SCALES_FIRST}},
        .windows = {ZF_WINDOW_IN_ALL_LAYERS, .full_period = 4},
    },
    {0},
};

/* Gemma 1 to 4. From the second on, a block has four norms and most layers a sliding window. */
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "model/families/llama.h"

static const zf_field capping_fields[] = {
    ZF_FIELD("attn_logit_softcapping", CAP, score_cap),
    ZF_FIELD("final_logit_softcapping", CAP, logit_cap),
    {0},
};

static const zf_field gemma4_fields[] = {
    ZF_FIELD("num_experts", SIZE, experts.count),
    ZF_FIELD("top_k_experts", SIZE, experts.top_k),
    ZF_FIELD("moe_intermediate_size", SIZE, experts.ffn),
    ZF_FIELD("global_head_dim", SIZE, quirks.full_head_size),
    ZF_FIELD("num_global_key_value_heads", SIZE, quirks.full_kv_heads),
    ZF_FIELD("attention_k_eq_v", FLAG, quirks.full_values_are_keys),
    ZF_FIELD("num_kv_shared_layers", COUNT, quirks.shared_kv_layers),
    ZF_FIELD("use_double_wide_mlp", FLAG, quirks.wide_shared_mlp),
    ZF_FIELD("hidden_size_per_layer_input", COUNT, quirks.layer_input_size),
    ZF_FIELD("vocab_size_per_layer_input", SIZE, quirks.layer_input_vocab),
    {0},
};

/* transformers saves the sizes of Gemma 4's full-attention layers as an entry for each of them. */
static bool read_full_layers(const json_t *config, zf_shape *shape, zf_error *error) {
    static const zf_field fields[] = {
        ZF_FIELD("head_dim", SIZE, quirks.full_head_size),
        ZF_FIELD("num_key_value_heads", SIZE, quirks.full_kv_heads),
        {0},
    };
    json_t *entries = json_object_get(config, "per_layer_config");
    const json_t *first = json_object_iter_value(json_object_iter(entries));
    bool listed[ZF_MOST_LAYERS] = {0}, regular = true;
    ZF_FOR_EACH_MEMBER (key, entry, entries) {
        int64_t layer = strtoll(key, NULL, 10);
        regular = regular && layer >= 0 && layer < shape->layers && json_equal(entry, first);
        if (regular)
            listed[layer] = true;
    }
    for (int64_t layer = 0; first && layer < shape->layers; layer++)
        regular = regular && listed[layer] != shape->slides[layer];
    if (!regular)
        return zf_field_refuse(config, "per_layer_config",
                               "expected the same entry for each full_attention layer", error);
    shape->quirks.full_head_size = shape->quirks.full_kv_heads = 0;
    return zf_fields_read(first, (zf_fields){fields}, shape, error) ||
           zf_fail_in(error, "per_layer_config");
}

static bool finish_gemma4(const json_t *config, zf_shape *shape, zf_error *error) {
    bool sparse = false;
    if (!zf_field_flag(config, "enable_moe_block", &sparse, error))
        return false;
    if (sparse && shape->experts.count == 0)
        return zf_field_refuse(config, "num_experts", "enable_moe_block needs a number", error);
    if (!sparse) {
        shape->experts = (zf_experts){0};
        memset(shape->sparse, 0, sizeof shape->sparse);
    }
    if (!shape->quirks.full_values_are_keys)
        shape->quirks.full_kv_heads = 0;
    return !zf_field_value(config, "per_layer_config") || read_full_layers(config, shape, error);
}

#define GEMMA_DEFAULTS                                                                             \
    ZF_LLAMA_DEFAULTS, .hidden = 2304, .heads = 8, .kv_heads = 4, .head_size = 256, .ffn = 9216,   \
                       .tied = true, .block_norms = 4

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
        .fields = {ZF_LLAMA_FIELDS, zf_attention_bias_fields, capping_fields},
        .defaults = {GEMMA_DEFAULTS, .layers = 26, .vocab = 256000, .max_positions = 8192,
                     .window = 4096, .score_cap = 50, .logit_cap = 30,
                     .quirks = {.norm_form = ZF_NORM_SCALES_FIRST}},
        .windows = {ZF_WINDOW_IN_ALL_LAYERS, .full_period = 2},
        .heads_divide_hidden = true,
    },
    {
        .model_type = "gemma3_text",
        .rope = {.theta = 1e6, .sliding_theta = 1e4, .sliding_theta_key = "rope_local_base_freq"},
        .wrapper = "gemma3",
        .fields = {ZF_LLAMA_FIELDS, zf_attention_bias_fields, capping_fields},
        .defaults = {GEMMA_DEFAULTS, .layers = 26, .vocab = 262208, .max_positions = 131072,
                     .window = 4096, .qk_norm = true,
                     .quirks = {.norm_form = ZF_NORM_SCALES_FIRST}},
        .windows = {ZF_WINDOW_IN_ALL_LAYERS, .full_period = 6,
                    .period_key = "sliding_window_pattern"},
        .heads_divide_hidden = true,
    },
    {
        .model_type = "gemma4_text",
        .rope = {.theta = 1e6,
                 .sliding_theta = 1e4,
                 .parameters = "{full_attention: {rope_type: proportional, "
                               "partial_rotary_factor: 0.25}}"},
        .wrapper = "gemma4",
        .fields = {ZF_LLAMA_FIELDS, zf_attention_bias_fields, capping_fields, gemma4_fields},
        .defaults = {GEMMA_DEFAULTS, .layers = 30, .vocab = 262144, .max_positions = 131072,
                     .window = 512, .qk_norm = true,
                     .experts = {.beside_mlp = true, .router_scales = true},
                     .quirks = {.full_head_size = 512,
                                .norm_form = ZF_NORM_SCALES_FIRST,
                                .layer_input_size = 256,
                                .layer_input_vocab = 262144}},
        .windows = {ZF_WINDOW_IN_ALL_LAYERS, .full_period = 6, .last_is_full = true},
        .finish = finish_gemma4,
    },
    {0},
};

/* Gemma 4. Its full-attention layers have larger heads, whose keys may serve as their values. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "model/families/gemma.h"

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
    shape->scales.embedding = sqrt((double)shape->hidden);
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

static bool check_dense(const json_t *config, const zf_shape *shape, zf_error *error) {
    if (shape->experts.count > 0)
        return zf_field_refuse(config, "enable_moe_block", "zf trains only Gemma 4's dense models",
                               error);
    if (shape->quirks.shared_kv_layers > 0)
        return zf_field_refuse(config, "num_kv_shared_layers",
                               "layers that share keys are not supported", error);
    if (shape->quirks.layer_input_size > 0)
        return zf_field_refuse(config, "hidden_size_per_layer_input",
                               "it must be 0: per-layer embeddings are not supported", error);
    return zf_gemma_check_causal(config, shape, error);
}

const zf_family zf_gemma4_families[] = {
    {
        .model_type = "gemma4_text",
        .rope = {.theta = 1e6,
                 .sliding_theta = 1e4,
                 .parameters = "{full_attention: {rope_type: proportional, "
                               "partial_rotary_factor: 0.25}}"},
        .wrapper = "gemma4",
        .architectures = {"Gemma4ForCausalLM"},
        .build = zf_gemma_build,
        .check_trainable = check_dense,
        .pads = true,
        .fields = {ZF_GEMMA_FIELDS, gemma4_fields},
        .defaults = {ZF_GEMMA_DEFAULTS, .scales = {.attention = 1}, .layers = 30, .vocab = 262144,
                     .max_positions = 131072, .window = 512, .qk_norm = true,
                     .experts = {.beside_mlp = true, .router_scales = true},
                     .quirks = {.full_head_size = 512,
                                .value_norm = true,
                                .scales_layers = true,
                                .norm_form = ZF_NORM_SCALES_FIRST,
                                .layer_input_size = 256,
                                .layer_input_vocab = 262144}},
        .windows = {ZF_WINDOW_IN_ALL_LAYERS, .full_period = 6, .last_is_full = true},
        .finish = finish_gemma4,
    },
    {0},
};

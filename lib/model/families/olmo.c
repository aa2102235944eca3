/* OLMo, whose norms have no weights, and OLMo 2 and 3, which normalise all of q and of k. */
#include "model/families/llama.h"

#define OLMO_DEFAULTS                                                                              \
    ZF_LLAMA_DEFAULTS, .layers = 32, .hidden = 4096, .heads = 32, .ffn = 11008, .vocab = 50304,    \
                       .max_positions = 2048

const zf_family zf_olmo_families[] = {
    {
        .model_type = "olmo",
        .fields = {ZF_LLAMA_FIELDS, zf_attention_bias_fields},
        .defaults = {OLMO_DEFAULTS, .quirks = {.plain_norms = true}},
    },
    {
        .model_type = "olmo2",
        .fields = {ZF_LLAMA_FIELDS, zf_attention_bias_fields},
        .defaults = {OLMO_DEFAULTS, .qk_norm = true,
                     .quirks = {.wide_qk_norm = true, .norm_form = ZF_NORM_SCALES_FIRST}},
    },
    {
        .model_type = "olmo3",
        .rope = {.theta = 5e5, .sliding_theta = 5e5},
        .fields = {ZF_LLAMA_FIELDS, zf_attention_bias_fields},
        .defaults = {OLMO_DEFAULTS, .qk_norm = true, .window = 4096,
                     .quirks = {.wide_qk_norm = true, .norm_form = ZF_NORM_SCALES_FIRST}},
        .windows = {ZF_WINDOW_IN_ALL_LAYERS, .full_period = 4},
    },
    {0},
};

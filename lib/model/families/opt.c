/* OPT: learned positions and ReLU. */
#include "model/family.h"

static const zf_field opt_fields[] = {
    ZF_FIELD("ffn_dim", SIZE, ffn),
    ZF_FIELD("word_embed_proj_dim", SIZE, quirks.embedding_size),
    ZF_FIELD("enable_bias", FLAG, qkv_bias),
    ZF_FIELD("enable_bias", FLAG, output_bias),
    ZF_FIELD("enable_bias", FLAG, mlp_bias),
    ZF_FIELD("_remove_final_layer_norm", FLAG, quirks.no_final_norm),
    ZF_FIELD("activation_function", ACTIVATION, activation_form),
    ZF_FIELD("dropout", RATE, hidden_dropout),
    {0},
};

static bool finish_opt(const json_t *config, zf_shape *shape, zf_error *error) {
    bool norm_first = true, affine = true;
    if (!zf_field_flag(config, "do_layer_norm_before", &norm_first, error) ||
        !zf_field_flag(config, "layer_norm_elementwise_affine", &affine, error))
        return false;
    shape->quirks.no_final_norm |= !norm_first;
    shape->quirks.plain_norms = !affine;
    return true;
}

const zf_family zf_opt_families[] = {
    {
        .model_type = "opt",
        .fields = {zf_usual_fields, opt_fields},
        .defaults = {ZF_BIASED, .layers = 12, .hidden = 768, .heads = 12, .tied = true,
                     .hidden_dropout = 0.1, .ffn = 3072, .vocab = 50272, .max_positions = 2048,
                     .positions = ZF_LEARNED_POSITIONS, .activation_form = ZF_RECTIFIER,
                     .quirks = {.extra_positions = 2, .wide_softmax = true}},
        .finish = finish_opt,
    },
    {0},
};

/* Granite: Llama with constant factors on the embedding, the attention scores, what each block adds
 * to the residual stream, and the logits. */
#include <float.h>

#include "model/families/llama.h"

static const zf_field multiplier_fields[] = {
    ZF_FIELD("embedding_multiplier", NUMBER, scales.embedding),
    ZF_FIELD("attention_multiplier", NUMBER, scales.attention),
    ZF_FIELD("residual_multiplier", NUMBER, scales.residual),
    {0},
};

/* Kernels take a factor in fp32. A null would be saved as it is, and transformers refuses it. */
static bool check_factor(const json_t *config, const char *key, zf_error *error) {
    const json_t *value = json_object_get(config, key);
    double factor = json_number_value(value);
    return !value || (factor >= FLT_MIN && factor <= FLT_MAX) ||
           zf_field_refuse(config, key, "expected a number above 0, within fp32's range", error);
}

/* logits_scaling is no plain field: it divides the logits, and the shape's scale multiplies. */
static bool finish_factors(const json_t *config, zf_shape *shape, zf_error *error) {
    for (const zf_field *field = multiplier_fields; field->key; field++)
        if (!check_factor(config, field->key, error))
            return false;
    const char *key = "logits_scaling";
    double divisor = 1;
    if (!check_factor(config, key, error) || !zf_field_positive(config, key, &divisor, error))
        return false;
    shape->scales.logits = 1 / divisor;
    return true;
}

const zf_family zf_granite_families[] = {
    {
        .model_type = "granite",
        .architectures = {"GraniteForCausalLM"}, /* transformers has no classifier for it */
        .build = zf_llama_build,
        .fields = {ZF_LLAMA_FIELDS, zf_attention_bias_fields, zf_mlp_bias_fields,
                   multiplier_fields},
        /* By default the scores are not scaled, even by 1 / sqrt(head_size). */
        .defaults = {ZF_LLAMA_DEFAULTS, .layers = 32, .hidden = 4096, .heads = 32, .ffn = 11008,
                     .vocab = 32000, .max_positions = 2048, .scales = {.attention = 1}},
        .rounds_head_size = true,
        .finish = finish_factors,
    },
    {0},
};

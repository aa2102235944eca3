/* T5: an encoder and a decoder, with relative positions. */
#include "base/text.h"
#include "model/family.h"

/* transformers 5 ties T5's head whatever tie_word_embeddings says. */
static const zf_field t5_fields[] = {
    ZF_ALIASED("num_layers", "num_hidden_layers", SIZE, layers),
    ZF_ALIASED("d_model", "hidden_size", SIZE, hidden),
    ZF_ALIASED("num_heads", "num_attention_heads", SIZE, heads),
    ZF_ALIASED("d_kv", "head_dim", SIZE, head_size),
    ZF_FIELD("num_decoder_layers", SIZE, quirks.decoder_layers),
    ZF_FIELD("d_ff", SIZE, ffn),
    ZF_FIELD("vocab_size", SIZE, vocab),
    ZF_FIELD("n_positions", SIZE, max_positions),
    ZF_FIELD("relative_attention_num_buckets", SIZE, quirks.position_buckets),
    ZF_FIELD("dropout_rate", RATE, hidden_dropout),
    ZF_FIELD("dropout_rate", RATE, attention_dropout),
    {0},
};

/* transformers sizes the decoder before it applies the alias of num_layers. */
static bool settle_t5_decoder(const json_t *config, zf_shape *shape, zf_error *error) {
    if (!zf_field_value(config, "num_layers") && !zf_field_value(config, "num_decoder_layers"))
        shape->layers = shape->encoder_layers + shape->family->defaults.layers;
    return shape->layers <= ZF_MOST_LAYERS ||
           zf_field_refuse(config, "num_hidden_layers", "that is too many layers", error);
}

static bool read_t5_mlp(const json_t *config, zf_shape *shape, zf_error *error) {
    const char *key = "feed_forward_proj";
    if (!zf_field_value(config, key))
        return true;
    const char *name = json_string_value(zf_field_value(config, key));
    if (!name)
        return zf_field_refuse(config, key, "expected a name such as relu or gated-gelu", error);
    shape->gated_mlp = zf_starts_with(name, "gated-");
    shape->activation_form = zf_is_one_of(name, "gated-gelu") ? ZF_SPELT_OUT : zf_form_of(name);
    return true;
}

static bool finish_t5(const json_t *config, zf_shape *shape, zf_error *error) {
    return settle_t5_decoder(config, shape, error) && read_t5_mlp(config, shape, error);
}

const zf_family zf_t5_families[] = {
    {
        .model_type = "t5",
        .fields = {t5_fields},
        .defaults = {.norm = ZF_RMS_NORM,
                     .layers = 6,
                     .hidden = 512,
                     .heads = 8,
                     .head_size = 64,
                     .ffn = 2048,
                     .vocab = 32128,
                     .max_positions = 512,
                     .positions = ZF_RELATIVE_POSITIONS,
                     .activation_form = ZF_RECTIFIER,
                     .tied = true,
                     .cross_attention = true,
                     .hidden_dropout = 0.1,
                     .attention_dropout = 0.1,
                     .quirks = {.loss_type = ZF_LOSS_STAYS_NARROW,
                                .norm_form = ZF_NORM_KEEPS_INPUT}},
        .stacks = ZF_ENCODER_AND_DECODER,
        .finish = finish_t5,
    },
    {0},
};

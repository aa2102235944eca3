/* BERT: an encoder, unless its config makes it a decoder. */
#include "model/family.h"

static const zf_field bert_fields[] = {
    ZF_FIELD("intermediate_size", SIZE, ffn),
    ZF_FIELD("type_vocab_size", COUNT, quirks.token_types),
    ZF_FIELD("add_cross_attention", FLAG, cross_attention),
    ZF_FIELD("hidden_act", ACTIVATION, activation_form),
    ZF_FIELD("hidden_dropout_prob", RATE, hidden_dropout),
    ZF_FIELD("attention_probs_dropout_prob", RATE, attention_dropout),
    {0},
};

static bool finish_bert(const json_t *config, zf_shape *shape, zf_error *error) {
    bool decoder = false;
    if (!zf_field_flag(config, "is_decoder", &decoder, error))
        return false;
    if (decoder)
        shape->encoder_layers = 0;
    return true;
}

const zf_family zf_bert_families[] = {
    {
        .model_type = "bert",
        .fields = {zf_usual_fields, bert_fields},
        .defaults = {ZF_BIASED, .layers = 12, .hidden = 768, .heads = 12, .tied = true,
                     .hidden_dropout = 0.1, .ffn = 3072, .vocab = 30522, .max_positions = 512,
                     .positions = ZF_LEARNED_POSITIONS, .attention_dropout = 0.1,
                     .quirks = {.token_types = 2,
                                .loss_type = ZF_LOSS_STAYS_NARROW,
                                .embedding_norm = true,
                                .no_final_norm = true,
                                .head_transform = true}},
        .stacks = ZF_ENCODER_ONLY,
        .finish = finish_bert,
    },
    {0},
};

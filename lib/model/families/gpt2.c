/* GPT-2, and GPT-BigCode (StarCoder), whose heads may share one key and one value. */
#include "model/family.h"

static const zf_tensor_names gpt2_names = {
    .prefix = "transformer.",
    .blocks = "h",
    .modules =
        {
            [ZF_TOKEN_EMBEDDING] = "wte",
            [ZF_POSITION_EMBEDDING] = "wpe",
            [ZF_ATTENTION_NORM] = "ln_1",
            [ZF_QKV] = "attn.c_attn",
            [ZF_ATTENTION_OUTPUT] = "attn.c_proj",
            [ZF_MLP_NORM] = "ln_2",
            [ZF_MLP_UP] = "mlp.c_fc",
            [ZF_MLP_DOWN] = "mlp.c_proj",
            [ZF_HEAD] = "lm_head",
            [ZF_FINAL_NORM] = "ln_f",
        },
};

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
               .attention_dropout = 0.1

const zf_family zf_gpt2_families[] = {
    {
        .model_type = "gpt2",
        .architectures = {"GPT2LMHeadModel", "GPT2ForSequenceClassification"},
        .names = &gpt2_names,
        .fields = {gpt2_fields},
        .defaults = {GPT2_DEFAULTS, .activation_form = ZF_SPELT_OUT},
        .heads_divide_hidden = true,
        .scales_residuals = true,
    },
    {
        .model_type = "gpt_bigcode",
        .fields = {gpt2_fields},
        .defaults = {GPT2_DEFAULTS, .quirks = {.loss_type = ZF_LOSS_DEPENDS_ON_VERSION}},
        .finish = read_multi_query,
    },
    {0},
};

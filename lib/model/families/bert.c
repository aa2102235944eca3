/* BERT and RoBERTa: encoders, which zf trains to classify or to regress.
 *
 * Their norms follow the residual sums. A layer of the graph ends with a sum, so each block begins
 * with the norm that transformers counts to the layer before it, and the head with the last one. */
#include <inttypes.h>

#include "model/family.h"

static const zf_value none;

static zf_value add_norm_before(zf_builder *b, const zf_shape *shape, int64_t layer, zf_value sum) {
    const char *model = shape->family->model_type;
    if (layer == 0)
        zf_set_prefix(b, "%s.embeddings.", model);
    else
        zf_set_prefix(b, "%s.encoder.layer.%" PRId64 ".output.", model, layer - 1);
    zf_value normed = zf_add_norm(b, sum, "LayerNorm", zf_shape_norm(shape, 0));
    return zf_add_dropout(b, normed, layer == 0 ? shape->hidden_dropout : 0, none);
}

static zf_value dense(zf_builder *b, zf_value in, const char *name, int64_t width, double dropout,
                      zf_value addend) {
    zf_linear_settings settings = {
        .modules = {{name, width}}, .has_bias = true, .dropout = dropout, .addend = addend};
    return zf_add_linear(b, in, settings);
}

static void block(zf_builder *b, const zf_shape *shape, int64_t layer) {
    int64_t hidden = shape->hidden;
    zf_value stream = add_norm_before(b, shape, layer, zf_begin_block(b, ""));
    zf_set_prefix(b, "%s.encoder.layer.%" PRId64 ".", shape->family->model_type, layer);

    zf_value qkv = zf_add_linear(b, stream,
                                 (zf_linear_settings){.modules = {{"attention.self.query", hidden},
                                                                  {"attention.self.key", hidden},
                                                                  {"attention.self.value", hidden}},
                                                      .has_bias = true});
    zf_value attended =
        zf_add_attention(b, zf_slice(qkv, 0, hidden), zf_slice(qkv, hidden, hidden),
                         zf_slice(qkv, 2 * hidden, hidden), zf_shape_attention(shape, layer));
    stream = dense(b, attended, "attention.output.dense", hidden, shape->hidden_dropout, stream);
    stream = zf_add_norm(b, stream, "attention.output.LayerNorm", zf_shape_norm(shape, 0));

    zf_value up = dense(b, stream, "intermediate.dense", shape->ffn, 0, none);
    zf_value activated = zf_add_activate(b, shape->activation, up, none);
    dense(b, activated, "output.dense", hidden, shape->hidden_dropout, stream);
}

static void mark_classifier(zf_param *param, const zf_shape *shape) {
    param->is_classifier = true;
    param->is_new = shape->has_new_head;
}

/* A dense layer with tanh, and then the classes. BERT counts the first to the model, as its pooler,
 * which a masked language model is saved without. RoBERTa counts both to the classifier. */
static void head(zf_builder *b, const zf_shape *shape, bool has_pooler) {
    double rate = shape->classifier_dropout < 0 ? shape->hidden_dropout : shape->classifier_dropout;
    const char *name = has_pooler ? "classifier" : "classifier.out_proj";
    zf_value first = zf_begin_head(b);
    int64_t table = zf_add_table(b, name, shape->labels);
    first = add_norm_before(b, shape, shape->layers, first);
    zf_set_prefix(b, "%s", "");

    first = zf_add_dropout(b, first, has_pooler ? 0 : rate, none);
    first = dense(b, first, has_pooler ? "bert.pooler.dense" : "classifier.dense", shape->hidden, 0,
                  none);
    zf_value pooled = zf_add_dropout(b, zf_add_activate(b, ZF_TANH, first, none), rate, none);
    zf_add_head(b, pooled, table, 1);
    int64_t bias = zf_add_head_bias(b, name);

    for (int64_t i = bias - 2; i < bias; i++) { /* the dense layer's weight and bias */
        if (has_pooler)
            zf_builder_param(b, i)->may_be_new = true;
        else
            mark_classifier(zf_builder_param(b, i), shape);
    }
    mark_classifier(zf_builder_param(b, table), shape);
    mark_classifier(zf_builder_param(b, bias), shape);
    zf_builder_param(b, table)->is_selected = false;
}

static void build(zf_builder *b, const zf_shape *shape) {
    bool is_roberta = shape->positions_skip_padding;
    zf_begin_embedding(b, is_roberta ? "roberta.embeddings" : "bert.embeddings");
    int64_t tokens = zf_add_table(b, "word_embeddings", shape->vocab);
    int64_t positions = zf_add_table(b, "position_embeddings", shape->max_positions);
    zf_add_embed(b, tokens, positions, 1);
    zf_add_token_types(b, zf_add_table(b, "token_type_embeddings", shape->quirks.token_types));
    zf_builder_param(b, tokens)->padding_column = shape->padding_token;
    if (is_roberta) {
        zf_offset_positions(b, shape->padding_token);
        zf_builder_param(b, positions)->padding_column = shape->padding_token;
    }
    for (int64_t layer = 0; layer < shape->layers; layer++)
        block(b, shape, layer);
    head(b, shape, !is_roberta);
}

static const zf_field bert_fields[] = {
    ZF_FIELD("intermediate_size", SIZE, ffn),
    ZF_FIELD("type_vocab_size", COUNT, quirks.token_types),
    ZF_FIELD("add_cross_attention", FLAG, cross_attention),
    ZF_FIELD("hidden_act", ACTIVATION, activation_form),
    ZF_FIELD("layer_norm_eps", NUMBER, norm_epsilon),
    ZF_FIELD("hidden_dropout_prob", RATE, hidden_dropout),
    ZF_FIELD("attention_probs_dropout_prob", RATE, attention_dropout),
    {0},
};

static bool check_trainable(const json_t *config, const zf_shape *shape, zf_error *error) {
    const char *kind = "position_embedding_type";
    if (!zf_is_encoder(shape))
        return zf_field_refuse(config, "is_decoder", "this family trains only as an encoder",
                               error);
    if (zf_field_value(config, kind) && !zf_json_is_text(zf_field_value(config, kind), "absolute"))
        return zf_field_refuse(config, kind, "only absolute positions are supported", error);
    if (shape->quirks.token_types == 0)
        return zf_field_refuse(config, "type_vocab_size", "expected 1 or more", error);
    return !shape->positions_skip_padding ||
           (shape->padding_token >= 0 && zf_shape_most_tokens(shape) > 0) ||
           zf_field_refuse(config, "pad_token_id",
                           "RoBERTa's positions count on from it, within max_position_embeddings",
                           error);
}

/* The head's rate is no field of the family, because those are all spelt out on saving. */
static bool finish(const json_t *config, zf_shape *shape, zf_error *error) {
    static const zf_field head[] = {ZF_FIELD("classifier_dropout", RATE, classifier_dropout), {0}};
    bool decoder = false;
    if (!zf_field_flag(config, "is_decoder", &decoder, error))
        return false;
    if (decoder)
        shape->encoder_layers = 0;
    return zf_fields_read(config, (zf_fields){head}, shape, error);
}

// clang-format off
#define ENCODER(name, class, ...)                                                                  \
    {                                                                                              \
        .model_type = (name), .architectures = {[ZF_CLASSIFIER_HEAD] = (class)}, .build = build,   \
        .fields = {zf_usual_fields, bert_fields}, .stacks = ZF_ENCODER_ONLY, .finish = finish,     \
        .pads = true, .check_trainable = check_trainable,                                          \
        .defaults = {ZF_BIASED, .layers = 12, .hidden = 768, .heads = 12, .ffn = 3072,             \
                     .tied = true, .max_positions = 512, .positions = ZF_LEARNED_POSITIONS,        \
                     .norm_epsilon = 1e-12, .activation = ZF_GELU, .hidden_dropout = 0.1,          \
                     .attention_dropout = 0.1, .classifier_dropout = -1,                           \
                     .quirks = {.token_types = 2, .loss_type = ZF_LOSS_STAYS_NARROW,               \
                                .embedding_norm = true, .no_final_norm = true,                     \
                                .head_transform = true},                                           \
                     __VA_ARGS__},                                                                 \
    }
// clang-format on

const zf_family zf_bert_families[] = {
    ENCODER("bert", "BertForSequenceClassification", .vocab = 30522),
    ENCODER("roberta", "RobertaForSequenceClassification", .vocab = 50265, .padding_token = 1,
            .positions_skip_padding = true),
    {0},
};

/* OPT: learned positions and ReLU. OPT-350M has its norms after the residual sums, and a narrower
 * embedding, which it projects on the way in and out. */
#include <inttypes.h>

#include "model/family.h"

#define DECODER "model.decoder"
#define LAYER DECODER ".layers.%" PRId64 "."

static const zf_value none;

static bool is_projected(const zf_shape *shape) {
    return zf_shape_embedding_size(shape) != shape->hidden;
}

static int64_t add_position_table(zf_builder *b, const zf_shape *shape) {
    return zf_add_table(b, "embed_positions", shape->max_positions + shape->quirks.extra_positions);
}

static zf_value norm(zf_builder *b, const zf_shape *shape, zf_value in, const char *name) {
    return zf_add_norm(b, in, name, zf_shape_norm(shape, 0));
}

static zf_value add_to_stream(zf_builder *b, const zf_shape *shape, zf_value in, const char *name,
                              zf_value stream) {
    return zf_add_linear(b, in,
                         (zf_linear_settings){.modules = {{name, shape->hidden}},
                                              .has_bias = shape->output_bias,
                                              .dropout = shape->hidden_dropout,
                                              .addend = stream});
}

/* What transformers gives `layer`, which may be the head. A post-norm stream's gradient cannot
 * change in place, so it always starts from a node's result. */
static zf_value finish_input(zf_builder *b, const zf_shape *shape, int64_t layer, zf_value in) {
    if (layer > 0) {
        zf_set_prefix(b, LAYER, layer - 1);
        return shape->post_norm ? norm(b, shape, in, "final_layer_norm") : in;
    }
    if (!is_projected(shape))
        return shape->post_norm ? zf_add_scale(b, in, 1) : in;
    zf_set_prefix(b, DECODER ".");
    zf_value positions =
        zf_add_positions(b, add_position_table(b, shape), shape->quirks.extra_positions);
    return zf_add_linear(
        b, in,
        (zf_linear_settings){.modules = {{"project_in", shape->hidden}}, .addend = positions});
}

static void block(zf_builder *b, const zf_shape *shape, int64_t layer) {
    int64_t hidden = shape->hidden;
    zf_value stream = finish_input(b, shape, layer, zf_begin_block(b, DECODER ".layers"));
    zf_set_prefix(b, LAYER, layer);

    zf_value in = shape->post_norm ? stream : norm(b, shape, stream, "self_attn_layer_norm");
    zf_value qkv = zf_add_linear(b, in,
                                 (zf_linear_settings){.modules = {{"self_attn.q_proj", hidden},
                                                                  {"self_attn.k_proj", hidden},
                                                                  {"self_attn.v_proj", hidden}},
                                                      .has_bias = shape->qkv_bias});
    zf_value attended =
        zf_add_attention(b, zf_slice(qkv, 0, hidden), zf_slice(qkv, hidden, hidden),
                         zf_slice(qkv, 2 * hidden, hidden), zf_shape_attention(shape, layer));
    stream = add_to_stream(b, shape, attended, "self_attn.out_proj", stream);

    in = norm(b, shape, stream, shape->post_norm ? "self_attn_layer_norm" : "final_layer_norm");
    zf_value up = zf_add_linear(
        b, in, (zf_linear_settings){.modules = {{"fc1", shape->ffn}}, .has_bias = shape->mlp_bias});
    add_to_stream(b, shape, zf_add_activate(b, shape->activation, up, none), "fc2",
                  shape->post_norm ? in : stream);
}

static void build(zf_builder *b, const zf_shape *shape) {
    int64_t length = zf_shape_embedding_size(shape);
    zf_begin_embedding(b, DECODER);
    int64_t tokens = zf_add_narrow_table(b, "embed_tokens", shape->vocab, length);
    zf_builder_param(b, tokens)->padding_column = shape->padding_token;
    zf_add_embed(b, tokens, is_projected(shape) ? ZF_NO_PARAM : add_position_table(b, shape), 1);
    zf_offset_positions(b, shape->quirks.extra_positions);
    for (int64_t layer = 0; layer < shape->layers; layer++)
        block(b, shape, layer);

    zf_value out = zf_begin_head(b);
    int64_t table = zf_build_head_table(b, shape, tokens);
    out = finish_input(b, shape, shape->layers, out);
    zf_set_prefix(b, DECODER ".");
    if (!shape->quirks.no_final_norm)
        out = norm(b, shape, out, "final_layer_norm");
    if (is_projected(shape))
        out = zf_add_linear(b, out, (zf_linear_settings){.modules = {{"project_out", length}}});
    zf_add_head(b, out, table, 1);
}

static const zf_field opt_fields[] = {
    ZF_FIELD("ffn_dim", SIZE, ffn),
    ZF_FIELD("word_embed_proj_dim", SIZE, quirks.embedding_size),
    ZF_FIELD("enable_bias", FLAG, qkv_bias),
    ZF_FIELD("enable_bias", FLAG, output_bias),
    ZF_FIELD("enable_bias", FLAG, mlp_bias),
    ZF_FIELD("_remove_final_layer_norm", FLAG, quirks.no_final_norm),
    ZF_FIELD("activation_function", ACTIVATION, activation_form),
    ZF_FIELD("init_std", NUMBER, initializer_range),
    ZF_FIELD("dropout", RATE, hidden_dropout),
    {0},
};

static bool finish_opt(const json_t *config, zf_shape *shape, zf_error *error) {
    bool norm_first = true, affine = true;
    if (!zf_field_flag(config, "do_layer_norm_before", &norm_first, error) ||
        !zf_field_flag(config, "layer_norm_elementwise_affine", &affine, error))
        return false;
    shape->post_norm = !norm_first;
    shape->quirks.no_final_norm |= !norm_first;
    shape->quirks.plain_norms = !affine;
    return true;
}

static bool check_opt(const json_t *config, const zf_shape *shape, zf_error *error) {
    if (json_number_value(json_object_get(config, "layerdrop")) > 0)
        return zf_field_refuse(config, "layerdrop", "skipping layers is not supported", error);
    return !is_projected(shape) ||
           (shape->post_norm && shape->quirks.embedding_size < shape->hidden) ||
           zf_field_refuse(config, "word_embed_proj_dim",
                           "expected hidden_size, or less without do_layer_norm_before", error);
}

const zf_family zf_opt_families[] = {
    {
        .model_type = "opt",
        .architectures = {"OPTForCausalLM", "OPTForSequenceClassification"},
        .build = build,
        .check_trainable = check_opt,
        .pads = true,
        .fields = {zf_usual_fields, opt_fields},
        .defaults = {ZF_BIASED, .layers = 12, .hidden = 768, .heads = 12, .tied = true,
                     .hidden_dropout = 0.1, .ffn = 3072, .vocab = 50272, .max_positions = 2048,
                     .positions = ZF_LEARNED_POSITIONS, .activation_form = ZF_RECTIFIER,
                     .activation = ZF_RELU, .norm_epsilon = 1e-5, .padding_token = 1,
                     .quirks = {.extra_positions = 2, .wide_softmax = true}},
        .finish = finish_opt,
    },
    {0},
};

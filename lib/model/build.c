#include "model/build.h"

#include "model/family.h"
#include "model/objective.h"
#include "model/rope_table.h"

zf_graph zf_shape_graph(const zf_shape *shape, zf_dtype type) {
    ZF_REQUIRE(shape->why_untrainable[0] == '\0');
    zf_builder *builder = zf_builder_new(type, shape->hidden, shape->initializer_range);
    shape->family->build(builder, shape);
    zf_graph graph = zf_builder_finish(builder);
    graph.regresses = zf_objective_of(shape)->regresses;
    return graph;
}

zf_params zf_shape_params(const zf_shape *shape) {
    zf_graph graph = zf_shape_graph(shape, ZF_FP32);
    zf_params params = graph.params;
    graph.params.items = NULL;
    zf_graph_free(&graph);
    return params;
}

zf_graph zf_model_graph(const zf_model *model, zf_dtype type) {
    zf_graph graph = zf_shape_graph(&model->shape, type);
    zf_tune_graph(&graph, &model->tuning);
    return graph;
}

zf_params zf_saved_params(const zf_model *model) {
    zf_graph graph = zf_model_graph(model, ZF_FP32);
    zf_params saved = {graph.params.items, 0};
    for (int64_t i = 0, offset = 0; i < graph.params.count; i++) {
        zf_param param = graph.params.items[i];
        if (!zf_is_saved(model, &param))
            continue;
        param.offset = offset;
        offset += param.columns * param.length;
        saved.items[saved.count++] = param;
    }
    graph.params.items = NULL;
    zf_graph_free(&graph);
    return saved;
}

zf_tuned_count zf_count_tuned(const zf_model *model) {
    zf_graph graph = zf_model_graph(model, ZF_FP32);
    zf_tuned_count count = {0};
    for (int64_t i = 0; i < graph.params.count; i++) {
        const zf_param *param = &graph.params.items[i];
        count.trained += !param->is_frozen * param->columns * param->length;
        count.saved += zf_is_saved(model, param) * param->columns * param->length;
    }
    zf_graph_free(&graph);
    return count;
}

zf_norm_settings zf_shape_norm(const zf_shape *shape, int64_t width) {
    return (zf_norm_settings){shape->norm == ZF_LAYER_NORM, shape->norm_epsilon, width,
                              shape->norm_offset, .has_no_weight = shape->quirks.plain_norms};
}

zf_attention_settings zf_shape_attention(const zf_shape *shape, int64_t layer) {
    zf_layer_shape sizes = zf_shape_layer(shape, layer);
    return (zf_attention_settings){.head_size = sizes.head_size,
                                   .window = sizes.window,
                                   .scale = shape->scales.attention,
                                   .rope = zf_rope_rotation(shape, layer),
                                   .is_bidirectional = !sizes.causal,
                                   .cap = shape->score_cap,
                                   .dropout = shape->attention_dropout,
                                   .sinks =
                                       shape->quirks.attention_sinks ? "self_attn.sinks" : NULL};
}

zf_value zf_build_normed_sum(zf_builder *builder, const zf_shape *shape, zf_value in,
                             const char *name, zf_value stream) {
    zf_norm_settings norm = zf_shape_norm(shape, 0);
    norm.addend = stream;
    return zf_add_norm(builder, in, name, norm);
}

static int64_t add_untied_head(zf_builder *builder, const zf_shape *shape) {
    const zf_objective *objective = zf_objective_of(shape);
    int64_t index = zf_add_narrow_table(builder, objective->head_name, zf_shape_head_columns(shape),
                                        zf_shape_embedding_size(shape));
    zf_param *head = zf_builder_param(builder, index);
    head->is_selected = !objective->head_is_dense;
    head->is_by_token = !objective->has_classes;
    head->is_classifier = objective->has_classes;
    head->is_new = shape->has_new_head;
    return index;
}

int64_t zf_build_head_table(zf_builder *builder, const zf_shape *shape, int64_t tokens) {
    return zf_shape_shares_head(shape) ? tokens : add_untied_head(builder, shape);
}

void zf_build_head(zf_builder *builder, const zf_shape *shape, const char *norm, int64_t tokens) {
    zf_value stream = zf_begin_head(builder);
    int64_t table = zf_build_head_table(builder, shape, tokens);
    zf_value normed = zf_add_norm(builder, stream, norm, zf_shape_norm(shape, 0));
    bool is_language = shape->head == ZF_LANGUAGE_HEAD;
    zf_add_head(builder, normed, table, is_language ? shape->scales.logits : 1);
    zf_cap_logits(builder, is_language ? shape->logit_cap : 0);
}

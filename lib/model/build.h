/* From a shape that zf can train to its graph, by its family's builder. */
#ifndef ZF_MODEL_BUILD_H
#define ZF_MODEL_BUILD_H

#include "graph/builder.h"
#include "model/model.h"

zf_graph zf_shape_graph(const zf_shape *shape, zf_dtype type);

/* Only the graph's parameters, for reading and writing files. */
zf_params zf_shape_params(const zf_shape *shape);

/* The graph of a model as it is tuned. */
zf_graph zf_model_graph(const zf_model *model, zf_dtype type);

/* A run saves all of a model, or else its adapter. */
static inline bool zf_is_saved(const zf_model *model, const zf_param *param) {
    return model->tuning.lora.rank == 0 || param->is_in_adapter;
}

/* Those parameters, with offsets that count them alone. */
zf_params zf_saved_params(const zf_model *model);

typedef struct {
    int64_t trained, saved; /* elements */
} zf_tuned_count;

zf_tuned_count zf_count_tuned(const zf_model *model);

/* The rest is for builders. */

/* The shape's kind of norm, over each `width` elements; with 0, over all. */
zf_norm_settings zf_shape_norm(const zf_shape *shape, int64_t width);
zf_attention_settings zf_shape_attention(const zf_shape *shape, int64_t layer);

/* stream + norm(in), for blocks that normalise what they add. */
zf_value zf_build_normed_sum(zf_builder *builder, const zf_shape *shape, zf_value in,
                             const char *name, zf_value stream);

/* The last layer: the final norm, by its whole name, and the objective's head. `tokens` is the
 * token embedding, which is the head too if the shape ties them. */
void zf_build_head(zf_builder *builder, const zf_shape *shape, const char *norm, int64_t tokens);

/* For a last layer of another form: just its table, which comes before its other parameters. */
int64_t zf_build_head_table(zf_builder *builder, const zf_shape *shape, int64_t tokens);

#endif

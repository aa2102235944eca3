#include "model/shape.h"

#include "base/integers.h"
#include "base/memory.h"

/* Gemma 4 gives its full-attention layers larger heads, and its last layers a wider MLP. */
static void apply_quirks(const zf_shape *shape, int64_t index, zf_layer_shape *layer) {
    const zf_quirks *quirks = &shape->quirks;
    if (!shape->slides[index] && quirks->full_head_size > 0)
        layer->head_size = layer->value_size = quirks->full_head_size;
    if (!shape->slides[index] && quirks->full_kv_heads > 0)
        layer->kv_heads = quirks->full_kv_heads;
    if (quirks->wide_shared_mlp && index >= shape->layers - quirks->shared_kv_layers)
        layer->ffn *= 2;
}

zf_layer_shape zf_shape_layer(const zf_shape *shape, int64_t layer) {
    enum { NORMS_BETWEEN_MLP_AND_EXPERTS = 3 };
    bool causal = layer >= shape->encoder_layers, sparse = shape->sparse[layer];
    zf_layer_shape result = {
        .heads = shape->heads,
        .kv_heads = shape->kv_heads,
        .head_size = shape->head_size,
        .value_size = shape->latent.kv_rank > 0 ? shape->latent.value_size : shape->head_size,
        .window = shape->slides[layer] ? shape->window : 0,
        .ffn = sparse && !shape->experts.beside_mlp ? 0 : shape->ffn,
        .norms = shape->block_norms,
        .causal = causal,
        .cross_attention = causal && shape->cross_attention,
        .sparse = sparse,
        .recurs = shape->recurs[layer],
    };
    result.norms += result.cross_attention + (shape->quirks.layer_input_size > 0);
    if (sparse && shape->experts.beside_mlp)
        result.norms += NORMS_BETWEEN_MLP_AND_EXPERTS;
    apply_quirks(shape, layer, &result);
    return result;
}

/* Lists the modules of a layer. One with no inputs or no outputs is left out, so what few families
 * have needs no condition. Sizes saturate, so that an absurd shape shows in its total. */
typedef struct {
    zf_modules list;
    const zf_shape *shape;
    zf_model_part part; /* of the linear modules and tables that are added next */
} listing;

static void add(listing *to, zf_module module) {
    ZF_REQUIRE(to->list.count < ZF_COUNT(to->list.items));
    if (module.inputs > 0 && module.outputs > 0)
        to->list.items[to->list.count++] = module;
}

static void linear(listing *to, int64_t inputs, int64_t outputs, bool bias) {
    add(to, (zf_module){to->part, ZF_LINEAR_MODULE, inputs, outputs, 1, bias});
}

static void table(listing *to, int64_t rows, int64_t width) {
    add(to, (zf_module){to->part, ZF_TABLE_MODULE, rows, width, 1, false});
}

static void vector(listing *to, int64_t size) {
    add(to, (zf_module){to->part, ZF_VECTOR_MODULE, 1, size, 1, false});
}

static void norm(listing *to, int64_t size) {
    bool bias = to->shape->norm == ZF_LAYER_NORM;
    if (!to->shape->quirks.plain_norms)
        add(to, (zf_module){ZF_IN_NORMS, ZF_VECTOR_MODULE, 1, size, 1, bias});
}

int64_t zf_shape_embedding_size(const zf_shape *shape) {
    return shape->quirks.embedding_size > 0 ? shape->quirks.embedding_size : shape->hidden;
}

static void add_embeddings(listing *to) {
    const zf_shape *shape = to->shape;
    const zf_quirks *quirks = &shape->quirks;
    to->part = ZF_IN_EMBEDDING;
    table(to, shape->vocab, zf_shape_embedding_size(shape));
    if (shape->positions == ZF_LEARNED_POSITIONS)
        table(to, shape->max_positions + quirks->extra_positions, shape->hidden);
    table(to, quirks->token_types, shape->hidden);
    if (quirks->embedding_norm)
        norm(to, shape->hidden);
    if (zf_shape_embedding_size(shape) != shape->hidden)
        linear(to, zf_shape_embedding_size(shape), shape->hidden, false);
    int64_t layer_inputs = shape->layers * quirks->layer_input_size;
    table(to, quirks->layer_input_vocab, layer_inputs);
    linear(to, shape->hidden, layer_inputs, false);
    norm(to, quirks->layer_input_size);
}

static void add_indexer(listing *to) {
    const zf_shape *shape = to->shape;
    const zf_latent *latent = &shape->latent;
    int64_t size = latent->index_head_size;
    linear(to, latent->query_rank, latent->index_heads * size, false);
    linear(to, shape->hidden, size, false);
    linear(to, shape->hidden, latent->index_heads, false);
    add(to, (zf_module){ZF_IN_NORMS, ZF_VECTOR_MODULE, 1, size, 1, true});
}

static void add_latent_projections(listing *to, int64_t layer) {
    const zf_shape *shape = to->shape;
    const zf_latent *latent = &shape->latent;
    int64_t query_inputs = latent->query_rank > 0 ? latent->query_rank : shape->hidden;
    linear(to, shape->hidden, latent->query_rank, shape->qkv_bias);
    norm(to, latent->query_rank);
    linear(to, query_inputs, zf_multiply(shape->heads, shape->head_size), false);
    linear(to, shape->hidden, latent->kv_rank + latent->rope_size, shape->qkv_bias);
    norm(to, latent->kv_rank);
    linear(to, latent->kv_rank, zf_multiply(shape->heads, latent->plain_size + latent->value_size),
           false);
    if (!latent->borrows_index[layer])
        add_indexer(to);
}

static void add_projections(listing *to, const zf_layer_shape *sizes, int64_t layer) {
    const zf_shape *shape = to->shape;
    const zf_quirks *quirks = &shape->quirks;
    bool has_keys = layer < shape->layers - quirks->shared_kv_layers;
    int64_t queries = zf_multiply(sizes->heads, sizes->head_size);
    int64_t keys = has_keys ? zf_multiply(sizes->kv_heads, sizes->head_size) : 0;
    int64_t values = quirks->full_values_are_keys && !shape->slides[layer] ? 0 : keys;
    if (shape->fused_qkv) {
        linear(to, shape->hidden, zf_add(queries, zf_add(keys, values)), shape->qkv_bias);
    } else {
        linear(to, shape->hidden, zf_multiply(queries, 1 + quirks->gated_attention),
               shape->qkv_bias);
        linear(to, shape->hidden, keys, shape->qkv_bias);
        linear(to, shape->hidden, values, shape->qkv_bias);
    }
    if (shape->qk_norm) {
        norm(to, quirks->wide_qk_norm ? queries : sizes->head_size);
        norm(to, quirks->wide_qk_norm ? keys : zf_min(keys, sizes->head_size));
    }
}

static void add_attention(listing *to, const zf_layer_shape *sizes, int64_t layer) {
    const zf_shape *shape = to->shape;
    if (shape->latent.kv_rank > 0)
        add_latent_projections(to, layer);
    else
        add_projections(to, sizes, layer);
    linear(to, zf_multiply(sizes->heads, sizes->value_size), shape->hidden, shape->output_bias);
    if (shape->quirks.attention_sinks)
        vector(to, sizes->heads);
}

static void add_delta_net(listing *to) {
    const zf_shape *shape = to->shape;
    zf_delta_heads heads = shape->delta_net.heads;
    int64_t values = heads.value_heads * heads.value_size;
    int64_t qkv = zf_add(zf_multiply(2, heads.key_heads * heads.key_size), values);
    linear(to, shape->hidden, qkv, false);
    linear(to, shape->hidden, values, false);
    for (int gate = 0; gate < 2; gate++) {
        linear(to, shape->hidden, heads.value_heads, false);
        vector(to, heads.value_heads);
    }
    vector(to, zf_multiply(qkv, shape->delta_net.taps));
    norm(to, heads.value_size);
    linear(to, values, shape->hidden, false);
}

static void add_mlp(listing *to, int64_t width) {
    const zf_shape *shape = to->shape;
    bool fused = shape->gated_mlp && shape->quirks.fused_gate_up;
    if (shape->gated_mlp && !fused)
        linear(to, shape->hidden, width, shape->mlp_bias);
    linear(to, shape->hidden, zf_multiply(width, fused ? 2 : 1), shape->mlp_bias);
    linear(to, width, shape->hidden, shape->mlp_bias);
}

static void add_experts(listing *to) {
    const zf_shape *shape = to->shape;
    const zf_experts *experts = &shape->experts;
    add_mlp(to, experts->shared_ffn);
    to->part = ZF_IN_ROUTER;
    linear(to, shape->hidden, experts->count, experts->router_bias);
    if (experts->shared_gate)
        linear(to, shape->hidden, 1, false);
    if (experts->router_scales) {
        vector(to, shape->hidden);
        vector(to, experts->count);
    }
    int64_t up = shape->gated_mlp ? 2 * experts->ffn : experts->ffn;
    add(to, (zf_module){ZF_IN_EXPERTS, ZF_LINEAR_MODULE, shape->hidden, up, experts->count,
                        experts->bias});
    add(to, (zf_module){ZF_IN_EXPERTS, ZF_LINEAR_MODULE, experts->ffn, shape->hidden,
                        experts->count, experts->bias});
}

static void add_layer(listing *to, int64_t layer) {
    const zf_shape *shape = to->shape;
    zf_layer_shape sizes = zf_shape_layer(shape, layer);
    norm(to, shape->hidden);
    to->part = ZF_IN_ATTENTION;
    if (sizes.recurs)
        add_delta_net(to);
    else
        add_attention(to, &sizes, layer);
    if (sizes.cross_attention)
        add_attention(to, &sizes, layer);
    if (shape->positions == ZF_RELATIVE_POSITIONS && (layer == 0 || layer == shape->encoder_layers))
        table(to, shape->quirks.position_buckets, shape->heads);
    for (int64_t i = 1; i < sizes.norms; i++)
        norm(to, shape->hidden);
    to->part = ZF_IN_MLP;
    add_mlp(to, sizes.ffn);
    linear(to, shape->hidden, shape->quirks.layer_input_size, false);
    linear(to, shape->quirks.layer_input_size, shape->hidden, false);
    if (sizes.sparse)
        add_experts(to);
    if (layer + 1 == shape->encoder_layers && layer + 1 < shape->layers)
        norm(to, shape->hidden);
}

static void add_language_head(listing *to) {
    const zf_shape *shape = to->shape;
    if (!shape->tied)
        table(to, shape->vocab, zf_shape_embedding_size(shape));
    if (!shape->quirks.head_transform)
        return;
    linear(to, shape->hidden, shape->hidden, true);
    norm(to, shape->hidden);
    /* The bias on the logits has two names, which tying makes one. */
    for (int i = shape->tied; i < 2; i++)
        vector(to, shape->vocab);
}

/* A model with an encoder pools the sequence through a dense layer first. */
static void add_classifier(listing *to) {
    const zf_shape *shape = to->shape;
    if (shape->encoder_layers > 0) {
        linear(to, shape->hidden, shape->hidden, true);
        linear(to, zf_shape_embedding_size(shape), shape->labels, true);
    } else {
        table(to, shape->labels, zf_shape_embedding_size(shape));
    }
}

static void add_head(listing *to) {
    const zf_shape *shape = to->shape;
    to->part = ZF_IN_HEAD;
    if (zf_shape_embedding_size(shape) != shape->hidden)
        linear(to, shape->hidden, zf_shape_embedding_size(shape), false);
    if (shape->head == ZF_LANGUAGE_HEAD)
        add_language_head(to);
    else
        add_classifier(to);
    if (!shape->quirks.no_final_norm)
        norm(to, shape->hidden);
}

zf_modules zf_shape_modules(const zf_shape *shape, int64_t layer) {
    listing to = {.shape = shape};
    if (layer < 0)
        add_embeddings(&to);
    else if (layer < shape->layers)
        add_layer(&to, layer);
    else
        add_head(&to);
    return to.list;
}

static void count_module(zf_parameter_count *count, const zf_module *module, int64_t top_k) {
    int64_t weights = zf_multiply(module->inputs, module->outputs);
    int64_t each = zf_add(weights, module->has_bias ? module->outputs : 0);
    int64_t all = zf_multiply(each, module->copies);
    int64_t visited = module->part == ZF_IN_EXPERTS ? top_k : 1;
    count->parts[module->part] = zf_add(count->parts[module->part], all);
    count->total = zf_add(count->total, all);
    count->active = zf_add(count->active, zf_multiply(each, visited));
    if (module->kind == ZF_LINEAR_MODULE)
        count->multiplied = zf_add(count->multiplied, zf_multiply(weights, visited));
    count->largest_tensor = zf_max(count->largest_tensor, zf_multiply(weights, module->copies));
    count->tensors += 1 + module->has_bias;
}

zf_parameter_count zf_shape_count(const zf_shape *shape, int64_t first, int64_t last) {
    zf_parameter_count count = {0};
    for (int64_t layer = first; layer <= last; layer++) {
        zf_modules modules = zf_shape_modules(shape, layer);
        for (int64_t i = 0; i < modules.count; i++)
            count_module(&count, &modules.items[i], shape->experts.top_k);
    }
    if (last == shape->layers && shape->head == ZF_LANGUAGE_HEAD)
        count.multiplied =
            zf_add(count.multiplied, zf_multiply(shape->vocab, zf_shape_embedding_size(shape)));
    return count;
}

int64_t zf_shape_parameters(const zf_shape *shape) {
    return zf_shape_count(shape, -1, shape->layers).total;
}

#include "graph/tuning.h"

#include <stddef.h>

#include "graph/builder.h"

static void freeze(zf_graph *graph, const zf_tuning *tuning) {
    graph->lowest_trained = graph->blocks + 1;
    for (int64_t i = graph->params.count - 1; i >= 0; i--) {
        zf_param *param = &graph->params.items[i];
        param->is_frozen |= tuning->freezes_all || zf_any_names_part(tuning->freeze, param->name);
        param->is_nf4 = tuning->quantizes && param->is_frozen && param->kind == ZF_MATRIX &&
                        param->role == ZF_BASE && !param->is_router;
        param->is_tied &= param->role == ZF_BASE || !param->is_frozen; /* the head reads the copy */
        graph->has_frozen |= param->is_frozen;
        if (param->is_frozen)
            param->device_offset = 0;
        else
            graph->lowest_trained = param->layer;
    }
}

/* Frozen and trained weights are kept apart, so modules of both kinds cannot share a GEMM. */
static void tune_linear(zf_graph_node *node, zf_param *params) {
    int64_t each = zf_params_a_module(node), count = node->as.linear.modules * each;
    bool is_mixed = node->frozen != 0 && node->frozen != (1 << count) - 1;
    node->as.linear.is_split = is_mixed && node->as.linear.modules > 1;
    node->as.linear.needs_input = false;
    for (int64_t i = 0, along = 0; i < count; i++) {
        zf_param *param = &params[node->weight + i];
        if (node->as.linear.is_split) {
            param->device_offset = param->is_frozen ? 0 : param->offset;
            param->stride = param->length;
        } else if (param->is_frozen) {
            param->device_offset = along;
        }
        along += i % each == each - 1 ? param->length : 0;
        node->as.linear.needs_input |= param->kind == ZF_MATRIX && !param->is_frozen;
    }
}

/* Frozen A matrices form one array, as trained ones do. */
static void tune_adapter(zf_graph_node *node, zf_param *params) {
    zf_param *a = &params[node->adapter];
    node->as.linear.needs_input |= !a->is_frozen;
    for (int64_t i = 0; a->is_frozen && a[i].role == ZF_LORA_A; i++)
        a[i].device_offset = i * a->columns * a->length;
}

static int64_t params_of(const zf_graph_node *node) {
    if (node->kind == ZF_NODE_LINEAR)
        return node->as.linear.modules * zf_params_a_module(node);
    return (node->weight != ZF_NO_PARAM) + (node->bias != ZF_NO_PARAM);
}

static void tune_layer(zf_graph *graph, int64_t index) {
    zf_layer *layer = &graph->layers[index + 1];
    zf_param *params = &graph->params.items[layer->first_param];
    zf_subgraph draft = *layer->subgraph;
    draft.has_backward = index >= graph->lowest_trained;
    zf_adapt_nodes(graph, index, &draft);
    for (zf_graph_node *node = draft.nodes; node < draft.nodes + draft.node_count; node++) {
        for (int64_t i = 0; i < params_of(node); i++)
            node->frozen |= params[node->weight + i].is_frozen << i;
        if (node->kind == ZF_NODE_LINEAR)
            tune_linear(node, params);
        if (zf_is_adapted(node))
            tune_adapter(node, params);
    }
    layer->subgraph = zf_graph_add_subgraph(graph, &draft);
}

/* Closes the gaps that frozen parameters leave among the trained ones. */
static void number_trained(zf_graph *graph) {
    int64_t trained = 0;
    for (zf_layer *layer = graph->layers; layer < graph->layers + graph->blocks + 2; layer++) {
        layer->trained_offset = trained;
        for (int64_t i = 0; i < layer->param_count; i++) {
            zf_param *param = &graph->params.items[layer->first_param + i];
            if (param->is_frozen)
                continue;
            param->device_offset += trained - param->offset;
            trained += param->columns * param->length;
        }
    }
}

void zf_tune_graph(zf_graph *graph, const zf_tuning *tuning) {
    if (!tuning->freeze && !tuning->freezes_all && tuning->lora.rank == 0)
        return;
    if (tuning->lora.rank > 0)
        zf_add_adapter_params(graph, &tuning->lora);
    zf_graph untuned = {.subgraphs = graph->subgraphs, .subgraph_count = graph->subgraph_count};
    graph->subgraphs = NULL;
    graph->subgraph_count = 0;
    freeze(graph, tuning);
    for (int64_t layer = -1; layer <= graph->blocks; layer++)
        tune_layer(graph, layer);
    number_trained(graph);
    zf_graph_free(&untuned);
}

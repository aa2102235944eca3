#include "graph/cache.h"

#include "base/integers.h"

enum { ALIGNMENT = 16 };

static int64_t node_bytes(const zf_graph_node *node, zf_dtype type, zf_cache_size size) {
    int64_t element = zf_dtype_bytes(type);
    switch (node->kind) {
    case ZF_NODE_ATTENTION:
        return zf_multiply(size.rows, 2 * node->in[1].width * element);
    case ZF_NODE_CONVOLVE:
        return zf_multiply(size.slots, node->as.convolve.taps * node->out.width * element);
    case ZF_NODE_DELTA_RULE:
        return zf_multiply(size.slots, node->as.delta_rule.key_size * node->out.width *
                                           zf_dtype_bytes(ZF_FP32));
    default:
        return 0;
    }
}

int64_t zf_cache_offset(const zf_graph *graph, int64_t layer, int64_t nodes, zf_cache_size size) {
    const zf_graph_node *first = zf_graph_layer(graph, layer)->subgraph->nodes;
    int64_t bytes = 0;
    for (const zf_graph_node *node = first; node < first + nodes; node++)
        bytes = zf_round_up(zf_add(bytes, node_bytes(node, graph->type, size)), ALIGNMENT);
    return bytes;
}

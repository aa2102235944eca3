/* out [T][n] = in [T][k] x W [k][n] */
#include "graph/nodes/adapter.h"

/* The modules that one GEMM computes: all of a node's, unless it is split. */
typedef struct {
    int64_t module, modules;
    zf_value out;
    zf_param_address weight, bias;
} linear_part;

/* Moves `part`, which starts as {0}, on. */
static bool next_part(const zf_frame *frame, const zf_graph_node *node, linear_part *part) {
    int64_t module = part->module + part->modules, skipped = module * zf_params_a_module(node);
    if (module == node->as.linear.modules)
        return false;
    bool is_split = node->as.linear.is_split;
    int64_t length = zf_layer_param(frame->graph, frame->layer, node->weight + skipped)->length;
    *part = (linear_part){
        module, is_split ? 1 : node->as.linear.modules,
        .out = {node->out.activation, part->out.first + part->out.width,
                is_split ? length : node->out.width},
        .weight = zf_param_at(frame, node->weight + skipped),
        .bias = zf_param_at(frame, node->bias == ZF_NO_PARAM ? ZF_NO_PARAM : node->bias + skipped)};
    return true;
}

static void linear_forward(const zf_frame *frame, const zf_graph_node *node) {
    zf_dtype type = frame->graph->type;
    zf_value addend = node->in[ZF_ADDEND];
    for (linear_part part = {0}; next_part(frame, node, &part); addend.first += part.out.width)
        ZF_EMIT(frame, gemm, .type = type, .c_type = type, .m = frame->tokens, .n = part.out.width,
                .k = node->in[0].width, .a = zf_value_at(frame, node->in[0]),
                .b = part.weight.weights, .bias = part.bias.weights, .scale = (float)node->scale,
                .addend = zf_value_at(frame, addend), .c = zf_value_at(frame, part.out),
                .c_stride = node->out.width);
    if (zf_is_adapted(node))
        zf_adapter_forward(frame, node);
}

/* d_in [T][k] = d_out [T][n] x W', and the bias's gradient is the sum of d_out's rows. */
static void linear_backward(const zf_frame *frame, const zf_graph_node *node) {
    zf_dtype type = frame->graph->type;
    void *d_in = zf_gradient_at(frame, node->in[0]);
    for (linear_part part = {0}; next_part(frame, node, &part);) {
        const void *d_out = zf_gradient_at(frame, part.out);
        if (part.bias.gradient)
            ZF_EMIT(frame, sum_rows, .type = type, .rows = frame->tokens, .width = part.out.width,
                    .stride = node->out.width, .d_out = d_out, .scale = (float)node->scale,
                    .accumulate = frame->accumulates, .sums = part.bias.gradient);
        ZF_EMIT(
            frame, gemm, .type = type, .c_type = type, .m = frame->tokens, .n = node->in[0].width,
            .k = part.out.width, .a = d_out, .a_stride = node->out.width, .b = part.weight.weights,
            .transpose_b = true, .scale = (float)node->scale,
            .addend = zf_adds_to_gradient(frame, node) || part.module > 0 ? d_in : NULL, .c = d_in);
    }
    if (zf_is_adapted(node))
        zf_adapter_backward(frame, node);
}

/* dW [k][n] = in' x d_out */
static void linear_weight_gradient(const zf_frame *frame, const zf_graph_node *node) {
    for (linear_part part = {0}; next_part(frame, node, &part);) {
        float *d_weight = part.weight.gradient;
        if (d_weight)
            ZF_EMIT(frame, gemm, .type = frame->graph->type, .c_type = ZF_FP32,
                    .m = node->in[0].width, .n = part.out.width, .k = frame->tokens,
                    .a = zf_value_at(frame, node->in[0]), .transpose_a = true,
                    .b = zf_gradient_at(frame, part.out), .b_stride = node->out.width,
                    .scale = (float)node->scale, .addend = frame->accumulates ? d_weight : NULL,
                    .c = d_weight);
    }
    if (zf_is_adapted(node))
        zf_adapter_weight_gradient(frame, node);
}

const zf_node_rules zf_linear_rules = {linear_forward, linear_backward, linear_weight_gradient,
                                       zf_adapter_workspace};

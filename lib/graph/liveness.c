/* Four rules decide what a layer stores, and where:
 *
 * 1. An activation is saved if a backward reads it. The exception is the result of a norm or of an
 *    activation function that only feeds a GEMM: backward computes that again.
 * 2. A node's addend has the same gradient as its result, so the residual stream needs only one.
 * 3. An activation function's backward overwrites its inputs with their gradients.
 * 4. Everything else is scratch. An activation and its gradient are alive across the same nodes,
 *    one in forward and one in backward, so they share a place. Those that are never alive together
 *    share one too.
 *
 * For Llama, in elements a token: saved are qkv, attention's result, the residual after attention
 * and gate_up; scratch is the MLP's intermediate. */
#include "graph/liveness.h"

#include "base/error.h"
#include "base/integers.h"

/* What the nodes do with one activation. */
typedef struct {
    int64_t first_node, last_node;      /* across which it is alive */
    int64_t scratch_begin, scratch_end; /* in bytes a token */
    int64_t readers, unread_width;
    bool is_reduced; /* it is an adapter's, which its node can write without its result */
    bool is_needed_in_backward, gradient_is_in_place, gradient_is_the_streams;
} uses;

/* Any other node overwrites its input, or the input's gradient. */
static bool can_share_input(const zf_graph_node *node) {
    return node->kind == ZF_NODE_NORM || node->kind == ZF_NODE_LINEAR;
}

/* Has the earlier readers of a node's input add to its gradient. False if there are none. */
static bool share_input(zf_subgraph *subgraph, const zf_graph_node *node, const zf_value *value) {
    bool is_shared = false;
    for (const zf_graph_node *other = subgraph->nodes; other <= node; other++)
        for (const zf_value *in = other->in; in < other->in + ZF_MOST_INPUTS; in++) {
            if (in == value || in->activation != value->activation ||
                in->first >= value->first + value->width || value->first >= in->first + in->width)
                continue;
            ZF_REQUIRE(other != node && in != &other->in[ZF_ADDEND]);
            ZF_REQUIRE(can_share_input(other) && can_share_input(node));
            ZF_REQUIRE(in->first == value->first && in->width == value->width);
            is_shared = subgraph->accumulates[other - subgraph->nodes] = true;
        }
    return is_shared;
}

/* The head's backward follows its forward at once. */
static bool backward_reads_input(const zf_graph_node *node) {
    return node->kind == ZF_NODE_LINEAR ? node->as.linear.needs_input : node->kind != ZF_NODE_HEAD;
}

static void note_reader(zf_subgraph *subgraph, uses *all, int64_t index, int input) {
    const zf_graph_node *node = &subgraph->nodes[index];
    uses *use = &all[node->in[input].activation];
    bool is_in_place = node->kind == ZF_NODE_ACTIVATE;
    ZF_REQUIRE(use->readers == 0 || use->gradient_is_in_place == is_in_place);
    ZF_REQUIRE(can_share_input(node) || subgraph->nodes[use->first_node].kind != ZF_NODE_ATTENTION);
    ZF_REQUIRE(input != ZF_ADDEND || use->gradient_is_the_streams);
    if (!share_input(subgraph, node, &node->in[input]))
        use->unread_width -= node->in[input].width;
    use->last_node = index;
    use->readers++;
    use->is_needed_in_backward |= backward_reads_input(node);
    use->gradient_is_in_place = is_in_place;
}

static void list_uses(zf_subgraph *subgraph, uses *all) {
    all[ZF_INPUT_ACTIVATION].gradient_is_the_streams = true;
    for (int64_t i = 0; i < subgraph->node_count; i++) {
        const zf_graph_node *node = &subgraph->nodes[i];
        for (int input = 0; input < ZF_MOST_INPUTS; input++)
            if (node->in[input].activation)
                note_reader(subgraph, all, i, input);
        all[node->out.activation] =
            (uses){.first_node = i,
                   .unread_width = node->out.width,
                   .is_needed_in_backward = node->kind == ZF_NODE_ATTENTION,
                   .gradient_is_the_streams =
                       node->in[ZF_ADDEND].activation || node->kind == ZF_NODE_EMBED};
        all[node->logsumexp.activation] =
            (uses){.first_node = i, .last_node = i, .is_needed_in_backward = true};
        if (zf_is_adapted(node))
            all[node->as.linear.reduced.activation] = (uses){.first_node = i,
                                                             .last_node = i,
                                                             .is_reduced = true,
                                                             .is_needed_in_backward = true,
                                                             .gradient_is_in_place = true};
    }
}

/* The GEMM's weight gradient then waits for the backward of the node before, which must not
 * overwrite the GEMM's own gradient meanwhile. */
static void choose_recomputed(zf_subgraph *subgraph, uses *all) {
    for (int64_t i = 1; i < subgraph->node_count; i++) {
        const zf_graph_node *writer = &subgraph->nodes[i - 1], *reader = &subgraph->nodes[i];
        int64_t between = writer->out.activation;
        bool is_cheap = writer->kind == ZF_NODE_ACTIVATE ||
                        (writer->kind == ZF_NODE_NORM && !reader->in[ZF_ADDEND].activation);
        if (!is_cheap || reader->kind != ZF_NODE_LINEAR || reader->in[0].activation != between ||
            all[between].readers > 1 || !reader->as.linear.needs_input)
            continue;
        subgraph->activations[between].is_recomputed = true;
        uses *source = &all[writer->in[0].activation];
        source->last_node = zf_max(source->last_node, i);
    }
}

/* First fit. Activations are numbered in the order in which they come alive. */
static zf_area_offset take_scratch(zf_subgraph *subgraph, uses *all, uses *use, int64_t bytes) {
    int64_t begin = 0;
    for (const uses *other = all; other < use;) {
        bool collides = other->last_node >= use->first_node && begin < other->scratch_end &&
                        other->scratch_begin < begin + bytes;
        begin = collides ? other->scratch_end : begin;
        other = collides ? all : other + 1;
    }
    use->scratch_begin = begin;
    use->scratch_end = begin + bytes;
    subgraph->scratch_bytes = zf_max(subgraph->scratch_bytes, use->scratch_end);
    return (zf_area_offset){ZF_SCRATCH, begin};
}

static void place(zf_subgraph *subgraph, uses *all, int64_t index, zf_dtype type) {
    zf_activation *activation = &subgraph->activations[index];
    uses *use = &all[index];
    int64_t bytes = activation->width * zf_dtype_bytes(type);
    ZF_REQUIRE(use->unread_width == 0); /* or nothing would write that part's gradient */
    bool is_saved =
        subgraph->has_backward && use->is_needed_in_backward && !activation->is_recomputed;
    bool has_own_gradient =
        use->readers > 0 && !use->gradient_is_in_place && !use->gradient_is_the_streams;
    if (!is_saved || has_own_gradient)
        activation->place = activation->gradient = take_scratch(subgraph, all, use, bytes);
    if (is_saved) {
        activation->place = (zf_area_offset){ZF_SAVED, subgraph->saved_bytes};
        subgraph->saved_bytes += bytes;
        subgraph->saving_nodes = zf_max(subgraph->saving_nodes, use->first_node + !use->is_reduced);
    }
    if (use->gradient_is_in_place)
        activation->gradient = activation->place;
}

/* A rewrite's draft is a copy of a subgraph that has been planned. */
static void forget_storage(zf_subgraph *subgraph) {
    subgraph->saved_bytes = subgraph->scratch_bytes = subgraph->saving_nodes = 0;
    for (int64_t i = 0; i < subgraph->activation_count; i++)
        subgraph->activations[i] = (zf_activation){.width = subgraph->activations[i].width};
}

void zf_plan_storage(zf_subgraph *subgraph, zf_dtype type) {
    uses all[ZF_MOST_ACTIVATIONS] = {0};
    forget_storage(subgraph);
    list_uses(subgraph, all);
    choose_recomputed(subgraph, all);

    /* The head has no output, and every other layer's is the residual stream. */
    int64_t output = subgraph->nodes[subgraph->node_count - 1].out.activation;
    ZF_REQUIRE(!output || all[output].gradient_is_the_streams);
    for (int64_t i = ZF_INPUT_ACTIVATION; i < subgraph->activation_count; i++) {
        if (i == ZF_INPUT_ACTIVATION || i == output)
            subgraph->activations[i].place.area = i == output ? ZF_LAYER_OUTPUT : ZF_LAYER_INPUT;
        else
            place(subgraph, all, i, type);
        if (all[i].gradient_is_the_streams)
            subgraph->activations[i].gradient.area = ZF_STREAM_GRADIENT;
    }
}

/* Four rules decide what a layer stores, and where:
 *
 * 1. An activation is saved if a backward reads it. The exception is the result of a norm or of an
 *    activation function that only feeds a GEMM: backward computes that again.
 * 2. A node's addend has the same gradient as its result, so a chain of residual sums needs only
 *    one. The chains that hold the layer's input and its output use the stream's.
 * 3. An activation function's backward overwrites its inputs with their gradients, unless another
 *    backward still needs them.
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
    int64_t chain;   /* the first activation of the residual sums that lead to it, or itself */
    bool is_reduced; /* it is an adapter's, which its node can write without its result */
    bool is_needed_in_backward, gradient_is_in_place, gradient_is_the_streams;
} uses;

/* Any other node overwrites its input, or the input's gradient. */
static bool can_share_input(const zf_graph_node *node) {
    return node->kind == ZF_NODE_NORM || node->kind == ZF_NODE_LINEAR ||
           node->kind == ZF_NODE_EXPERTS; /* which is last, so it has nothing to add to */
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
            ZF_REQUIRE(can_share_input(other) &&
                       (can_share_input(node) || value == &node->in[ZF_ADDEND]));
            ZF_REQUIRE(in->first == value->first && in->width == value->width);
            is_shared = subgraph->accumulates[other - subgraph->nodes] = true;
        }
    return is_shared;
}

/* The head's backward follows its forward at once. */
static bool backward_reads_input(const zf_graph_node *node) {
    return node->kind == ZF_NODE_LINEAR
               ? node->as.linear.needs_input
               : node->kind != ZF_NODE_HEAD && node->kind != ZF_NODE_DROPOUT;
}

static void note_reader(zf_subgraph *subgraph, uses *all, int64_t index, int input) {
    const zf_graph_node *node = &subgraph->nodes[index];
    zf_value value = node->in[input];
    uses *use = &all[value.activation];
    bool is_attended = subgraph->nodes[use->first_node].kind == ZF_NODE_ATTENTION;
    ZF_REQUIRE(!is_attended || node->kind != ZF_NODE_ATTENTION); /* RoPE would overwrite it */
    ZF_REQUIRE(input != ZF_ADDEND ||
               (value.width == node->out.width &&
                value.width == subgraph->activations[value.activation].width));
    if (!share_input(subgraph, node, &node->in[input]))
        use->unread_width -= value.width;
    use->gradient_is_in_place = node->kind == ZF_NODE_ACTIVATE && !is_attended &&
                                use->chain == value.activation &&
                                (use->readers == 0 || use->gradient_is_in_place);
    use->last_node = index;
    use->readers++;
    use->is_needed_in_backward |= input != ZF_ADDEND && backward_reads_input(node);
}

static void list_uses(zf_subgraph *subgraph, uses *all) {
    all[ZF_INPUT_ACTIVATION].chain = ZF_INPUT_ACTIVATION;
    for (int64_t i = 0; i < subgraph->node_count; i++) {
        const zf_graph_node *node = &subgraph->nodes[i];
        int64_t addend = node->in[ZF_ADDEND].activation;
        for (int input = 0; input < ZF_MOST_INPUTS; input++)
            if (node->in[input].activation)
                note_reader(subgraph, all, i, input);
        all[node->out.activation] =
            (uses){.first_node = i,
                   .unread_width = node->out.width,
                   .chain = addend ? all[addend].chain : node->out.activation,
                   .is_needed_in_backward = node->kind == ZF_NODE_ATTENTION};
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

/* Backward must be done with the output's gradient before it writes the input's over it. Only
 * dropout, which goes element by element, can do both at once. */
static void check_stream(const zf_subgraph *subgraph, const uses *all, int64_t output) {
    const uses *first = &all[all[output].chain];
    for (int64_t i = ZF_INPUT_ACTIVATION; i < subgraph->activation_count; i++)
        if (output && all[output].chain != ZF_INPUT_ACTIVATION &&
            all[i].chain == ZF_INPUT_ACTIVATION && all[i].readers > 0)
            ZF_REQUIRE(all[i].last_node <
                       first->first_node +
                           (subgraph->nodes[first->first_node].kind == ZF_NODE_DROPOUT));
}

/* A chain's gradient is in the stream's, or else in its first activation's, until the last's end.
 */
static void join_chains(const zf_subgraph *subgraph, uses *all, int64_t output) {
    for (int64_t i = ZF_INPUT_ACTIVATION; i < subgraph->activation_count; i++) {
        int64_t chain = all[i].chain;
        if (!chain)
            continue;
        all[i].gradient_is_the_streams = chain == ZF_INPUT_ACTIVATION || chain == all[output].chain;
        if (!all[i].gradient_is_the_streams)
            all[chain].last_node = zf_max(all[chain].last_node, all[i].last_node);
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
            all[between].readers > 1 || writer->in[ZF_ADDEND].activation ||
            !reader->as.linear.needs_input)
            continue;
        subgraph->activations[between].is_recomputed = true;
        for (int input = 0; input < ZF_ADDEND; input++) {
            uses *source = &all[all[writer->in[input].activation].chain];
            source->last_node = zf_max(source->last_node, i);
        }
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
    bool is_sum = use->chain && use->chain != index;
    bool has_own_gradient =
        use->readers > 0 && !use->gradient_is_in_place && !use->gradient_is_the_streams && !is_sum;
    if (!is_saved || has_own_gradient)
        activation->place = activation->gradient = take_scratch(subgraph, all, use, bytes);
    if (is_saved) {
        activation->place = (zf_area_offset){ZF_SAVED, subgraph->saved_bytes};
        subgraph->saved_bytes += bytes;
        subgraph->saving_nodes = zf_max(subgraph->saving_nodes, use->first_node + !use->is_reduced);
    }
    if (use->gradient_is_in_place)
        activation->gradient = activation->place;
    if (is_sum)
        activation->gradient = subgraph->activations[use->chain].gradient;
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

    /* The head has no output, and every other layer's is the residual stream. */
    int64_t output = subgraph->nodes[subgraph->node_count - 1].out.activation;
    check_stream(subgraph, all, output);
    join_chains(subgraph, all, output);
    choose_recomputed(subgraph, all);
    for (int64_t i = ZF_INPUT_ACTIVATION; i < subgraph->activation_count; i++) {
        if (i == ZF_INPUT_ACTIVATION || i == output)
            subgraph->activations[i].place.area = i == output ? ZF_LAYER_OUTPUT : ZF_LAYER_INPUT;
        else
            place(subgraph, all, i, type);
        if (all[i].gradient_is_the_streams)
            subgraph->activations[i].gradient = (zf_area_offset){ZF_STREAM_GRADIENT, 0};
    }
}

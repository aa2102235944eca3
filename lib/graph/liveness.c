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
    int64_t first_node, last_node; /* across which it is alive */
    int64_t readers;
    bool is_needed_in_backward, gradient_is_in_place, gradient_is_the_streams;
} uses;

/* RoPE's backward reads only the gradient, and the head's follows its forward at once. */
static void note_reader(uses *use, const zf_graph_node *node, int64_t index) {
    use->last_node = index;
    use->readers++;
    use->is_needed_in_backward |= node->kind != ZF_NODE_ROPE && node->kind != ZF_NODE_HEAD;
    use->gradient_is_in_place |= node->kind == ZF_NODE_ACTIVATE;
}

static void list_uses(const zf_subgraph *subgraph, uses *all) {
    for (int64_t i = 0; i < subgraph->node_count; i++) {
        const zf_graph_node *node = &subgraph->nodes[i];
        for (int input = 0; input < ZF_MOST_INPUTS; input++)
            note_reader(&all[node->in[input].activation], node, i);
        all[node->out.activation] =
            (uses){.first_node = i, .is_needed_in_backward = node->kind == ZF_NODE_ATTENTION};
        all[node->logsumexp.activation] = (uses){.first_node = i, .is_needed_in_backward = true};
        if (node->addend.activation) {
            note_reader(&all[node->addend.activation], node, i);
            all[node->addend.activation].gradient_is_the_streams = true;
            all[node->out.activation].gradient_is_the_streams = true;
        }
    }
}

/* The GEMM's weight gradient then waits for the backward of the node before, which must not
 * overwrite the GEMM's own gradient meanwhile. */
static void choose_recomputed(zf_subgraph *subgraph, uses *all) {
    for (int64_t i = 1; i < subgraph->node_count; i++) {
        const zf_graph_node *writer = &subgraph->nodes[i - 1], *reader = &subgraph->nodes[i];
        int64_t between = writer->out.activation;
        bool is_cheap = writer->kind == ZF_NODE_ACTIVATE ||
                        (writer->kind == ZF_NODE_NORM && !reader->addend.activation);
        if (!is_cheap || reader->kind != ZF_NODE_LINEAR || reader->in[0].activation != between ||
            all[between].readers > 1)
            continue;
        subgraph->activations[between].is_recomputed = true;
        uses *source = &all[writer->in[0].activation];
        source->last_node = zf_max(source->last_node, i);
    }
}

static bool overlap(zf_value a, zf_value b) {
    return a.activation == b.activation && a.first < b.first + b.width &&
           b.first < a.first + a.width;
}

static bool is_read_later(const zf_subgraph *subgraph, int64_t index) {
    zf_value value = subgraph->nodes[index].in[0];
    bool is_read = false;
    for (int64_t i = index + 1; i < subgraph->node_count; i++) {
        is_read |= overlap(value, subgraph->nodes[i].addend);
        for (int input = 0; input < ZF_MOST_INPUTS; input++)
            is_read |= overlap(value, subgraph->nodes[i].in[input]);
    }
    return is_read;
}

/* The scratch that is taken so far: for each array its bytes a token, and its last node. */
typedef struct {
    struct {
        int64_t begin, end, last_node;
    } arrays[ZF_MOST_ACTIVATIONS];
    int64_t count;
} arena;

/* First fit. Activations are numbered in the order in which they come alive. */
static zf_area_offset take_scratch(zf_subgraph *subgraph, arena *taken, const uses *use,
                                   int64_t bytes) {
    int64_t begin = 0;
    for (int64_t i = 0; i < taken->count; i++) {
        bool is_alive = taken->arrays[i].last_node >= use->first_node;
        if (is_alive && begin < taken->arrays[i].end && taken->arrays[i].begin < begin + bytes) {
            begin = taken->arrays[i].end;
            i = -1;
        }
    }
    taken->arrays[taken->count].begin = begin;
    taken->arrays[taken->count].end = begin + bytes;
    taken->arrays[taken->count++].last_node = use->last_node;
    subgraph->scratch_bytes = zf_max(subgraph->scratch_bytes, begin + bytes);
    return (zf_area_offset){ZF_SCRATCH, begin};
}

static void place(zf_subgraph *subgraph, zf_activation *activation, const uses *use, arena *taken,
                  int64_t bytes) {
    bool is_saved = use->is_needed_in_backward && !activation->is_recomputed;
    bool has_own_gradient =
        use->readers > 0 && !use->gradient_is_in_place && !use->gradient_is_the_streams;
    if (!is_saved || has_own_gradient)
        activation->place = activation->gradient = take_scratch(subgraph, taken, use, bytes);
    if (is_saved) {
        activation->place = (zf_area_offset){ZF_SAVED, subgraph->saved_bytes};
        subgraph->saved_bytes += bytes;
        subgraph->saving_nodes = zf_max(subgraph->saving_nodes, use->first_node + 1);
    }
    if (use->gradient_is_in_place)
        activation->gradient = activation->place;
    if (use->gradient_is_the_streams)
        activation->gradient = (zf_area_offset){.area = ZF_STREAM_GRADIENT};
}

void zf_plan_storage(zf_subgraph *subgraph, zf_dtype type) {
    uses all[ZF_MOST_ACTIVATIONS] = {0};
    list_uses(subgraph, all);
    choose_recomputed(subgraph, all);
    for (int64_t i = 0; i < subgraph->node_count; i++)
        subgraph->accumulates[i] = is_read_later(subgraph, i);

    int64_t output = subgraph->nodes[subgraph->node_count - 1].out.activation;
    arena taken = {0};
    for (int64_t i = ZF_INPUT_ACTIVATION; i < subgraph->activation_count; i++) {
        zf_activation *activation = &subgraph->activations[i];
        if (i == ZF_INPUT_ACTIVATION || i == output) {
            activation->place.area = i == output ? ZF_LAYER_OUTPUT : ZF_LAYER_INPUT;
            activation->gradient.area = ZF_STREAM_GRADIENT;
        } else {
            place(subgraph, activation, &all[i], &taken, activation->width * zf_dtype_bytes(type));
        }
    }
}

/* A model as zf runs it: a table of parameters, and a short list of nodes for the embedding, for
 * each kind of block and for the head. A family builds it (graph/builder.h). The backward pass, the
 * activations to save, their bytes and the cost of a step all follow from it.
 *
 * A graph never changes once it is built, and holds no address of device memory. */
#ifndef ZF_GRAPH_GRAPH_H
#define ZF_GRAPH_GRAPH_H

#include <stdbool.h>

#include "base/dtype.h"
#include "graph/activation.h"
#include "graph/delta_net.h"

/* Parameters */

typedef enum {
    ZF_MATRIX,   /* a linear layer's weight; a column is one input channel */
    ZF_TABLE,    /* an embedding or a head; a column is one token's, position's or class's vector */
    ZF_GAIN,     /* a norm's weight, in one column */
    ZF_BIAS,     /* likewise */
    ZF_LOG_RATE, /* likewise: the logarithms of rates of decay, which start from 0.01 to 16 */
    ZF_FILTER,   /* a depthwise convolution's weight; a column is one tap's */
} zf_param_kind;

/* An adapter adds parameters to the base model's: see graph/lora.h. */
typedef enum { ZF_BASE, ZF_LORA_A, ZF_LORA_B, ZF_TOKEN_ROWS } zf_param_role;

enum { ZF_PARAM_NAME_BYTES = 112 };

/* Files may interleave the parts of a module's outputs, such as q, k and v head by head, as
 * [groups][parts][run]. zf holds [parts][groups][run], so that a part is one slice. {0} for none.
 */
typedef struct {
    int64_t parts, run;
} zf_interleaving;

/* transformers stacks a layer's experts in one tensor: [total][outputs][inputs] if it is
 * `transposed`, otherwise [total][inputs][outputs], and biases as [total][outputs]. A parameter
 * holds a group of them, as [count x inputs][outputs], where a bias has one input. Its name is the
 * stack's and the group's range: "model.layers.3.mlp.experts.down_proj.16-31". */
typedef struct {
    int32_t first, count, total; /* zeros for any other parameter */
} zf_expert_group;

/* One of the tensors that transformers saves, held as [columns][length]. */
typedef struct {
    char name[ZF_PARAM_NAME_BYTES];
    zf_param_kind kind;
    zf_param_role role;
    int64_t distance; /* of an adapter's: the one that it adapts is listed so many before it */
    int64_t layer;    /* see zf_graph_layer */
    int64_t columns, length;
    zf_interleaving in_files; /* of each column */
    int64_t offset; /* the number of elements listed before it, the base's counted first */

    /* Its place among the device's trained weights, and their gradients. Matrices that share a GEMM
     * are interleaved there, as one array [columns][stride], and their biases form another. A
     * frozen parameter's offset counts from the start of such an array: see layout/frozen.h. */
    int64_t device_offset, stride;

    bool is_frozen;     /* it has no gradient and no optimizer state, and is in no unit */
    bool is_nf4;        /* frozen, and kept in four bits: see graph/nf4.h */
    bool is_in_adapter; /* it is saved there: an adapter's own, or one that it replaces */
    bool transposed;    /* files hold it as [length][columns] */
    bool is_selected;   /* ZenFlow chooses among its columns; otherwise all are hot */
    bool is_tied;       /* it is both the token embedding and the head */
    bool is_by_token;   /* it has a column for each token, so it grows with the vocabulary */
    bool is_new;        /* a pretrained model's files do not have it */
    bool may_be_new;    /* they need not, and then it is drawn */
    bool is_classifier; /* of a classifier's own module, which an adapter trains whole */

    bool is_router; /* of experts: never in NF4, and adapted only if a target names it */
    zf_expert_group experts;

    double mean, deviation; /* of its initial values, when those are drawn */
    int64_t padding_column; /* starts as zeros, and gets no gradient from the embedding; or -1 */
} zf_param;

typedef struct {
    zf_param *items; /* the caller frees it */
    int64_t count;
} zf_params;

static inline bool zf_is_vector(const zf_param *param) {
    return param->kind == ZF_GAIN || param->kind == ZF_BIAS || param->kind == ZF_LOG_RATE;
}

/* Of one expert, or of any other matrix. */
static inline int64_t zf_inputs_of(const zf_param *param) {
    return param->experts.count > 0 ? param->columns / param->experts.count : param->columns;
}

/* Activations */

/* Where an activation or a gradient is stored while a layer runs. */
typedef enum {
    ZF_NOWHERE,
    ZF_LAYER_INPUT, /* these three belong to the residual stream, and pass from layer to layer */
    ZF_LAYER_OUTPUT,
    ZF_STREAM_GRADIENT,
    ZF_SAVED,   /* kept from the layer's forward until its backward */
    ZF_SCRATCH, /* shared by all layers and micro-batches */
    ZF_AREA_COUNT
} zf_area;

/* An area with room for R tokens holds the array [R][width] at R x `offset_bytes`. */
typedef struct {
    zf_area area;
    int64_t offset_bytes;
} zf_area_offset;

/* An array that a node writes, [tokens][width] in the training precision. */
typedef struct {
    int64_t width;
    bool is_recomputed; /* in backward, because that costs less than saving it */
    zf_area_offset place, gradient;
} zf_activation;

/* What a node reads or writes: the elements from `first` on of each of an activation's rows. */
typedef struct {
    int64_t activation; /* its index in the subgraph, where 0 stands for none */
    int64_t first, width;
} zf_value;

/* Nodes */

/* Each has its rules in nodes/NAME.c. */
// clang-format off
#define ZF_NODES(X)         \
    X(EMBED, embed)         \
    X(POSITIONS, positions) \
    X(NORM, norm)           \
    X(LINEAR, linear)       \
    X(ATTENTION, attention) \
    X(CONVOLVE, convolve)   \
    X(DELTA_RULE, delta_rule) \
    X(ACTIVATE, activate)   \
    X(DROPOUT, dropout)     \
    X(EXPERTS, experts)     \
    X(GATHER, gather)       \
    X(HEAD, head)
// clang-format on

#define ZF_NODE_KIND(KIND, name) ZF_NODE_##KIND,
typedef enum { ZF_NODES(ZF_NODE_KIND) } zf_node_kind;

/* How attention uses RoPE. The frame's `rope_table` holds a few tables, each [seq_len][size], and
 * one is known by the sum of the sizes of those before it. */
typedef struct {
    int64_t size; /* the first so many elements of each head are rotated; 0 for no RoPE */
    int64_t q_table, k_table;
} zf_rotation;

/* An expert's two linear layers. */
typedef enum { ZF_GATE_UP, ZF_DOWN, ZF_STACKS } zf_stack_id;

/* The last of a node's inputs is its addend. */
enum { ZF_ADDEND = 3, ZF_MOST_INPUTS, ZF_NO_PARAM = INT32_MIN };

/* graph/builder.h says what each kind computes. Every field takes 8 bytes, so that nodes have no
 * padding and can be compared as bytes. */
typedef struct {
    int64_t kind;
    zf_value in[ZF_MOST_INPUTS], out;
    zf_value logsumexp;   /* attention's second result, which only its backward reads */
    int64_t weight, bias; /* counted from the layer's first parameter, or ZF_NO_PARAM */
    int64_t adapter;      /* likewise: a linear layer's first A, or a table's token rows */
    int64_t frozen;       /* a bit for each of its parameters, from `weight` on */
    double scale;
    union {
        struct {
            int64_t positions, types; /* the parameters that are added, or ZF_NO_PARAM */
            int64_t position_offset;
        } embed;
        struct {
            int64_t width, is_centred;
            double epsilon, offset;
        } norm;
        struct {
            int64_t modules;     /* whose parameters follow each other: a weight, and any bias */
            int64_t is_split;    /* each has a GEMM of its own */
            int64_t needs_input; /* in backward, for a parameter's gradient */
            int64_t adapted;     /* a bit for each module that has an A and a B */
            zf_value reduced;    /* in x A' for each of those; its gradient replaces it */
        } linear;
        struct {
            int64_t head_size, window, is_bidirectional;
            zf_rotation rope;
            double cap, dropout; /* the node's `weight` is its sinks */
        } attention;
        struct {
            int64_t taps;
        } convolve;
        zf_delta_heads delta_rule; /* its `weight` is A_log, and its `bias` dt_bias */
        struct {
            int64_t function;
        } activate;
        struct {
            int64_t width, function, normalizes; /* the node's `weight` is its first group's */
            int64_t ranks[ZF_STACKS];            /* of a stack's adapter, or 0 */
            int64_t adapters[ZF_STACKS];         /* its A, which its B follows */
        } experts;
        struct {
            double rate;
        } dropout;
        struct {
            double cap;
        } head;
    } as;
} zf_graph_node;

static inline int64_t zf_params_a_module(const zf_graph_node *linear) {
    return linear->bias == ZF_NO_PARAM ? 1 : 2;
}

static inline bool zf_is_adapted(const zf_graph_node *node) {
    return node->kind == ZF_NODE_LINEAR && node->as.linear.adapted;
}

enum { ZF_MOST_LAYER_NODES = 32, ZF_MOST_ACTIVATIONS = 40 };

/* The nodes of one kind of layer, in the order in which forward runs them. */
typedef struct {
    zf_graph_node nodes[ZF_MOST_LAYER_NODES];
    zf_activation activations[ZF_MOST_ACTIVATIONS];
    int64_t node_count, activation_count;
    bool has_backward; /* false below the lowest layer that is trained; then nothing is saved */

    /* Whether a later node reads a node's input too, so that backward adds to its gradient. */
    bool accumulates[ZF_MOST_LAYER_NODES];

    int64_t saved_bytes, scratch_bytes; /* for each token */
    int64_t saving_nodes; /* the first so many write what is saved: recomputation runs these */
} zf_subgraph;

/* The graph */

typedef struct {
    const zf_subgraph *subgraph; /* blocks that are alike share one */
    int64_t first_param, param_count;
    int64_t trained_offset; /* the number of trained elements in the layers before it */
} zf_layer;

typedef struct {
    zf_dtype type;
    int64_t hidden; /* the width of the residual stream */
    zf_params params;
    zf_layer *layers;
    int64_t blocks;
    bool has_frozen;
    bool regresses;   /* the loss is the one logit's squared error, and not the cross entropy */
    bool has_dropout; /* the model's own, or its adapter's */
    struct {
        int64_t rank;
        double scale, dropout;
        int64_t *tokens; /* the id of each of the token rows */
    } lora;
    struct {
        int64_t count, top_k, group_size; /* in each block that has any */
        int64_t layers;                   /* those blocks */
        double aux_weight;                /* of the router's auxiliary loss, or 0 */
    } experts;
    int64_t lowest_trained; /* the layer where backward ends; past the head if all is frozen */
    zf_subgraph **subgraphs;
    int64_t subgraph_count;
} zf_graph;

/* Layer -1 is the embedding, those from 0 are the blocks, and layer `graph->blocks` is the head. */
static inline const zf_layer *zf_graph_layer(const zf_graph *graph, int64_t layer) {
    return &graph->layers[layer + 1];
}

/* A node's `weight` or `bias` in that layer. */
static inline const zf_param *zf_layer_param(const zf_graph *graph, int64_t layer, int64_t index) {
    return &graph->params.items[zf_graph_layer(graph, layer)->first_param + index];
}

/* Of the first block, as its family built it, with only one group of any experts. */
static inline int64_t zf_block_parameters(const zf_graph *graph) {
    const zf_param *first = zf_layer_param(graph, 0, 0), *end = zf_layer_param(graph, 1, 0);
    for (const zf_param *param = first; graph->experts.count > 0 && param < end; param++)
        if (param->experts.first > 0)
            return param->offset - first->offset;
    return end->offset - first->offset;
}

static inline const zf_graph_node *zf_graph_head_node(const zf_graph *graph) {
    const zf_subgraph *head = zf_graph_layer(graph, graph->blocks)->subgraph;
    return &head->nodes[head->node_count - 1];
}

static inline bool zf_has_token_types(const zf_graph *graph) {
    return zf_graph_layer(graph, -1)->subgraph->nodes[0].as.embed.types != ZF_NO_PARAM;
}

/* The table that gives the logits. If it is tied, it belongs to the embedding's layer. */
static inline const zf_param *zf_graph_head(const zf_graph *graph) {
    return zf_layer_param(graph, graph->blocks, zf_graph_head_node(graph)->weight);
}

/* Whether the head's backward writes the parameter's gradient as that of its table. */
static inline bool zf_is_head_table(const zf_graph *graph, const zf_param *param) {
    return param->is_tied || (param->kind == ZF_TABLE && param->layer == graph->blocks);
}

void zf_graph_free(zf_graph *graph);

#endif

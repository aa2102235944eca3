/* How a family describes its model: layer by layer, with one call for each module, much as its
 * forward function reads in transformers. model/families/llama.c is the example.
 *
 * Each call adds a node, and the node's parameters in the order of the calls. That order is part of
 * a checkpoint's format. A `name` is the module's, without the layer's prefix and without ".weight"
 * or ".bias". Shapes leave out the tokens: [hidden] stands for [tokens][hidden].
 *
 * Every element of a result must be read. Only norms and linear layers may share an input, and the
 * node that takes it as its addend comes after them. A graph that backward would get wrong aborts
 * as it is built. */
#ifndef ZF_GRAPH_BUILDER_H
#define ZF_GRAPH_BUILDER_H

#include "graph/graph.h"

typedef struct zf_builder zf_builder;

/* `deviation` is that of matrices and tables whose initial values are drawn. */
zf_builder *zf_builder_new(zf_dtype type, int64_t hidden, double deviation);

/* The nearest number in the training precision. */
double zf_builder_round(const zf_builder *builder, double number);

/* Frees the builder. */
zf_graph zf_builder_finish(zf_builder *builder);

/* For a rewrite: the graph's subgraph that has the draft's nodes, which is added if it is new. */
const zf_subgraph *zf_graph_add_subgraph(zf_graph *graph, const zf_subgraph *draft);

/* Begin the next layer: the embedding, then each block, then the head. Its modules' names start
 * with `prefix`, and in a block go on with its number: "model.layers" gives "model.layers.7.".
 * They return the layer's input, [hidden]. A block ends with a residual sum, or with dropout.
 * The sums may go on from a norm's result, so a post-norm block begins with the norm before it.
 * The head is given only the tokens that have a target. */
void zf_begin_embedding(zf_builder *builder, const char *prefix);
zf_value zf_begin_block(zf_builder *builder, const char *prefix);
zf_value zf_begin_head(zf_builder *builder);

/* Changes the prefix for the modules that follow in this layer. This one has its own last dot. */
__attribute__((format(printf, 2, 3))) void zf_set_prefix(zf_builder *builder, const char *format,
                                                         ...);

/* Adds a table [columns][hidden] for zf_add_embed or zf_add_head, and returns its index. With a
 * narrower one, the embedding gives the first block an input of that `length`. */
int64_t zf_add_table(zf_builder *builder, const char *name, int64_t columns);
int64_t zf_add_narrow_table(zf_builder *builder, const char *name, int64_t columns, int64_t length);

/* For setting a parameter's flags. The pointer lasts until the next parameter is added. */
zf_param *zf_builder_param(zf_builder *builder, int64_t index);

/* scale x tokens[id] + positions[position]. The second table may be ZF_NO_PARAM. */
void zf_add_embed(zf_builder *builder, int64_t tokens, int64_t positions, double scale);

/* These amend that node: it adds types[token type] too; it reads positions[position + offset]. */
void zf_add_token_types(zf_builder *builder, int64_t types);
void zf_offset_positions(zf_builder *builder, int64_t offset);

/* In a block: table[position + offset]. */
zf_value zf_add_positions(zf_builder *builder, int64_t table, int64_t offset);

typedef struct {
    bool is_centred; /* a layer norm, with a bias; otherwise an RMS norm, without */
    double epsilon;
    int64_t width;      /* each run of so many elements, such as a head, is normalised; 0 for all */
    double offset;      /* is added to the weight, which then starts at 1 - offset */
    bool has_no_weight; /* and no bias */
    zf_value addend;    /* the residual stream, which the result then replaces; or {0} */
} zf_norm_settings;

zf_value zf_add_norm(zf_builder *builder, zf_value in, const char *name, zf_norm_settings settings);

typedef struct {
    /* Up to four modules that read the same input. They run as one GEMM, and their results lie
     * side by side in each row. */
    struct {
        const char *name;
        int64_t width;
    } modules[4];
    bool has_bias;
    bool is_router;   /* see zf_param */
    bool is_conv1d;   /* files hold it as GPT-2's [in][out], and not as torch's [out][in] */
    zf_value addend;  /* the residual stream, which the result then replaces; or {0} */
    double scale;     /* 0 stands for 1 */
    double dropout;   /* the rate at which the result is dropped out, before the addend is added */
    double deviation; /* 0 stands for the builder's */

    zf_interleaving in_files; /* of the first module's outputs: see graph/graph.h */
} zf_linear_settings;

/* scale x (in W + bias) + addend */
zf_value zf_add_linear(zf_builder *builder, zf_value in, zf_linear_settings settings);

/* `width` elements of each row, from `first` on. Nothing is copied. */
zf_value zf_slice(zf_value value, int64_t first, int64_t width);

typedef struct {
    int64_t head_size;
    int64_t window;        /* a token sees so many, itself included; 0 for all that precede it */
    double scale;          /* of q.k; 0 stands for 1 / sqrt(head_size) */
    zf_rotation rope;      /* q and k are first rotated by their positions, in place */
    bool is_bidirectional; /* a token sees all of its record; there is then no window */
    double cap;            /* a score s becomes cap x tanh(s / cap); 0 for none */
    double dropout;        /* of the softmax's results */

    /* The whole name of a vector [heads], or NULL. Each is the score of one more key, which every
     * query of that head sees and whose value is zero. */
    const char *sinks;
} zf_attention_settings;

/* Attention within each record, from q [heads x head_size] and from k and v [kv_heads x
 * head_size], to [heads x head_size]. */
zf_value zf_add_attention(zf_builder *builder, zf_value q, zf_value k, zf_value v,
                          zf_attention_settings settings);

/* SiLU of a causal depthwise convolution over the last `taps` tokens of each record. */
zf_value zf_add_convolve(zf_builder *builder, zf_value in, const char *name, int64_t taps);

/* The gated delta rule within each record (see graph/delta_net.h), from whole rows [q, k, v] and
 * from [b, a], to [value_heads x value_size]. The module `name` has A_log and dt_bias. */
zf_value zf_add_delta_rule(zf_builder *builder, zf_value qkv, zf_value gates, const char *name,
                           zf_delta_heads heads);

/* f(in) x factor. With {0} for the factor, f(in). */
zf_value zf_add_activate(zf_builder *builder, zf_activation_kind f, zf_value in, zf_value factor);

/* dropout(in) + addend. With a rate of 0 and {0} for the addend, it adds no node. */
zf_value zf_add_dropout(zf_builder *builder, zf_value in, double rate, zf_value addend);

/* factor x in */
zf_value zf_add_scale(zf_builder *builder, zf_value in, double factor);

typedef struct {
    int64_t count, top_k, width;
    zf_activation_kind function;
    zf_value logits; /* the router's, [count]. One more is a gate: its sigmoid weighs `shared` */
    zf_value shared; /* or {0} */
    zf_value addend; /* the residual stream */
    bool normalizes; /* see zf_route_op */
    bool has_bias, is_conv1d;
    zf_interleaving in_files; /* of gate and up */
    double aux_weight;        /* of the router's auxiliary loss; 0 for none */
} zf_experts_settings;

/* Ends a block with addend + shared + the weighted sum of down(f(gate(in)) up(in)), over the top_k
 * experts that each token's logits choose. All such blocks of a model have the same count. */
zf_value zf_add_experts(zf_builder *builder, zf_value in, const char *name,
                        zf_experts_settings settings);

/* Ends the model with the logits, scale x in table'. The table may be the token embedding. */
void zf_add_head(zf_builder *builder, zf_value in, int64_t table, double scale);

/* After that: the softmax is of cap tanh(logits / cap), unless the cap is 0. */
void zf_cap_logits(zf_builder *builder, double cap);

/* After that, gives the logits a bias. `name` is that of the table's module. Returns its index. */
int64_t zf_add_head_bias(zf_builder *builder, const char *name);

#endif

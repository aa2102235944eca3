/* LoRA. A frozen matrix W gets two thin ones beside it, and its layer then computes
 *
 *     x W + scale (dropout(x) A') B        for A [rank][inputs] and B [rank][outputs]
 *
 * B starts as zeros, so training starts from the base model. */
#ifndef ZF_GRAPH_LORA_H
#define ZF_GRAPH_LORA_H

#include <jansson.h>

#include "graph/graph.h"

typedef struct {
    int64_t rank; /* 0 for no adapter */
    double alpha, dropout;
    bool is_rank_stabilized; /* the scale is alpha / sqrt(rank), and not alpha / rank */
    bool doubles_gate_up;    /* the experts' has twice the rank, as PEFT gives it for gate and up */

    /* The matrices that are adapted: an array of patterns, or an object that has their names. NULL
     * stands for all. */
    json_t *targets;

    /* An array of the ids of tokens whose vectors are trained, in the embedding and the head. They
     * have a small table of their own, which is copied into the frozen one. Or NULL. */
    json_t *tokens;

    /* An object with the names of the base's tensors that the adapter replaces, and for each
     * whether it is trained. A classifier's head always is. Or NULL. */
    json_t *replaced;
} zf_lora_settings;

double zf_lora_scale(const zf_lora_settings *lora);
void zf_lora_free(zf_lora_settings *lora);

/* Whether a shell pattern matches some of a name's parts, which dots divide. So "layers.1" matches
 * "model.layers.1.mlp.up_proj.weight", and nothing in layer 10. The second takes an array. */
bool zf_names_part(const char *pattern, const char *name);
bool zf_any_names_part(const json_t *patterns, const char *name);

/* The length of a parameter's name without its last part, which is the name of its module. */
int zf_module_length(const char *name);

/* The adapter's parameter that has this role for one of the base's; or NULL. All the groups of a
 * stack of experts have the same: A is [experts][rank][inputs], and B [rank][experts][outputs]. */
const zf_param *zf_adapter_of(const zf_graph *graph, const zf_param *base, zf_param_role role);

/* A new string: the module whose lora_A and lora_B adapt it. For a stack PEFT wraps all the
 * experts, and if both are adapted, it wraps them again: gate_up's wrapper is then the inner. */
char *zf_adapter_module(const zf_param *base, bool is_inner);

/* For graph/tuning.c. Puts the adapter's parameters at the end of their layers, and freezes the
 * base. Then the second gives a layer's nodes their part of it. */
void zf_add_adapter_params(zf_graph *graph, const zf_lora_settings *lora);
void zf_adapt_nodes(const zf_graph *graph, int64_t layer, zf_subgraph *draft);

#endif

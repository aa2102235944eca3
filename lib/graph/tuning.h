/* What is trained of a model, as one rewrite of its graph. */
#ifndef ZF_GRAPH_TUNING_H
#define ZF_GRAPH_TUNING_H

#include "graph/lora.h"

/* With {0}, every parameter is trained. */
typedef struct {
    zf_lora_settings lora;
    json_t *freeze;   /* an array of patterns of the tensors that are not; or NULL */
    bool quantizes;   /* the blocks' frozen matrices are kept in NF4 */
    bool freezes_all; /* for running a model without training it */
} zf_tuning;

/* Takes a graph as a family built it. */
void zf_tune_graph(zf_graph *graph, const zf_tuning *tuning);

#endif

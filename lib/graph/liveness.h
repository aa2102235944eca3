/* Decides where a subgraph's activations and their gradients are stored. */
#ifndef ZF_GRAPH_LIVENESS_H
#define ZF_GRAPH_LIVENESS_H

#include "graph/graph.h"

enum { ZF_INPUT_ACTIVATION = 1 }; /* the layer's input comes first among its activations */

/* Fills in every activation's places, and the subgraph's totals. The nodes stay as they are. */
void zf_plan_storage(zf_subgraph *subgraph, zf_dtype type);

#endif

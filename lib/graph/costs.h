/* The least that an operation needs, whatever carries it out. */
#ifndef ZF_GRAPH_COSTS_H
#define ZF_GRAPH_COSTS_H

#include "graph/ops.h"

typedef struct {
    double flops; /* of matrix products, attention's among them; other arithmetic is not counted */
    double bytes; /* read from the device's memory, and written to it */
} zf_op_cost;

zf_op_cost zf_cost_of(const zf_op *op);

#endif

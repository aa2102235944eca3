/* The part of graph/costs.c for the operations of graph/delta_net.h. They give all but the time. */
#ifndef ZF_GRAPH_DELTA_COSTS_H
#define ZF_GRAPH_DELTA_COSTS_H

#include "graph/costs.h"

zf_cost zf_convolve_cost(const zf_convolve_op *op);
zf_cost zf_convolve_backward_cost(const zf_convolve_backward_op *op, bool on_card);
zf_cost zf_delta_rule_cost(const zf_delta_rule_op *op, bool backward, bool on_card);

#endif

/* The operations of a mixture of experts, in plain loops. */
#ifndef ZF_TESTS_EXPERTS_H
#define ZF_TESTS_EXPERTS_H

#include "graph/ops.h"

void plain_route(const zf_route_op *op);
void plain_route_backward(const zf_route_backward_op *op);
void plain_combine(const zf_combine_op *op);
void plain_weigh(const zf_weigh_op *op);

#endif

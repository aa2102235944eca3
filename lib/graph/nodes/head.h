/* The head's part in zf_emit_head_slice, once the nodes before it have run. */
#ifndef ZF_GRAPH_NODES_HEAD_H
#define ZF_GRAPH_NODES_HEAD_H

#include "graph/frame.h"

void zf_head_slice_gradient(const zf_frame *frame, const zf_graph_node *head, float scale,
                            int64_t first, int64_t count, float *gradient);

#endif

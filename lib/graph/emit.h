/* Turns a layer of the graph into device operations. The executor launches them; the predictor adds
 * up their costs, with no memory behind them. */
#ifndef ZF_GRAPH_EMIT_H
#define ZF_GRAPH_EMIT_H

#include "graph/frame.h"

/* The head takes its tokens in chunks, so that the logits never grow with the batch. Each chunk of
 * T tokens reads and writes the table's fp32 gradient, 8 bytes for 2 T FLOPs. An H100 does 300
 * FLOPs in the time of a byte, so at this size it is bound by arithmetic, and so is any slower
 * card. */
enum { ZF_HEAD_CHUNK_TOKENS = 1280 };

/* The size of the fewest chunks, as even as can be, that hold so many targets. None is larger than
 * a micro-batch's `room`, so that a job which is short of memory can shrink them too. */
static inline int64_t zf_head_chunk(int64_t targets, int64_t room) {
    int64_t chunks = zf_divide_up(targets, zf_min(room, ZF_HEAD_CHUNK_TOKENS));
    return zf_divide_up(targets, zf_max(chunks, 1));
}

/* The bytes of scratch and workspace that a layer takes, which zf_frame_enter divides. */
int64_t zf_scratch_bytes(const zf_graph *graph, int64_t layer, zf_room room);
int64_t zf_workspace_bytes(const zf_graph *graph, int64_t layer, zf_room room);
void zf_frame_enter(zf_frame *frame, int64_t layer, zf_room room, void *scratch);

/* The head's forward leaves its logits at the workspace's start: [tokens][stride] in fp32. */
void zf_emit_forward(const zf_frame *frame);
int64_t zf_logit_stride(const zf_graph *graph);

/* Writes a block's saved activations again, from its input. */
void zf_emit_recomputation(const zf_frame *frame);

/* From the head's logits to the results, and unless `scale` is 0, to that times their gradient. */
void zf_emit_loss(const zf_frame *frame, float scale);

/* For a block or the head: turns the stream's gradient from the output's into the input's, and
 * writes the parameters' gradients. */
void zf_emit_backward(const zf_frame *frame);

/* Forward, loss and backward. It writes only its own tokens' rows of the stream's gradient. */
void zf_emit_head(const zf_frame *frame, float scale);

/* After that, for a frame with a `logsumexp`: the gradient of `count` columns of the head's table,
 * from `first` on. Their logits are computed again, so that the whole table's is never held. */
void zf_emit_head_slice(const zf_frame *frame, float scale, int64_t first, int64_t count,
                        float *gradient);

/* Adds the stream's gradient to `gradient`, which holds `count` columns of one of the embedding's
 * tables, from `first` on. */
void zf_emit_embedding_backward(const zf_frame *frame, const zf_param *table, int64_t first,
                                int64_t count, float *gradient);

#endif

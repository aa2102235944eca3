/* Turns a layer of the graph into device operations. The executor launches them; the predictor adds
 * up their costs, with no memory behind them. */
#ifndef ZF_GRAPH_EMIT_H
#define ZF_GRAPH_EMIT_H

#include "base/integers.h"
#include "graph/graph.h"
#include "graph/ops.h"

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

/* The most tokens that a layer is given at once, and that one record has. */
typedef struct {
    int64_t tokens, seq_len;
} zf_room;

/* A parameter's addresses on the device. */
typedef struct {
    const void *weights;
    float *gradient; /* NULL if it is frozen */
} zf_param_address;

/* An area's memory: it has `rows` rows of each array, and the tokens at hand start at `first`. */
typedef struct {
    void *base;
    int64_t rows, first;
} zf_area_address;

/* With a multiple of 8 rows, every array of an area starts on a 16-byte boundary. */
static inline int64_t zf_aligned_rows(int64_t tokens) {
    return zf_round_up(tokens, 8);
}

/* One block's part of the KV cache, in a step of sampling. The frame's records are then new
 * prompts, and after their tokens come single ones, each the latest of a sequence in the cache. */
typedef struct {
    void *entries;        /* NULL without a cache */
    const int32_t *rows;  /* for each of the frame's tokens, the one that it is put in */
    int64_t tokens, keys; /* the single tokens, and all of their sequences' */
    const int32_t *slots,
        *table; /* as in zf_cached_attention_op; a slot's table has seq_len rows */
} zf_cache_view;

/* One layer's work on one micro-batch, or the head's on one chunk of a pass's targets. */
typedef struct {
    void (*emit)(void *sink, const zf_op *);
    void *sink;

    const zf_graph *graph;
    int64_t layer;
    zf_room room;
    bool fuses_attention;
    bool accumulates; /* add to the parameters' gradients, and do not overwrite them */

    /* The records follow each other without padding. */
    int64_t tokens, records;
    const int32_t *lengths;         /* [records], on the host */
    const int32_t *ids, *positions; /* [tokens] */

    /* For dropout: each token's record, by its number in the step. NULL turns it off. */
    const int32_t *record_numbers;
    uint64_t dropout_key;
    zf_cache_view cache;

    /* For the head: each token's row in the layer's input, and the column to predict. */
    const int32_t *target_rows, *targets;
    float *results;   /* [tokens][2]: see zf_cross_entropy_op */
    float *logsumexp; /* [tokens], where the head's table is left to zf_emit_head_slice; or NULL */

    const zf_param_address *params; /* one for each of the graph's; NULL in a dry frame */
    const float *rope_table;
    zf_area_address areas[ZF_AREA_COUNT];
    void *workspace; /* for one operation at a time: attention's, a norm's statistics, the logits */
} zf_frame;

/* The bytes of scratch and workspace that a layer takes, which zf_frame_enter divides. */
int64_t zf_scratch_bytes(const zf_graph *graph, int64_t layer, zf_room room);
int64_t zf_workspace_bytes(const zf_graph *graph, int64_t layer, zf_room room);
void zf_frame_enter(zf_frame *frame, int64_t layer, zf_room room, void *scratch);

/* A frame whose addresses tell the arrays apart, but must not be followed. The caller sets its
 * sink and its tokens. */
zf_frame zf_dry_frame(const zf_graph *graph, int64_t layer, zf_room room);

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

/* Where a layer's operations find their arrays and tokens, and where they are sent. */
#ifndef ZF_GRAPH_FRAME_H
#define ZF_GRAPH_FRAME_H

#include "base/integers.h"
#include "graph/cache.h"
#include "graph/graph.h"
#include "graph/ops.h"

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
    zf_cache_size size;
    const int32_t *token_slots; /* for each of the frame's tokens, its sequence's */
} zf_cache_view;

/* One layer's work on one micro-batch, or the head's on one chunk of a pass's targets. */
typedef struct {
    void (*emit)(void *sink, const zf_op *);
    void *sink;

    const zf_graph *graph;
    int64_t layer;
    zf_room room;
    int64_t fused_head_size; /* attention is fused in the layers that have it; or 0 */
    bool accumulates;        /* add to the parameters' gradients, and do not overwrite them */

    /* The records follow each other without padding. */
    int64_t tokens, records;
    const int32_t *lengths;         /* [records], on the host */
    const int32_t *ids, *positions; /* [tokens] */
    const int32_t *token_types;     /* likewise, if the embedding has a table of them */

    /* For dropout: each token's record, by its number in the step. NULL turns it off. */
    const int32_t *record_numbers;
    uint64_t dropout_key;
    zf_cache_view cache;

    /* For a block with experts: see graph/experts.h. */
    void *routing;
    bool sums_chances;  /* for the auxiliary loss */
    bool saves_experts; /* otherwise backward computes their gate and up again */

    /* For the head: each token's row in the layer's input, and the column to predict. For
     * regression that holds the bits of an fp32 value. */
    const int32_t *target_rows, *targets;
    float *results;   /* [tokens][2]: see zf_cross_entropy_op */
    float *logsumexp; /* [tokens], where the head's table is left to zf_emit_head_slice; or NULL */

    const zf_param_address *params; /* one for each of the graph's; NULL in a dry frame */
    const float *rope_table;
    const int32_t *rope_rows; /* [tokens]: their rows there. NULL stands for their positions. */
    zf_area_address areas[ZF_AREA_COUNT];
    void *workspace; /* for one operation at a time: attention's, a norm's statistics, the logits */
} zf_frame;

/* A frame whose addresses tell the arrays apart, but must not be followed. The caller sets its
 * sink and its tokens. */
zf_frame zf_dry_frame(const zf_graph *graph, int64_t layer, zf_room room);

#endif

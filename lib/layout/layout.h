/* Every buffer that a training run needs. zf-train allocates exactly this list, once, before the
 * first step; zf-predict adds it up. */
#ifndef ZF_LAYOUT_LAYOUT_H
#define ZF_LAYOUT_LAYOUT_H

#include "job/job.h"
#include "layout/partition.h"

typedef enum { ZF_ON_DEVICE, ZF_ON_HOST, ZF_ON_HOST_PINNED } zf_buffer_place;

/* Unless a line says otherwise, a buffer holds numbers in the training precision. Every rank has
 * the same buffers, and of the optimizer's state and gradients only its shard (see partition.h). */
typedef enum {
    /* On the device: the model. */
    ZF_WEIGHTS,          /* all, or those of the units being worked on: see zf_weights_offset */
    ZF_WEIGHT_SHARD,     /* this rank's columns, in stage 3 */
    ZF_UPLOADED_WEIGHTS, /* this rank's cold columns of the unit that was prefetched last */
    ZF_GATHERED_WEIGHTS, /* the next unit's, [ranks][zf_gathered_parameters] */
    ZF_GRADIENT,         /* fp32, of the units being worked on: see zf_gradient_offset */
    ZF_HOT_GRADIENT,     /* by slot */
    ZF_HOT_MASTER,       /* fp32, by slot; absent where ZF_WEIGHTS would equal it */
    ZF_HOT_MOMENTS,      /* fp32; for each unit its first moments, then its second */
    ZF_BOUNCE_BUFFERS,   /* bytes on their way to or from the host */
    ZF_ORDER,            /* int32; for each piece its hot columns by slot, then its cold ones */
    ZF_MIGRATING_SLOTS,  /* int32; for each piece the slots that are getting another column */
    ZF_NORMS,            /* fp32; each column's squared gradient norm */

    /* On the device, with several ranks. */
    ZF_BUCKET,           /* bytes; one unit's side of a collective, [ranks][a rank's shard] */
    ZF_REDUCED_GRADIENT, /* fp32; this rank's shard of one unit's gradient, summed over the ranks */
    ZF_OWN_ORDER, /* int32; for each piece ZF_ORDER among this rank's columns, then their slots */

    /* On the device: a row for each token of a pass. */
    ZF_TOKENS,        /* int32; ids, then targets, then positions */
    ZF_TOKEN_RESULTS, /* fp32; the loss, and 1 if the target was the likeliest token */
    ZF_RESIDUALS,     /* each block's input, and the last one's output: see residual_rooms */
    ZF_RESIDUAL_GRADIENT,

    /* On the device: what a block's backward needs of its forward. A row for each token of a pass
     * in each layer; with recomputation, for each token of a micro-batch. */
    ZF_SAVED_QKV,
    ZF_SAVED_RAW_QK, /* before their norm */
    ZF_SAVED_ATTENDED,
    ZF_SAVED_LOGSUMEXP, /* fp32 */
    ZF_SAVED_MIDDLE,    /* the residual after attention */
    ZF_SAVED_MLP,       /* the activation's inputs */

    /* On the device: scratch for a micro-batch, or for a chunk of the loss. */
    ZF_NORMED,
    ZF_NORMED_GRADIENT,
    ZF_NORM_STATISTICS, /* fp32 */
    ZF_ACTIVATED,
    ZF_QKV_GRADIENT,
    ZF_ATTENTION_WORKSPACE, /* bytes */
    ZF_LIBRARY_WORKSPACE,   /* bytes, for the device's matrix library */
    ZF_LOGITS,              /* fp32 */
    ZF_LOGIT_GRADIENT,      /* absent in fp32, where it overwrites the logits */
    ZF_ROPE_TABLE,          /* fp32; for each position its cosines, then its sines */

    /* On the host. */
    ZF_MASTER,            /* fp32, by column; a hot column's entry is stale */
    ZF_MOMENTS,           /* fp32, likewise; all first moments, then all second */
    ZF_STRIPES,           /* in place of those two, what passes to and from a drive */
    ZF_ACCUMULATOR,       /* fp32; the cold columns' gradients, summed over their window */
    ZF_STAGING,           /* cold gradients, then new weights; also a piece being loaded or saved */
    ZF_SECOND_STAGING,    /* takes turns with it in holding streamed weights */
    ZF_MIGRATING_STATE,   /* fp32; of the columns that are turning hot or cold */
    ZF_OFFLOADED_MOMENTS, /* ZF_HOT_MOMENTS, when they wait on the host */
    ZF_OFFLOADED_INPUTS,  /* each block's but the last's, from its forward to its backward */
    ZF_PARTIAL_GRADIENT,  /* fp32, between the passes of a step */
    ZF_WINDOW_NORMS,      /* fp32; each column's clipped squared norms, summed over its window */
    ZF_SCORES,            /* fp32; their mean, smoothed over windows */
    ZF_MIGRATING_PARTNERS, /* int32; for each migrating slot, its new column's position in ZF_ORDER
                            */
    ZF_HOST_ORDER,         /* the host's copies of six device buffers */
    ZF_HOST_MIGRATING_SLOTS,
    ZF_HOST_OWN_ORDER,
    ZF_HOST_NORMS,
    ZF_HOST_TOKENS, /* these two for a whole step */
    ZF_HOST_TOKEN_RESULTS,
    ZF_HOST_CLASS_LOGITS, /* fp32; a classifier's, for each record of an evaluation's batch */
    ZF_HOST_NORM_SHARDS,  /* fp32; every rank's ZF_NORMS */

    ZF_BUFFER_COUNT
} zf_buffer_id;

enum {
    ZF_LOSS_CHUNK_TOKENS = 512,
};

typedef struct {
    const char *name;
    const char *part; /* what a prediction sums it under: "weights", "activations", ... */
    zf_buffer_place place;
    int64_t bytes; /* 0 if this run does not need it */
} zf_buffer;

/* Where the weights stay between their uses. */
typedef enum {
    ZF_RESIDENT_WEIGHTS, /* on every device */
    ZF_SHARDED_WEIGHTS,  /* each column on the device of the rank that has it */
    ZF_STREAMED_WEIGHTS, /* a cold column on that rank's host, a hot one only as master weights */
} zf_weight_placement;

typedef struct {
    zf_partition partition;
    zf_weight_placement weight_placement;
    int64_t micro_batch_tokens, pass_tokens, step_tokens; /* the most that each can hold */
    int64_t micro_batches_per_pass;
    int64_t residual_rooms; /* which the blocks' inputs take in turn */
    int64_t bounce_count, bounce_bytes;
    int64_t logit_stride;    /* the head's columns, padded so that tensor cores find rows aligned */
    int64_t device_planes;   /* of master, first and second moments, how many the device holds */
    int64_t tied_parameters; /* of a tied embedding, whose gradient never leaves early */
    int64_t embedding_parameters, block_parameters, head_parameters;
    bool reduces_each_pass; /* over the ranks, so that each keeps a shard of the partial gradient */
    int64_t tied_partial;   /* what ZF_PARTIAL_GRADIENT would hold of a tied embedding */
    zf_buffer buffers[ZF_BUFFER_COUNT];
    int64_t device_bytes;
    int64_t host_bytes; /* the pinned ones included */
    int64_t pinned_bytes;
    int64_t drive_bytes, stripe_plane_bytes; /* see layout/stripes.h; 0 without a drive */
} zf_layout;

/* Lays out `job` run with `strategy`. Fails only if a size passes 2^63 bytes. */
bool zf_layout_make(const zf_job *job, const zf_strategy *strategy, zf_layout *layout,
                    zf_error *error);
void zf_layout_free(zf_layout *layout);

/* Where a piece starts in ZF_WEIGHTS. Unless they are resident, these take turns there: the
 * embeddings, each block, and the head with the final norm. */
int64_t zf_weights_offset(const zf_layout *layout, const zf_piece *piece);

/* A rank's part of ZF_GATHERED_WEIGHTS: its columns. Streamed weights leave those out if all are
 * hot, and add the rank's slots. */
int64_t zf_gathered_parameters(const zf_layout *layout, const zf_unit *unit);

/* Where a unit's gradient starts in ZF_GRADIENT. The head's slices and the final norm are worked
 * on together, and a tied head's stay until the step ends; all other units take turns. */
int64_t zf_gradient_offset(const zf_layout *layout, const zf_unit *unit);

/* The addresses of an allocated layout, NULL for an absent buffer. */
typedef struct {
    void *at[ZF_BUFFER_COUNT];
} zf_memory;

#endif

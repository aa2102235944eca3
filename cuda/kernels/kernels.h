/* The CUDA kernels, as C functions. Each queues its work on the stream and returns the status of
 * the launch. A kernel's argument is plain data, pointers and numbers, and is copied by the launch.
 */
#ifndef ZF_CUDA_KERNELS_KERNELS_H
#define ZF_CUDA_KERNELS_KERNELS_H

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "graph/ops.h"

/* Memory that an operation may overwrite, aligned as an allocation is. There may be none. */
typedef struct {
    void *memory;
    int64_t bytes;
} zf_scratch;

cudaError_t zf_cuda_embed(cudaStream_t, const zf_embed_op *);
cudaError_t zf_cuda_embed_backward(cudaStream_t, const zf_embed_backward_op *);
cudaError_t zf_cuda_rope(cudaStream_t, const zf_rope_op *);
cudaError_t zf_cuda_norm(cudaStream_t, const zf_norm_op *);
cudaError_t zf_cuda_sum_rows(cudaStream_t, const zf_sum_rows_op *, zf_scratch);
cudaError_t zf_cuda_sinks_backward(cudaStream_t, const zf_sinks_backward_op *);
cudaError_t zf_cuda_cached_attention(cudaStream_t, const zf_cached_attention_op *);
cudaError_t zf_cuda_activate(cudaStream_t, const zf_activate_op *);
cudaError_t zf_cuda_dropout(cudaStream_t, const zf_dropout_op *);
cudaError_t zf_cuda_cross_entropy(cudaStream_t, const zf_cross_entropy_op *);
cudaError_t zf_cuda_squared_error(cudaStream_t, const zf_squared_error_op *);
cudaError_t zf_cuda_split_columns(cudaStream_t, const zf_split_columns_op *);
cudaError_t zf_cuda_encode_columns(cudaStream_t, const zf_encode_columns_op *);
cudaError_t zf_cuda_decode_columns(cudaStream_t, const zf_decode_columns_op *);
cudaError_t zf_cuda_move_columns(cudaStream_t, const zf_move_columns_op *);
cudaError_t zf_cuda_round_columns(cudaStream_t, const zf_round_columns_op *);
cudaError_t zf_cuda_dequantize(cudaStream_t, const zf_dequantize_op *);
cudaError_t zf_cuda_route(cudaStream_t, const zf_route_op *);
cudaError_t zf_cuda_route_backward(cudaStream_t, const zf_route_backward_op *);
cudaError_t zf_cuda_combine(cudaStream_t, const zf_combine_op *);
cudaError_t zf_cuda_weigh(cudaStream_t, const zf_weigh_op *);
cudaError_t zf_cuda_adamw(cudaStream_t, const zf_adamw_op *);

/* The scratch must hold the gradients of the weight and the bias. With room for some hundred of
 * each, it can keep a card busy. */
cudaError_t zf_cuda_norm_backward(cudaStream_t, const zf_norm_backward_op *, zf_scratch);

/* From sm_80 on, for 16-bit types and head sizes of 64, 128 and 256. Backward needs a float for
 * each head of each token in the workspace, and 256 bytes; with more it can keep more of a card
 * busy. */
cudaError_t zf_cuda_fused_attention(cudaStream_t, const zf_attention_op *);
cudaError_t zf_cuda_fused_attention_backward(cudaStream_t, const zf_attention_backward_op *);

/* c = scale bias + addend, to which the GEMM can then be added. */
cudaError_t zf_cuda_prefill(cudaStream_t, const zf_gemm_op *);

enum { ZF_BATCH_SEQUENCES = 32 };

/* Some of an attention's sequences. Each is padded at its end, where no real token sees it. */
typedef struct {
    int64_t count, padded_length;
    int64_t starts[ZF_BATCH_SEQUENCES]; /* among the operation's tokens */
    int32_t lengths[ZF_BATCH_SEQUENCES];
} zf_sequences;

/* One of attention's arrays in its two forms: a row for each token, and grouped as
 * [sequence][kv head][position][group][head_size], with zeros for padding. */
typedef struct {
    zf_dtype type, grouped_type; /* the second is `type` or fp32 */
    zf_sequences sequences;
    int64_t kv_heads, group, head_size;
    int64_t stride; /* from token to token */
    bool to_tokens; /* otherwise from them */
    void *tokens, *grouped;
} zf_regroup_op;

cudaError_t zf_cuda_regroup(cudaStream_t, const zf_regroup_op *);

/* Consecutive queries of every sequence, against the keys that any of them sees. The arrays are
 * [sequence][kv head][query][group][stride], and only the first `keys` of a row are touched. */
typedef struct {
    zf_sequences sequences;
    int64_t first_query, queries, first_key, keys, stride;
    float *scores, *d_weights;
    void *weights, *d_scores; /* of the attention's type */
} zf_score_block;

/* From `scores` to `weights` and the attention's `logsumexp`. A key that is not seen weighs 0. */
cudaError_t zf_cuda_softmax(cudaStream_t, const zf_attention_op *, const zf_score_block *);

/* From `scores` and `d_weights` to `weights` and `d_scores`. */
cudaError_t zf_cuda_softmax_backward(cudaStream_t, const zf_attention_op *, const zf_score_block *);

#ifdef __cplusplus
}
#endif

#endif

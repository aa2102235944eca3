/* The operations that run on cuBLAS, and the GEMM that they are built from. */
#ifndef ZF_CUDA_GEMM_H
#define ZF_CUDA_GEMM_H

#include "blas.h"
#include "card.h"
#include "graph/ops.h"

/* Where work goes, and where its failure is told. */
typedef struct {
    zf_cublas *blas;
    cudaStream_t stream;
    zf_error *error;
} zf_cuda_queue;

static inline bool zf_queued(const zf_cuda_queue *queue, cudaError_t status) {
    return zf_cuda_succeeded(status, "the CUDA runtime", queue->error);
}

/* Tensor cores run at full speed on 16-bit rows that are a multiple of this long, and apart. */
enum { ZF_TENSOR_CORE_MULTIPLE = 8 };

static inline int64_t zf_aligned_part(int64_t count) {
    return count - count % ZF_TENSOR_CORE_MULTIPLE;
}

/* The same, or all of `count` if it is too small to have such a part. */
static inline int64_t zf_preferably_aligned(int64_t count) {
    return count < ZF_TENSOR_CORE_MULTIPLE ? count : zf_aligned_part(count);
}

typedef enum { ZF_M, ZF_N, ZF_K, ZF_BATCH, ZF_AXES } zf_axis;

/* Row-major matrices, one for each batch. */
typedef struct {
    const void *first;
    zf_dtype type;
    zf_axis rows, columns; /* as stored */
    int64_t stride, batch_stride;
} zf_operand;

/* c[M][N] = scale a[M][K] b[K][N]. Either factor may be stored transposed. */
typedef struct {
    int64_t size[ZF_AXES];
    zf_operand a, b, c; /* a and b of one type, and c of that or fp32 */
    float scale;
    bool accumulate; /* add to c */
} zf_batched_gemm;

/* Sums in fp32. The operands may have any number of elements, but strides are below 2^31. */
bool zf_cuda_multiply(const zf_cuda_queue *queue, zf_batched_gemm gemm);

bool zf_cuda_gemm(const zf_cuda_queue *queue, const zf_gemm_op *op);
bool zf_cuda_attention(const zf_cuda_queue *queue, const zf_attention_op *op);
bool zf_cuda_attention_backward(const zf_cuda_queue *queue,
                                const zf_attention_backward_op *backward);

/* Forward, unless there is a `d_out`. */
bool zf_cuda_delta_rule(const zf_cuda_queue *queue, const zf_delta_rule_backward_op *op);

#endif

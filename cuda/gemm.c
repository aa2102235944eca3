/* GEMMs on cuBLAS, cut where it would be slow or out of its range. */
#include <inttypes.h>

#include "gemm.h"
#include "kernels/kernels.h"

enum {
    MOST_BATCHES = 65535,  /* a kernel may number them in its grid's z */
    SHORTEST_TO_TRIM = 128 /* below this, a second call costs more than it saves */
};

static cudaDataType cuda_type(zf_dtype type) {
    static const cudaDataType types[] = {
        [ZF_FP32] = CUDA_R_32F, [ZF_BF16] = CUDA_R_16BF, [ZF_FP16] = CUDA_R_16F};
    return types[type];
}

/* cuBLAS is column-major, so it sees every matrix transposed and is asked for c' = b' a'.
 * CUBLAS_COMPUTE_32F rounds no operand to TF32 unless the handle's math mode allows that. */
static bool call_cublas(const zf_cuda_queue *queue, const zf_batched_gemm *gemm) {
    const zf_cublas *blas = queue->blas;
    zf_operand a = gemm->a, b = gemm->b, c = gemm->c;
    cublasOperation_t a_is = a.rows == ZF_M ? CUBLAS_OP_N : CUBLAS_OP_T;
    cublasOperation_t b_is = b.rows == ZF_K ? CUBLAS_OP_N : CUBLAS_OP_T;
    int m = (int)gemm->size[ZF_M], n = (int)gemm->size[ZF_N], k = (int)gemm->size[ZF_K];
    int batches = (int)gemm->size[ZF_BATCH];
    cudaDataType type = cuda_type(a.type), c_type = cuda_type(c.type);
    float keep = gemm->accumulate ? 1 : 0;
    cublasStatus_t status;
    if (batches == 1)
        status =
            blas->cublasGemmEx(blas->handle, b_is, a_is, n, m, k, &gemm->scale, b.first, type,
                               (int)b.stride, a.first, type, (int)a.stride, &keep, (void *)c.first,
                               c_type, (int)c.stride, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
    else
        status = blas->cublasGemmStridedBatchedEx(
            blas->handle, b_is, a_is, n, m, k, &gemm->scale, b.first, type, (int)b.stride,
            b.batch_stride, a.first, type, (int)a.stride, a.batch_stride, &keep, (void *)c.first,
            c_type, (int)c.stride, c.batch_stride, batches, CUBLAS_COMPUTE_32F,
            CUBLAS_GEMM_DEFAULT);
    return zf_cublas_succeeded(
        blas, status, batches == 1 ? "cublasGemmEx" : "cublasGemmStridedBatchedEx", queue->error);
}

static void advance(zf_operand *operand, zf_axis axis, int64_t count) {
    int64_t step[ZF_AXES] = {[ZF_BATCH] = operand->batch_stride};
    step[operand->rows] = operand->stride;
    step[operand->columns] = 1;
    operand->first = zf_element(operand->first, operand->type, count * step[axis]);
}

/* The far part goes first: along K it is the smaller sum, and so loses less in a 16-bit c. */
static bool multiply_in_two(const zf_cuda_queue *queue, zf_batched_gemm near, zf_axis axis,
                            int64_t cut) {
    zf_batched_gemm far = near;
    far.size[axis] -= cut;
    advance(&far.a, axis, cut);
    advance(&far.b, axis, cut);
    advance(&far.c, axis, cut);
    near.size[axis] = cut;
    near.accumulate = near.accumulate || axis == ZF_K;
    return zf_cuda_multiply(queue, far) && zf_cuda_multiply(queue, near);
}

/* Some of cuBLAS's kernels fail on an operand that reaches across 2^31 elements. */
static bool is_too_large(const zf_batched_gemm *gemm, zf_operand operand) {
    int64_t batches = gemm->size[ZF_BATCH];
    return batches > MOST_BATCHES ||
           (batches - 1) * operand.batch_stride + gemm->size[operand.rows] * operand.stride >
               INT32_MAX;
}

/* Whether nothing but the lengths of the rows could keep the GEMM from the fastest kernels. */
static bool has_aligned_strides(const zf_batched_gemm *gemm) {
    return gemm->a.type != ZF_FP32 &&
           (gemm->a.stride | gemm->b.stride | gemm->c.stride) % ZF_TENSOR_CORE_MULTIPLE == 0;
}

bool zf_cuda_multiply(const zf_cuda_queue *queue, zf_batched_gemm gemm) {
    const zf_operand operands[] = {gemm.c, gemm.a, gemm.b};
    for (int i = 0; i < 3; i++) {
        zf_operand operand = operands[i];
        if (operand.stride > INT32_MAX)
            return zf_fail(queue->error, ZF_FAILED,
                           "a matrix has rows of %" PRId64 " elements; cuBLAS takes at most %d",
                           operand.stride, INT32_MAX);
        if (is_too_large(&gemm, operand)) {
            zf_axis axis = gemm.size[ZF_BATCH] > 1 ? ZF_BATCH : operand.rows;
            return multiply_in_two(queue, gemm, axis, zf_preferably_aligned(gemm.size[axis] / 2));
        }
        int64_t length = gemm.size[operand.columns], bulk = zf_aligned_part(length);
        if (bulk < length && bulk >= SHORTEST_TO_TRIM && has_aligned_strides(&gemm))
            return multiply_in_two(queue, gemm, operand.columns, bulk);
    }
    return call_cublas(queue, &gemm);
}

bool zf_cuda_gemm(const zf_cuda_queue *queue, const zf_gemm_op *op) {
    if (op->m == 0 || op->n == 0)
        return true;
    bool prefills = op->bias || (op->addend && op->addend != op->c);
    if (prefills && !zf_queued(queue, zf_cuda_prefill(queue->stream, op)))
        return false;
    zf_batched_gemm gemm = {
        .size = {[ZF_M] = op->m, [ZF_N] = op->n, [ZF_K] = op->k, [ZF_BATCH] = 1},
        .a = op->transpose_a ? (zf_operand){op->a, op->type, ZF_K, ZF_M, zf_a_stride(op), 0}
                             : (zf_operand){op->a, op->type, ZF_M, ZF_K, zf_a_stride(op), 0},
        .b = op->transpose_b ? (zf_operand){op->b, op->type, ZF_N, ZF_K, op->k, 0}
                             : (zf_operand){op->b, op->type, ZF_K, ZF_N, op->n, 0},
        .c = {op->c, op->c_type, ZF_M, ZF_N, zf_c_stride(op), 0},
        .scale = ZF_OR(op->scale, 1),
        .accumulate = op->bias || op->addend,
    };
    return zf_cuda_multiply(queue, gemm);
}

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

/* cublasLt, which adds a bias and an addend as it writes the result. */

/* Its kernels are chosen for this alignment whatever the addresses are, so that where a buffer lies
 * changes no bit. */
enum { EPILOGUE_ALIGNMENT = 16 };

/* Only what every card's kernels take: whole, aligned rows, and a bias of the result's type. The
 * epilogue does not scale the bias. */
static bool suits_epilogue(const zf_gemm_op *op, const zf_batched_gemm *gemm) {
    const zf_operand operands[] = {gemm->a, gemm->b, gemm->c};
    uintptr_t offsets = (uintptr_t)op->bias | (uintptr_t)op->addend;
    for (int i = 0; i < 3; i++) {
        zf_operand operand = operands[i];
        int64_t lengths = operand.stride | gemm->size[operand.columns];
        offsets |= (uintptr_t)operand.first | (uintptr_t)(lengths * zf_dtype_bytes(operand.type));
        if (is_too_large(gemm, operand))
            return false;
    }
    return offsets % EPILOGUE_ALIGNMENT == 0 && op->c_type == op->type &&
           (!op->bias || gemm->scale == 1);
}

/* What cublasLt is told of a GEMM. As in call_cublas, its A is our b. */
typedef struct {
    cublasLtMatmulDesc_t matmul;
    cublasLtMatrixLayout_t layouts[3]; /* of its A, of its B, and of both its C and its D */
    cublasLtMatmulPreference_t preference;
} descriptors;

#define LT(name, ...)                                                                              \
    zf_cublas_succeeded(queue->blas, queue->blas->name(__VA_ARGS__), #name, queue->error)
#define SET(attribute, type, value)                                                                \
    LT(cublasLtMatmulDescSetAttribute, made->matmul, CUBLASLT_MATMUL_DESC_##attribute,             \
       &(type){value}, sizeof(type))
#define PREFER(attribute, type, value)                                                             \
    LT(cublasLtMatmulPreferenceSetAttribute, made->preference, CUBLASLT_MATMUL_PREF_##attribute,   \
       &(type){value}, sizeof(type))

/* The parts of a split sum must be added in fp32, as the handle's math mode has it for cuBLAS. */
static bool describe(const zf_cuda_queue *queue, const zf_batched_gemm *gemm, const void *bias,
                     descriptors *made) {
    const zf_operand operands[] = {gemm->b, gemm->a, gemm->c};
    for (int i = 0; i < 3; i++)
        if (!LT(cublasLtMatrixLayoutCreate, &made->layouts[i], cuda_type(operands[i].type),
                (uint64_t)gemm->size[operands[i].columns], (uint64_t)gemm->size[operands[i].rows],
                operands[i].stride))
            return false;
    return LT(cublasLtMatmulDescCreate, &made->matmul, CUBLAS_COMPUTE_32F, CUDA_R_32F) &&
           SET(TRANSA, int32_t, gemm->b.rows == ZF_K ? CUBLAS_OP_N : CUBLAS_OP_T) &&
           SET(TRANSB, int32_t, gemm->a.rows == ZF_M ? CUBLAS_OP_N : CUBLAS_OP_T) &&
           (!bias || (SET(EPILOGUE, uint32_t, CUBLASLT_EPILOGUE_BIAS) &&
                      SET(BIAS_POINTER, const void *, bias))) &&
           LT(cublasLtMatmulPreferenceCreate, &made->preference) &&
           PREFER(MAX_WORKSPACE_BYTES, uint64_t, (uint64_t)queue->blas->workspace.bytes) &&
           PREFER(REDUCTION_SCHEME_MASK, uint32_t, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) &&
           PREFER(MIN_ALIGNMENT_A_BYTES, uint32_t, EPILOGUE_ALIGNMENT) &&
           PREFER(MIN_ALIGNMENT_B_BYTES, uint32_t, EPILOGUE_ALIGNMENT) &&
           PREFER(MIN_ALIGNMENT_C_BYTES, uint32_t, EPILOGUE_ALIGNMENT) &&
           PREFER(MIN_ALIGNMENT_D_BYTES, uint32_t, EPILOGUE_ALIGNMENT);
}

static void destroy(const zf_cublas *blas, descriptors made) {
    for (int i = 0; i < 3 && made.layouts[i]; i++)
        blas->cublasLtMatrixLayoutDestroy(made.layouts[i]);
    if (made.matmul)
        blas->cublasLtMatmulDescDestroy(made.matmul);
    if (made.preference)
        blas->cublasLtMatmulPreferenceDestroy(made.preference);
}

/* Sets `is_done` unless cublasLt has no kernel for it, which is no failure. A handle of cuBLAS is
 * documented to serve as one of cublasLt. */
static bool call_cublas_lt(const zf_cuda_queue *queue, const zf_gemm_op *op, float scale,
                           descriptors made, bool *is_done) {
    zf_cublas *blas = queue->blas;
    cublasLtHandle_t handle = (cublasLtHandle_t)blas->handle;
    cublasLtMatrixLayout_t a = made.layouts[0], b = made.layouts[1], c = made.layouts[2];
    cublasLtMatmulHeuristicResult_t best;
    int found = 0;
    float keep = op->addend ? 1 : 0;
    cublasStatus_t status = blas->cublasLtMatmulAlgoGetHeuristic(handle, made.matmul, a, b, c, c,
                                                                 made.preference, 1, &best, &found);
    if (status == CUBLAS_STATUS_SUCCESS)
        status = found > 0 ? best.state : CUBLAS_STATUS_NOT_SUPPORTED;
    if (status == CUBLAS_STATUS_SUCCESS)
        status = blas->cublasLtMatmul(handle, made.matmul, &scale, op->b, a, op->a, b, &keep,
                                      op->addend ? op->addend : op->c, c, op->c, c, &best.algo,
                                      blas->workspace.memory, (size_t)blas->workspace.bytes,
                                      queue->stream);
    *is_done = status == CUBLAS_STATUS_SUCCESS;
    blas->lacked_epilogue |= status == CUBLAS_STATUS_NOT_SUPPORTED;
    return status == CUBLAS_STATUS_NOT_SUPPORTED ||
           zf_cublas_succeeded(blas, status, "cublasLtMatmul", queue->error);
}

bool zf_cuda_gemm(const zf_cuda_queue *queue, const zf_gemm_op *op) {
    if (op->m == 0 || op->n == 0)
        return true;
    zf_batched_gemm gemm = {
        .size = {[ZF_M] = op->m, [ZF_N] = op->n, [ZF_K] = op->k, [ZF_BATCH] = 1},
        .a = op->transpose_a ? (zf_operand){op->a, op->type, ZF_K, ZF_M, zf_a_stride(op), 0}
                             : (zf_operand){op->a, op->type, ZF_M, ZF_K, zf_a_stride(op), 0},
        .b = op->transpose_b ? (zf_operand){op->b, op->type, ZF_N, ZF_K, zf_b_stride(op), 0}
                             : (zf_operand){op->b, op->type, ZF_K, ZF_N, zf_b_stride(op), 0},
        .c = {op->c, op->c_type, ZF_M, ZF_N, zf_c_stride(op), 0},
        .scale = ZF_OR(op->scale, 1),
        .accumulate = op->bias || op->addend,
    };
    if (!op->bias && (!op->addend || op->addend == op->c))
        return zf_cuda_multiply(queue, gemm);
    if (suits_epilogue(op, &gemm)) {
        descriptors made = {0};
        bool is_done = false;
        bool ok = describe(queue, &gemm, op->bias, &made) &&
                  call_cublas_lt(queue, op, gemm.scale, made, &is_done);
        destroy(queue->blas, made);
        if (!ok || is_done)
            return ok;
    }
    return zf_queued(queue, zf_cuda_prefill(queue->stream, op)) && zf_cuda_multiply(queue, gemm);
}

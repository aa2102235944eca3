/* The GEMMs, and their rules. */
#include <cublasLt.h>
#include <cublas_v2.h>
#include <math.h>
#include <string.h>

#include "check.h"

typedef struct {
    cudaStream_t stream;
    cublasHandle_t handle;
    cublasOperation_t transa, transb;
    int m, n, k, lda, ldb, ldc, batch;
    long long stride_a, stride_b, stride_c;
    float alpha, beta;
    void *a, *b, *c;
    cudaDataType a_type, b_type, c_type;
    cublasComputeType_t compute;
    cublasGemmAlgo_t algo;
} call;

/* A sound GEMM of 2 x 3 by 3 x 1, with room for more. */
static call sound(void) {
    static const float counting[12] = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12};
    call p = {.stream = new_stream(),
              .m = 2,
              .n = 1,
              .k = 3,
              .lda = 2,
              .ldb = 3,
              .ldc = 2,
              .batch = 1,
              .stride_a = 6,
              .stride_b = 3,
              .stride_c = 2,
              .alpha = 1,
              .compute = CUBLAS_COMPUTE_32F,
              .algo = CUBLAS_GEMM_DEFAULT};
    p.a = card_copy(p.stream, counting, sizeof counting);
    p.b = card_copy(p.stream, counting, sizeof counting);
    p.c = on_card(8);
    OK(cublasCreate(&p.handle));
    OK(cublasSetStream(p.handle, p.stream));
    return p;
}

static cublasStatus_t issue(const call *p) {
    return cublasGemmStridedBatchedEx(p->handle, p->transa, p->transb, p->m, p->n, p->k, &p->alpha,
                                      p->a, p->a_type, p->lda, p->stride_a, p->b, p->b_type, p->ldb,
                                      p->stride_b, &p->beta, p->c, p->c_type, p->ldc, p->stride_c,
                                      p->batch, p->compute, p->algo);
}

/* Issues a sound GEMM after making the changes to `p`. */
#define GIVES(status, ...)                                                                         \
    do {                                                                                           \
        call p = sound();                                                                          \
        __VA_ARGS__;                                                                               \
        EXPECT(issue(&p) == CUBLAS_STATUS_##status);                                               \
    } while (0)

PASSES("a GEMM is column-major, and ignores C when beta is 0") {
    call p = sound();
    OK(issue(&p));
    const float *c = host_copy(p.stream, p.c, 12);
    EXPECT(c[0] == 1 + 6 + 15 && c[1] == 2 + 8 + 18 && isnan(c[2]));

    p.transa = CUBLAS_OP_T, p.lda = 4, p.alpha = 2, p.beta = -1;
    OK(issue(&p));
    c = host_copy(p.stream, p.c, 8);
    EXPECT(c[0] == 2 * (1 + 4 + 9) - 22 && c[1] == 2 * (5 + 12 + 21) - 28);
}

PASSES("the results of a batch may interleave") {
    call p = sound();
    p.n = p.batch = 2, p.stride_b = 6, p.ldc = 4;
    OK(issue(&p));
    const float *c = host_copy(p.stream, p.c, 32);
    EXPECT(c[2] == 49 + 72 + 99 && c[4] == 4 + 15 + 30);
}

PASSES("bf16 operands add up in fp32, and are rounded once") {
    call p = sound();
    p.m = p.lda = 1;
    p.a_type = p.b_type = p.c_type = CUDA_R_16BF;
    p.a = card_copy(p.stream, (uint16_t[]){0x4380, 0x3f80, 0x3f80}, 6); /* 256, 1, 1 */
    p.b = card_copy(p.stream, (uint16_t[]){0x3f80, 0x3f80, 0x3f80}, 6);
    OK(issue(&p));
    EXPECT(!memcmp(host_copy(p.stream, p.c, 2), (uint16_t[]){0x4381}, 2));
}

PASSES("only the documented combinations of types are multiplied") {
    GIVES(SUCCESS, p.a_type = p.b_type = CUDA_R_16F);
    GIVES(NOT_SUPPORTED, p.a_type = CUDA_R_16BF);
    GIVES(NOT_SUPPORTED, p.c_type = CUDA_R_16BF);
    GIVES(NOT_SUPPORTED, p.a_type = p.b_type = CUDA_R_16F, p.c_type = CUDA_R_16BF);
    GIVES(NOT_SUPPORTED, p.compute = CUBLAS_COMPUTE_16F);
    GIVES(NOT_SUPPORTED, p.algo = CUBLAS_GEMM_ALGO3);
}

PASSES("a card before Ampere has no bf16 GEMMs") {
    MACHINE("capability=75");
    GIVES(SUCCESS, p.a_type = p.b_type = CUDA_R_16F);
    GIVES(NOT_SUPPORTED, p.a_type = p.b_type = CUDA_R_16BF);
}

PASSES("sizes, leading dimensions and alignment are checked") {
    GIVES(INVALID_VALUE, p.n = -1);
    GIVES(INVALID_VALUE, p.batch = -1);
    GIVES(INVALID_VALUE, p.lda = 1);
    GIVES(INVALID_VALUE, p.transa = CUBLAS_OP_T);
    GIVES(INVALID_VALUE, p.transb = CUBLAS_OP_CONJG);
    GIVES(INVALID_VALUE, p.ldb = 2);
    GIVES(INVALID_VALUE, p.k = p.ldb = 0);
    GIVES(INVALID_VALUE, p.ldc = 1);
    GIVES(INVALID_VALUE, p.a = (char *)p.a + 2);
    GIVES(NOT_INITIALIZED, p.handle = NULL);
    GIVES(SUCCESS, p.transb = CUBLAS_OP_T, p.ldb = 1);
}

STOPS("an operand lies inside one allocation", "matrix A runs past its allocation") {
    GIVES(SUCCESS, p.batch = 2, p.stride_a = 7);
}

STOPS("an operand is on the card", "matrix B is not in device memory") {
    GIVES(SUCCESS, p.b = pinned(3));
}

STOPS("a batch has no stride of zero", "matrix B has a stride that is not positive") {
    GIVES(SUCCESS, p.batch = 2, p.stride_b = 0);
}

STOPS("the results of a batch do not overlap", "matrix C of GEMM 0 overlaps") {
    GIVES(SUCCESS, p.n = p.batch = 2, p.ldc = 3);
}

STOPS("a result does not overlap an operand", "matrix A of GEMM 0 overlaps") {
    GIVES(SUCCESS, p.c = (float *)p.a + 5);
}

STOPS("a handle is given a stream", "default stream") {
    GIVES(SUCCESS, OK(cublasCreate(&p.handle)));
}

PASSES("the workspace is aligned, is overwritten, and is forgotten with the stream") {
    call p = sound();
    float *workspace = card_copy(p.stream, (float[2]){0}, 8);
    EXPECT(cublasSetWorkspace(p.handle, workspace + 1, 4) == CUBLAS_STATUS_INVALID_VALUE);
    OK(cublasSetWorkspace(p.handle, workspace, 8));
    OK(issue(&p));
    EXPECT(isnan(*host_copy(p.stream, workspace, 4)));
    OK(cublasSetStream(p.handle, p.stream));
    OK(issue(&p));
    EXPECT(standin_count.gemms == 2 && standin_count.gemms_without_workspace == 1);
}

PASSES("a math mode that rounds fp32 operands is refused") {
    EXPECT(cublasSetMathMode(sound().handle, CUBLAS_TF32_TENSOR_OP_MATH) != CUBLAS_STATUS_SUCCESS);
}

PASSES("no GEMM starts after a fault") {
    GIVES(EXECUTION_FAILED, standin_fault());
}

/* The same GEMM on cublasLt, into `d`, with a bias of 1 and 2. */
static cublasStatus_t issue_lt(const call *p, float *d, uint32_t alignment) {
    cublasLtHandle_t handle = (cublasLtHandle_t)p->handle;
    cublasLtMatmulDesc_t matmul;
    cublasLtMatrixLayout_t a, b, c;
    cublasLtMatmulPreference_t preference;
    cublasLtMatmulHeuristicResult_t best;
    OK(cublasLtMatmulDescCreate(&matmul, p->compute, CUDA_R_32F));
    OK(cublasLtMatmulDescSetAttribute(matmul, CUBLASLT_MATMUL_DESC_EPILOGUE,
                                      &(uint32_t){CUBLASLT_EPILOGUE_BIAS}, 4));
    OK(cublasLtMatmulDescSetAttribute(matmul, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &p->b,
                                      sizeof p->b));
    OK(cublasLtMatrixLayoutCreate(&a, p->a_type, 2, 3, p->lda));
    OK(cublasLtMatrixLayoutCreate(&b, p->b_type, (uint64_t)p->k, 1, p->ldb));
    OK(cublasLtMatrixLayoutCreate(&c, p->c_type, 2, 1, p->ldc));
    OK(cublasLtMatmulPreferenceCreate(&preference));
    OK(cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                            &(uint32_t){0}, 4));
    for (int which = CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
         which <= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES; which++)
        OK(cublasLtMatmulPreferenceSetAttribute(preference, which, &alignment, 4));
    OK(cublasLtMatmulAlgoGetHeuristic(handle, matmul, a, b, c, c, preference, 1, &best, &(int){0}));
    return cublasLtMatmul(handle, matmul, &p->alpha, p->a, a, p->b, b, &p->beta, p->c, c, d, c,
                          &best.algo, NULL, 0, p->stream);
}

PASSES("cublasLt adds C and a bias, which alpha does not scale, and writes D") {
    call p = sound();
    p.alpha = 2, p.beta = 1, p.c = card_copy(p.stream, (float[]){100, 200, 0, 0}, 16);
    OK(issue_lt(&p, (float *)p.c + 2, 4));
    const float *c = host_copy(p.stream, p.c, 16);
    EXPECT(c[0] == 100 && c[2] == 2 * 22 + 100 + 1 && c[3] == 2 * 28 + 200 + 2);
    p.k = 2;
    EXPECT(issue_lt(&p, p.c, 4) == CUBLAS_STATUS_INVALID_VALUE);
}

STOPS("cublasLt's C is D, or apart from it", "matrix C of GEMM 0 overlaps") {
    call p = sound();
    issue_lt(&p, (float *)p.c + 1, 4);
}

STOPS("cublasLt's operands are as aligned as its heuristic was told", "is not aligned to the 16") {
    call p = sound();
    issue_lt(&p, p.c, 16);
}

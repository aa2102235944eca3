/* The mixed-precision GEMMs of cuBLAS and cublasLt, over OpenBLAS. Matrices are column-major. */
#include <cblas.h>
#include <cublasLt.h>
#include <cublas_v2.h>
#include <stdlib.h>
#include <string.h>

#include "base/dtype.h"
#include "standin.h"

struct cublasContext {
    cudaStream_t stream;
    void *workspace;
    size_t workspace_bytes;
};

typedef struct {
    const char *name;
    const void *first;
    cudaDataType type;
    int64_t rows, columns; /* as stored */
    int64_t leading, stride;
} matrix;

typedef struct {
    cublasOperation_t transa, transb;
    int m, n, k, batch;
    float alpha, beta;
    matrix a, b, c;
    struct cublasContext handle;
    matrix addend,
        bias; /* cublasLt's, whose D is `c`. Without an addend, beta scales `c` itself. */
} gemm;

#define REFUSE(status, ...) (standin_explain(__VA_ARGS__), CUBLAS_STATUS_##status)

static zf_dtype dtype_of(const matrix *x) {
    return x->type == CUDA_R_32F ? ZF_FP32 : x->type == CUDA_R_16BF ? ZF_BF16 : ZF_FP16;
}

static void *column_of(const matrix *x, int64_t instance, int64_t column) {
    return zf_element(x->first, dtype_of(x), instance * x->stride + column * x->leading);
}

static float *room_for(const matrix *x) {
    return calloc((size_t)(x->rows * x->columns) + 1, sizeof(float));
}

static void load(float *to, const matrix *x, int instance) {
    for (int64_t j = 0; j < x->columns && x->rows > 0; j++)
        zf_to_floats(to + j * x->rows, column_of(x, instance, j), dtype_of(x), x->rows);
}

static enum CBLAS_TRANSPOSE orientation(cublasOperation_t operation) {
    return operation == CUBLAS_OP_N ? CblasNoTrans : CblasTrans;
}

static void multiply(void *arguments) {
    const gemm *p = arguments;
    float *a = room_for(&p->a), *b = room_for(&p->b), *c = room_for(&p->c);
    float *bias = room_for(&p->bias);
    load(bias, &p->bias, 0);
    if (p->handle.workspace) /* whatever else is kept there is lost */
        memset(p->handle.workspace, STANDIN_POISON,
               p->handle.workspace_bytes < 4096 ? p->handle.workspace_bytes : 4096);
    for (int i = 0; i < p->batch; i++) {
        load(a, &p->a, i);
        load(b, &p->b, i);
        if (p->beta != 0)
            load(c, p->addend.first ? &p->addend : &p->c, i);
        cblas_sgemm(CblasColMajor, orientation(p->transa), orientation(p->transb), p->m, p->n, p->k,
                    p->alpha, a, p->a.rows ? (blasint)p->a.rows : 1, b,
                    p->b.rows ? (blasint)p->b.rows : 1, p->beta, c, p->m);
        for (int64_t j = 0; p->bias.first && j < p->n; j++)
            cblas_saxpy(p->m, 1, bias, 1, c + j * p->m, 1);
        for (int64_t j = 0; j < p->n; j++)
            zf_from_floats(column_of(&p->c, i, j), dtype_of(&p->c), c + j * p->m, p->m);
    }
    free(a);
    free(b);
    free(c);
    free(bias);
}

/* The documented rows for real numbers with fp32 accumulation. */
static cublasStatus_t check_types(const gemm *p, cublasComputeType_t compute) {
    cudaDataType in = p->a.type, out = p->c.type;
    if (compute != CUBLAS_COMPUTE_32F && compute != CUBLAS_COMPUTE_32F_PEDANTIC)
        return REFUSE(NOT_SUPPORTED, "compute type %d is not plain fp32", (int)compute);
    if ((in != CUDA_R_32F && in != CUDA_R_16BF && in != CUDA_R_16F) || p->b.type != in ||
        (out != in && out != CUDA_R_32F))
        return REFUSE(NOT_SUPPORTED, "cuBLAS has no GEMM of types %d and %d into %d", (int)in,
                      (int)p->b.type, (int)out);
    if (in == CUDA_R_16BF && standin_the_machine()->capability < 80)
        return REFUSE(NOT_SUPPORTED, "this card has no bf16 GEMMs");
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t check_sizes(const gemm *p) {
    if (p->m < 0 || p->n < 0 || p->k < 0 || p->batch < 0)
        return REFUSE(INVALID_VALUE, "a GEMM has a negative size");
    if ((unsigned)p->transa > CUBLAS_OP_C || (unsigned)p->transb > CUBLAS_OP_C)
        return REFUSE(INVALID_VALUE, "a GEMM has an unknown transposition");
    const matrix *operands[] = {&p->a, &p->b, &p->c};
    for (int i = 0; i < 3; i++) {
        const matrix *x = operands[i];
        if (x->leading < x->rows || x->leading < 1)
            return REFUSE(INVALID_VALUE, "%s has %d rows and a leading dimension of %d", x->name,
                          (int)x->rows, (int)x->leading);
        if ((uintptr_t)x->first % (uintptr_t)zf_dtype_bytes(dtype_of(x)))
            return REFUSE(INVALID_VALUE, "%s is not aligned to its type", x->name);
    }
    return CUBLAS_STATUS_SUCCESS;
}

static size_t span_bytes(const matrix *x, int batch) {
    return (size_t)(((batch - 1) * x->stride + (x->columns - 1) * x->leading + x->rows) *
                    zf_dtype_bytes(dtype_of(x)));
}

/* Whether a column of one instance meets any column of another. They may interleave. */
static bool meet(const matrix *x, int i, const matrix *y, int j) {
    const char *y_first = column_of(y, j, 0);
    if (!standin_overlap(column_of(x, i, 0), span_bytes(x, 1), y_first, span_bytes(y, 1)))
        return false;
    int64_t x_bytes = x->rows * zf_dtype_bytes(dtype_of(x)), y_size = zf_dtype_bytes(dtype_of(y));
    for (int64_t column = 0; column < x->columns; column++) {
        /* The last of y's columns that starts before this one ends is the one to reach furthest. */
        const char *start = column_of(x, i, column);
        int64_t last = (start + x_bytes - 1 - y_first) / (y->leading * y_size);
        last = last < 0 ? 0 : last < y->columns ? last : y->columns - 1;
        if (standin_overlap(start, (size_t)x_bytes, column_of(y, j, last),
                            (size_t)(y->rows * y_size)))
            return true;
    }
    return false;
}

static void check_operand(const matrix *x, const gemm *p) {
    if (x->rows == 0 || x->columns == 0)
        return;
    if (p->batch > 1 && x->stride <= 0)
        standin_stop("%s has a stride that is not positive, which the manual forbids", x->name);
    standin_require_device(x->first, span_bytes(x, p->batch), x->name);
    if (!standin_overlap(x->first, span_bytes(x, p->batch), p->c.first,
                         span_bytes(&p->c, p->batch)))
        return;
    /* Instances of C are evenly spaced, so comparing with the first covers every pair of them. */
    for (int i = 0; i < (x == &p->c ? 1 : p->batch); i++)
        for (int j = x == &p->c; j < p->batch; j++)
            if (meet(x, i, &p->c, j))
                standin_stop("%s of GEMM %d overlaps matrix C of GEMM %d", x->name, i, j);
}

static int64_t bytes_of(const matrix *x) {
    return x->rows * x->columns * zf_dtype_bytes(dtype_of(x));
}

static void count(const gemm *p) {
    standin_count.gemms++;
    standin_count.flops += INT64_C(2) * p->batch * p->m * p->n * p->k;
    int64_t bytes = bytes_of(&p->bias) + p->batch * (bytes_of(&p->a) + bytes_of(&p->b) +
                                                     (p->beta != 0 ? 2 : 1) * bytes_of(&p->c));
    standin_count.bytes += bytes;
    standin_count.gemm_bytes += bytes;
}

static cublasStatus_t issue(const gemm *p, cublasComputeType_t compute) {
    cublasStatus_t status = check_types(p, compute);
    if (status == CUBLAS_STATUS_SUCCESS)
        status = check_sizes(p);
    if (status != CUBLAS_STATUS_SUCCESS || p->m == 0 || p->n == 0 || p->batch == 0)
        return status;
    if (standin_state() != cudaSuccess)
        return CUBLAS_STATUS_EXECUTION_FAILED;
    check_operand(&p->c, p);
    check_operand(&p->a, p);
    check_operand(&p->b, p);
    check_operand(&p->addend, p);
    check_operand(&p->bias, p);
    if (p->handle.workspace)
        standin_require_device(p->handle.workspace, p->handle.workspace_bytes,
                               "cuBLAS's workspace");
    count(p);
    standin_count.gemms_without_workspace += !p->handle.workspace;
    if (!standin_the_machine()->dry)
        standin_enqueue(p->handle.stream, multiply, p, sizeof *p);
    return CUBLAS_STATUS_SUCCESS;
}

static matrix operand(const char *name, const void *first, cudaDataType type, cublasOperation_t op,
                      int rows, int columns, int leading, long long stride) {
    bool as_is = op == CUBLAS_OP_N;
    return (matrix){name,    first, type, as_is ? rows : columns, as_is ? columns : rows,
                    leading, stride};
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t transa,
                                          cublasOperation_t transb, int m, int n, int k,
                                          const void *alpha, const void *A, cudaDataType Atype,
                                          int lda, long long strideA, const void *B,
                                          cudaDataType Btype, int ldb, long long strideB,
                                          const void *beta, void *C, cudaDataType Ctype, int ldc,
                                          long long strideC, int batchCount,
                                          cublasComputeType_t computeType, cublasGemmAlgo_t algo) {
    if (!handle)
        return REFUSE(NOT_INITIALIZED, "a GEMM has no handle");
    if (!alpha || !beta)
        return REFUSE(INVALID_VALUE, "a GEMM has no alpha or no beta");
    if (algo != CUBLAS_GEMM_DEFAULT && algo != CUBLAS_GEMM_DEFAULT_TENSOR_OP)
        return REFUSE(NOT_SUPPORTED, "algorithm %d is not on every card", (int)algo);
    gemm p = {transa,
              transb,
              m,
              n,
              k,
              batchCount,
              *(const float *)alpha,
              *(const float *)beta,
              operand("matrix A", A, Atype, transa, m, k, lda, strideA),
              operand("matrix B", B, Btype, transb, k, n, ldb, strideB),
              operand("matrix C", C, Ctype, CUBLAS_OP_N, m, n, ldc, strideC),
              .handle = *handle};
    return issue(&p, computeType);
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t transa,
                            cublasOperation_t transb, int m, int n, int k, const void *alpha,
                            const void *A, cudaDataType Atype, int lda, const void *B,
                            cudaDataType Btype, int ldb, const void *beta, void *C,
                            cudaDataType Ctype, int ldc, cublasComputeType_t computeType,
                            cublasGemmAlgo_t algo) {
    return cublasGemmStridedBatchedEx(handle, transa, transb, m, n, k, alpha, A, Atype, lda, 0, B,
                                      Btype, ldb, 0, beta, C, Ctype, ldc, 0, 1, computeType, algo);
}

/* cublasLt. A descriptor keeps each attribute in a word, at the attribute's number. */

typedef struct {
    int attribute;
    size_t bytes;
} attribute_size;

enum { ALIGNMENTS = CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES /* then B's, C's and D's */ };

static void *new_descriptor(const void *contents, size_t bytes) {
    standin_count.live++;
    return memcpy(malloc(bytes), contents, bytes);
}

static cublasStatus_t free_descriptor(void *descriptor) {
    standin_count.live--;
    free(descriptor);
    return CUBLAS_STATUS_SUCCESS;
}

/* `known` ends with a size of 0. */
static cublasStatus_t set_attribute(uint64_t *words, const attribute_size *known, int attribute,
                                    const void *value, size_t bytes) {
    while (known->bytes > 0 && known->attribute != attribute)
        known++;
    if (known->bytes == 0)
        standin_stop("attribute %d of cublasLt is not emulated", attribute);
    if (!value || bytes != known->bytes)
        return REFUSE(INVALID_VALUE, "attribute %d takes %zu bytes", attribute, known->bytes);
    memcpy(&words[attribute], value, bytes);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *matLayout, cudaDataType type,
                                          uint64_t rows, uint64_t cols, int64_t ld) {
    matrix layout = {.type = type, .rows = (int64_t)rows, .columns = (int64_t)cols, .leading = ld};
    *matLayout = new_descriptor(&layout, sizeof layout);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *matmulDesc,
                                        cublasComputeType_t computeType, cudaDataType_t scaleType) {
    cublasLtMatmulDescOpaque_t made = {
        {[CUBLASLT_MATMUL_DESC_COMPUTE_TYPE] = computeType,
         [CUBLASLT_MATMUL_DESC_SCALE_TYPE] = scaleType,
         [CUBLASLT_MATMUL_DESC_EPILOGUE] = CUBLASLT_EPILOGUE_DEFAULT}};
    *matmulDesc = new_descriptor(&made, sizeof made);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc,
                                              cublasLtMatmulDescAttributes_t attr, const void *buf,
                                              size_t sizeInBytes) {
    static const attribute_size known[] = {{CUBLASLT_MATMUL_DESC_TRANSA, 4},
                                           {CUBLASLT_MATMUL_DESC_TRANSB, 4},
                                           {CUBLASLT_MATMUL_DESC_EPILOGUE, 4},
                                           {CUBLASLT_MATMUL_DESC_BIAS_POINTER, sizeof(void *)},
                                           {0}};
    return set_attribute(matmulDesc->data, known, (int)attr, buf, sizeInBytes);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *pref) {
    uint64_t words[] = {[CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK] =
                            CUBLASLT_REDUCTION_SCHEME_MASK,
                        [ALIGNMENTS] = 256,
                        256,
                        256,
                        256};
    *pref = new_descriptor(words, sizeof words);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr,
                                                    const void *buf, size_t sizeInBytes) {
    static const attribute_size known[] = {{CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 8},
                                           {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, 4},
                                           {ALIGNMENTS, 4},
                                           {ALIGNMENTS + 1, 4},
                                           {ALIGNMENTS + 2, 4},
                                           {ALIGNMENTS + 3, 4},
                                           {0}};
    return set_attribute((uint64_t *)pref, known, (int)attr, buf, sizeInBytes);
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t matLayout) {
    return free_descriptor(matLayout);
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmulDesc) {
    return free_descriptor(matmulDesc);
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t pref) {
    return free_descriptor(pref);
}

/* The kernel that it finds needs all that the preference allows: its words are the alignments of A,
 * B, C and D, and the bytes of workspace. */
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc, cublasLtMatrixLayout_t Adesc,
    cublasLtMatrixLayout_t Bdesc, cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
    cublasLtMatmulPreference_t preference, int requestedAlgoCount,
    cublasLtMatmulHeuristicResult_t heuristicResultsArray[], int *returnAlgoCount) {
    if (!lightHandle || !operationDesc || !Adesc || !Bdesc || !Cdesc || !Ddesc ||
        requestedAlgoCount <= 0)
        return REFUSE(INVALID_VALUE, "cublasLt's heuristic lacks an argument");
    const uint64_t *words = (const uint64_t *)preference;
    if (words[CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK] &
        ~(uint64_t)CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE)
        standin_stop("cublasLt may add up the parts of a sum in the result's type");
    *returnAlgoCount = 0;
    if (standin_the_machine()->no_epilogue)
        return CUBLAS_STATUS_NOT_SUPPORTED;
    uint64_t bytes = words[CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES];
    heuristicResultsArray[(*returnAlgoCount)++] = (cublasLtMatmulHeuristicResult_t){
        .algo = {{words[ALIGNMENTS], words[ALIGNMENTS + 1], words[ALIGNMENTS + 2],
                  words[ALIGNMENTS + 3], bytes}},
        .workspaceSize = bytes};
    return CUBLAS_STATUS_SUCCESS;
}

static matrix laid_out(const char *name, const void *first, cublasLtMatrixLayout_t layout,
                       uint64_t alignment) {
    matrix x = *(const matrix *)layout;
    x.name = name, x.first = first;
    if (((uintptr_t)first | (uintptr_t)(x.leading * zf_dtype_bytes(dtype_of(&x)))) % alignment)
        standin_stop("%s is not aligned to the %d bytes that the heuristic was told", name,
                     (int)alignment);
    return x;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
                              const void *alpha, const void *A, cublasLtMatrixLayout_t Adesc,
                              const void *B, cublasLtMatrixLayout_t Bdesc, const void *beta,
                              const void *C, cublasLtMatrixLayout_t Cdesc, void *D,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t *algo,
                              void *workspace, size_t workspaceSizeInBytes, cudaStream_t stream) {
    if (!lightHandle || !algo)
        return REFUSE(NOT_INITIALIZED, "a GEMM has no handle, or no kernel from the heuristic");
    const uint64_t *words = computeDesc->data;
    if ((uintptr_t)workspace % 256 || workspaceSizeInBytes < algo->data[4])
        return REFUSE(INVALID_VALUE, "cublasLt's workspace is too small, or not aligned");
    gemm p = {.transa = (cublasOperation_t)words[CUBLASLT_MATMUL_DESC_TRANSA],
              .transb = (cublasOperation_t)words[CUBLASLT_MATMUL_DESC_TRANSB],
              .batch = 1,
              .alpha = *(const float *)alpha,
              .beta = *(const float *)beta,
              .a = laid_out("matrix A", A, Adesc, algo->data[0]),
              .b = laid_out("matrix B", B, Bdesc, algo->data[1]),
              .c = laid_out("matrix D", D, Ddesc, algo->data[3]),
              .handle = {stream, workspace, workspaceSizeInBytes}};
    matrix c = laid_out("matrix C", C, Cdesc, algo->data[2]);
    bool a_as_is = p.transa == CUBLAS_OP_N, b_as_is = p.transb == CUBLAS_OP_N;
    p.m = (int)p.c.rows, p.n = (int)p.c.columns, p.k = (int)(a_as_is ? p.a.columns : p.a.rows);
    if ((a_as_is ? p.a.rows : p.a.columns) != p.m || (b_as_is ? p.b.rows : p.b.columns) != p.k ||
        (b_as_is ? p.b.columns : p.b.rows) != p.n)
        return REFUSE(INVALID_VALUE, "the sizes of A, B and D do not make a GEMM");
    if (c.type != p.c.type || c.rows != p.m || c.columns != p.n || (C == D && Cdesc != Ddesc))
        return REFUSE(INVALID_VALUE, "C and D differ in type or size");
    if (words[CUBLASLT_MATMUL_DESC_SCALE_TYPE] != CUDA_R_32F)
        return REFUSE(NOT_SUPPORTED, "alpha and beta are not fp32");
    if (C != D)
        p.addend = c;
    if (words[CUBLASLT_MATMUL_DESC_EPILOGUE] == CUBLASLT_EPILOGUE_BIAS) {
        p.bias = (matrix){"the bias", NULL, p.c.type, p.m, 1, p.m, 0};
        memcpy((void *)&p.bias.first, &words[CUBLASLT_MATMUL_DESC_BIAS_POINTER],
               sizeof p.bias.first);
    } else if (words[CUBLASLT_MATMUL_DESC_EPILOGUE] != CUBLASLT_EPILOGUE_DEFAULT) {
        standin_stop("of cublasLt's epilogues, only the bias is emulated");
    }
    standin_count.epilogues++;
    return issue(&p, (cublasComputeType_t)words[CUBLASLT_MATMUL_DESC_COMPUTE_TYPE]);
}

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
    if (standin_state() != cudaSuccess)
        return CUBLAS_STATUS_NOT_INITIALIZED;
    openblas_set_num_threads(1);
    *handle = calloc(1, sizeof **handle);
    standin_count.live++;
    standin_interrupt();
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
    if (!handle)
        return REFUSE(NOT_INITIALIZED, "there is no handle to destroy");
    cudaDeviceSynchronize();
    free(handle);
    standin_count.live--;
    return CUBLAS_STATUS_SUCCESS;
}

/* As documented, it also forgets the workspace. */
cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t streamId) {
    *handle = (struct cublasContext){.stream = streamId};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace,
                                  size_t workspaceSizeInBytes) {
    if ((uintptr_t)workspace % 256)
        return REFUSE(INVALID_VALUE, "cuBLAS's workspace is not aligned to 256 bytes");
    standin_begin_steps();
    handle->workspace = workspace;
    handle->workspace_bytes = workspaceSizeInBytes;
    return CUBLAS_STATUS_SUCCESS;
}

/* The other modes round fp32 operands, which the stand-in does not imitate. */
cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
    unsigned plain = mode & ~(unsigned)CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
    if (!handle || (plain != CUBLAS_DEFAULT_MATH && plain != CUBLAS_PEDANTIC_MATH))
        return REFUSE(INVALID_VALUE, "math mode %d is not plain fp32", (int)mode);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGetVersion(cublasHandle_t handle, int *version) {
    (void)handle;
    *version = CUBLAS_VERSION;
    return CUBLAS_STATUS_SUCCESS;
}

const char *cublasGetStatusName(cublasStatus_t status) {
#define NAME(name) [name] = #name
    static const char *const names[] = {
        NAME(CUBLAS_STATUS_SUCCESS), NAME(CUBLAS_STATUS_NOT_INITIALIZED),
        NAME(CUBLAS_STATUS_INVALID_VALUE), NAME(CUBLAS_STATUS_EXECUTION_FAILED),
        NAME(CUBLAS_STATUS_NOT_SUPPORTED)};
    return status <= CUBLAS_STATUS_NOT_SUPPORTED && names[status] ? names[status] : "<unknown>";
}

const char *cublasGetStatusString(cublasStatus_t status) {
    return cublasGetStatusName(status);
}

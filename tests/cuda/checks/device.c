/* What the CUDA device does with sizes and libraries that no run here can give it. */
#include <string.h>

#include "../../../cuda/gemm.h"
#include "../../../cuda/library.h"
#include "../../../cuda/sequences.h"
#include "base/integers.h"
#include "check.h"

/* A GEMM in bf16 on arrays that are never touched, and the pieces that cuBLAS is asked for. */
static zf_batched_gemm whole;
static struct piece {
    int64_t first[ZF_AXES], size[ZF_AXES];
    bool accumulates;
} pieces[64];
static int piece_count;

/* Reads off where the piece starts. Two operands that share an axis must agree on it. */
static void locate(struct piece *piece, zf_operand operand, const void *pointer, int stride) {
    int64_t offset = ((const char *)pointer - (const char *)operand.first) / 2;
    int64_t batch = offset / operand.batch_stride, within = offset % operand.batch_stride;
    const int64_t found[3][2] = {
        {ZF_BATCH, batch}, {operand.rows, within / stride}, {operand.columns, within % stride}};
    for (int i = 0; i < 3; i++) {
        int64_t *first = &piece->first[found[i][0]];
        EXPECT(*first < 0 || *first == found[i][1]);
        *first = found[i][1];
    }
    EXPECT(stride == operand.stride && piece->size[ZF_BATCH] <= 65535);
    EXPECT((piece->size[ZF_BATCH] - 1) * operand.batch_stride +
               piece->size[operand.rows] * stride <=
           INT32_MAX);
}

static cublasStatus_t note_batched(cublasHandle_t handle, cublasOperation_t b_is,
                                   cublasOperation_t a_is, int n, int m, int k, const void *alpha,
                                   const void *b, cudaDataType b_type, int b_stride,
                                   long long b_step, const void *a, cudaDataType a_type,
                                   int a_stride, long long a_step, const void *beta, void *c,
                                   cudaDataType c_type, int c_stride, long long c_step, int batches,
                                   cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
    (void)handle, (void)b_is, (void)a_is, (void)alpha, (void)b_type, (void)a_type, (void)c_type;
    (void)b_step, (void)a_step, (void)c_step, (void)compute, (void)algorithm;
    EXPECT(piece_count < 64);
    struct piece *piece = &pieces[piece_count++];
    *piece = (struct piece){{-1, -1, -1, -1}, {m, n, k, batches}, *(const float *)beta == 1};
    locate(piece, whole.a, a, a_stride);
    locate(piece, whole.b, b, b_stride);
    locate(piece, whole.c, c, c_stride);
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t note(cublasHandle_t handle, cublasOperation_t b_is, cublasOperation_t a_is,
                           int n, int m, int k, const void *alpha, const void *b,
                           cudaDataType b_type, int b_stride, const void *a, cudaDataType a_type,
                           int a_stride, const void *beta, void *c, cudaDataType c_type,
                           int c_stride, cublasComputeType_t compute, cublasGemmAlgo_t algorithm) {
    return note_batched(handle, b_is, a_is, n, m, k, alpha, b, b_type, b_stride, 0, a, a_type,
                        a_stride, 0, beta, c, c_type, c_stride, 0, 1, compute, algorithm);
}

static bool meet_along(const struct piece *x, const struct piece *y, zf_axis axis) {
    return x->first[axis] < y->first[axis] + y->size[axis] &&
           y->first[axis] < x->first[axis] + x->size[axis];
}

/* The pieces stay inside, do not meet, and fill the whole; and only the first into a part of the
 * result overwrites it. */
static void expect_a_tiling(void) {
    int64_t volume = 0;
    for (const struct piece *x = pieces; x < pieces + piece_count; x++) {
        bool follows = false;
        for (const struct piece *y = pieces; y < x; y++) {
            bool shares_result =
                meet_along(x, y, ZF_M) && meet_along(x, y, ZF_N) && meet_along(x, y, ZF_BATCH);
            EXPECT(!shares_result || !meet_along(x, y, ZF_K));
            follows |= shares_result;
        }
        EXPECT(x->accumulates == follows);
        for (int axis = 0; axis < ZF_AXES; axis++)
            EXPECT(x->first[axis] + x->size[axis] <= whole.size[axis]);
        volume += x->size[ZF_M] * x->size[ZF_N] * x->size[ZF_K] * x->size[ZF_BATCH];
    }
    EXPECT(piece_count > 1);
    EXPECT(volume == whole.size[ZF_M] * whole.size[ZF_N] * whole.size[ZF_K] * whole.size[ZF_BATCH]);
}

static zf_operand operand_of(zf_axis rows, zf_axis columns) {
    static char nowhere[2];
    int64_t stride = zf_divide_up(whole.size[columns], 8) * 8;
    return (zf_operand){nowhere, ZF_BF16, rows, columns, stride, whole.size[rows] * stride};
}

static bool multiply(int64_t m, int64_t n, int64_t k, int64_t batches, bool transposed,
                     zf_error *error) {
    zf_cublas blas = {.cublasGemmEx = note, .cublasGemmStridedBatchedEx = note_batched};
    piece_count = 0;
    whole = (zf_batched_gemm){.size = {m, n, k, batches}, .scale = 1};
    whole.a = transposed ? operand_of(ZF_K, ZF_M) : operand_of(ZF_M, ZF_K);
    whole.b = transposed ? operand_of(ZF_N, ZF_K) : operand_of(ZF_K, ZF_N);
    whole.c = operand_of(ZF_M, ZF_N);
    return zf_cuda_multiply(&(zf_cuda_queue){&blas, NULL, error}, whole);
}

PASSES("a GEMM past 2^31 elements or 65535 batches is cut into pieces that tile it") {
    static const int64_t sizes[][ZF_AXES] = {{262147, 16384, 512, 1},
                                             {512, 262147, 16384, 1},
                                             {16384, 512, 262147, 1},
                                             {4096, 131072, 128, 7},
                                             {8, 8, 8, 140001}};
    zf_error error;
    for (int i = 0; i < 2 * 5; i++) {
        const int64_t *size = sizes[i / 2];
        EXPECT(multiply(size[0], size[1], size[2], size[3], i % 2, &error));
        expect_a_tiling();
    }
}

PASSES("a GEMM whose rows are too long for cuBLAS is refused") {
    zf_error error;
    EXPECT(!multiply(1, INT64_C(1) << 31, 1, 1, false, &error) && piece_count == 0);
    EXPECT(strstr(error.message, "rows of 2147483648 elements") != NULL);
}

PASSES("attention refuses a workspace with no room for one query") {
    zf_error error;
    zf_attention_op op = {ZF_FP32,
                          1,
                          100,
                          1,
                          1,
                          8,
                          100,
                          (int32_t[]){100},
                          .workspace = on_card(1024),
                          .workspace_bytes = 4096};
    EXPECT(!zf_cuda_attention(&(zf_cuda_queue){.error = &error}, &op));
    EXPECT(strstr(error.message, "4096 bytes is too small") && standin_count.kernels == 0);
}

PASSES("short sequences share a batch, and are not padded to a long one's length") {
    zf_attention_op op = {ZF_BF16,  5, 4096, 32, 32, 128, 4096, (int32_t[]){20, 4096, 70, 4090, 9},
                          .q = NULL};
    zf_sequences batch;
    uint64_t taken = 0;
    EXPECT(zf_next_sequences(&op, &taken, &batch) && batch.count == 2 &&
           batch.padded_length == 4096);
    EXPECT(batch.starts[1] == 4186 && batch.lengths[1] == 4090);
    EXPECT(zf_next_sequences(&op, &taken, &batch) && batch.count == 3 && batch.padded_length == 70);
    EXPECT(!zf_next_sequences(&op, &taken, &batch));
}

PASSES("a library is found under a later name, and what is missing is named") {
    zf_error error;
    double (*root)(double) = NULL;
    const zf_symbol symbols[] = {{"sqrt", &root}, {"cublasCreate_v2", &root}};
    const char *const sonames[] = {"libabsent.so.1", "libm.so.6", NULL};
    EXPECT(zf_library_load(sonames, symbols, 1, &error) && root(9) == 3);
    EXPECT(!zf_library_load(sonames, symbols, 2, &error));
    EXPECT(strstr(error.message, "libm.so.6 has no cublasCreate_v2") != NULL);
    EXPECT(!zf_library_load((const char *[]){"libabsent.so.1", "libabsent.so.2", NULL}, symbols, 1,
                            &error));
    EXPECT(error.status == ZF_BAD_INPUT && strstr(error.message, "cannot load libabsent.so.1"));
}

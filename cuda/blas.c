#include "blas.h"

#include "base/memory.h"
#include "library.h"

#define SYMBOL(name) {ZF_SPELL(name), &blas->name},
#define CALL(name, ...) zf_cublas_succeeded(blas, blas->name(__VA_ARGS__), #name, error)

/* Both versions have these functions with the same types, and each brings its own runtime. */
static const char *const sonames[] = {
    "libcublas.so." ZF_SPELL(CUBLAS_VER_MAJOR),
    CUBLAS_VER_MAJOR == 12 ? "libcublas.so.13" : "libcublas.so.12", NULL};

bool zf_cublas_succeeded(const zf_cublas *blas, cublasStatus_t status, const char *call,
                         zf_error *error) {
    return status == CUBLAS_STATUS_SUCCESS ||
           zf_fail(error, status == CUBLAS_STATUS_ALLOC_FAILED ? ZF_NO_FIT : ZF_FAILED, "%s: %s",
                   call, blas->cublasGetStatusString(status));
}

/* The default math mode keeps TF32 out of fp32 GEMMs. Without the flag, cuBLAS may add up the
 * parts of a split GEMM in the output's 16 bits. */
bool zf_cublas_open(zf_cublas *blas, cudaStream_t stream, zf_error *error) {
    const zf_symbol symbols[] = {ZF_CUBLAS_FUNCTIONS(SYMBOL)};
    *blas = (zf_cublas){0};
    return zf_library_load(sonames, symbols, ZF_COUNT(symbols), error) &&
           CALL(cublasCreate, &blas->handle) && CALL(cublasSetStream, blas->handle, stream) &&
           CALL(cublasSetMathMode, blas->handle,
                CUBLAS_DEFAULT_MATH | CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
}

bool zf_cublas_set_workspace(zf_cublas *blas, void *memory, int64_t bytes, zf_error *error) {
    blas->workspace = (zf_scratch){memory, bytes};
    return CALL(cublasSetWorkspace, blas->handle, memory, (size_t)bytes);
}

void zf_cublas_close(zf_cublas *blas) {
    if (blas->handle)
        blas->cublasDestroy(blas->handle);
    blas->handle = NULL;
}

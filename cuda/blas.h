/* cuBLAS, opened when a GPU is first used: loading it costs a run on the CPU time and memory. */
#ifndef ZF_CUDA_BLAS_H
#define ZF_CUDA_BLAS_H

#include <cublasLt.h>
#include <cublas_v2.h>
#include <stdint.h>

#include "base/error.h"
#include "kernels/kernels.h"

/* Each function keeps its name and its type. cublas_v2.h turns some names into NAME_v2. Those of
 * cublasLt are found through cuBLAS, which links it, so the two are always of one version. */
#define ZF_CUBLAS_FUNCTIONS(X)                                                                     \
    X(cublasCreate)                                                                                \
    X(cublasDestroy)                                                                               \
    X(cublasSetStream)                                                                             \
    X(cublasSetWorkspace)                                                                          \
    X(cublasSetMathMode)                                                                           \
    X(cublasGetStatusString)                                                                       \
    X(cublasGemmEx)                                                                                \
    X(cublasGemmStridedBatchedEx)                                                                  \
    X(cublasLtMatmulDescCreate)                                                                    \
    X(cublasLtMatmulDescSetAttribute)                                                              \
    X(cublasLtMatmulDescDestroy)                                                                   \
    X(cublasLtMatrixLayoutCreate)                                                                  \
    X(cublasLtMatrixLayoutDestroy)                                                                 \
    X(cublasLtMatmulPreferenceCreate)                                                              \
    X(cublasLtMatmulPreferenceSetAttribute)                                                        \
    X(cublasLtMatmulPreferenceDestroy)                                                             \
    X(cublasLtMatmulAlgoGetHeuristic)                                                              \
    X(cublasLtMatmul)

#define ZF_CUBLAS_POINTER(name) __typeof__(name) *(name);

/* blas->cublasGemmEx(blas->handle, ...) */
typedef struct {
    cublasHandle_t handle;
    zf_scratch workspace; /* which is free between GEMMs */
    bool lacked_epilogue; /* cublasLt has had no kernel for a GEMM that should have one */
    ZF_CUBLAS_FUNCTIONS(ZF_CUBLAS_POINTER)
} zf_cublas;

/* Makes a handle on the current card that works on `stream`, takes its scalars from the host, and
 * sums in no less than the compute type. It is to be closed after a failure too. */
bool zf_cublas_open(zf_cublas *blas, cudaStream_t stream, zf_error *error);
void zf_cublas_close(zf_cublas *blas);

/* Setting a handle's stream takes its workspace away, so the stream is set only on opening. */
bool zf_cublas_set_workspace(zf_cublas *blas, void *memory, int64_t bytes, zf_error *error);

/* False, with an error that names the call, unless `status` is success. */
bool zf_cublas_succeeded(const zf_cublas *blas, cublasStatus_t status, const char *call,
                         zf_error *error);

#endif

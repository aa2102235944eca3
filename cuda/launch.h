/* Turns an operation into CUDA kernels and cuBLAS calls. */
#ifndef ZF_CUDA_LAUNCH_H
#define ZF_CUDA_LAUNCH_H

#include "blas.h"
#include "graph/ops.h"

/* Queues `op` on `stream`, which must be the stream of `blas`; it neither allocates nor waits. A
 * failure names the operation, whose outputs are then undefined. */
bool zf_cuda_launch(zf_cublas *blas, cudaStream_t stream, const zf_op *op, zf_error *error);

#endif

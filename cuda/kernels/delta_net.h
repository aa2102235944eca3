/* The kernels of a gated delta net, under the conventions of kernels.h. */
#ifndef ZF_CUDA_KERNELS_DELTA_NET_H
#define ZF_CUDA_KERNELS_DELTA_NET_H

#include "kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

cudaError_t zf_cuda_convolve(cudaStream_t, const zf_convolve_op *);
cudaError_t zf_cuda_convolve_backward(cudaStream_t, const zf_convolve_backward_op *, zf_scratch);

/* An operation that `continues`. */
cudaError_t zf_cuda_delta_step(cudaStream_t, const zf_delta_rule_op *);

typedef struct {
    int64_t token;
    int32_t count;
    int32_t lane; /* its record's place in `carry` */
    bool is_first, is_last;
} zf_delta_chunk;

/* The chunks that are in the window's arrays. A kernel takes `count` of them, from `first` on. */
typedef struct {
    zf_delta_rule_backward_op op; /* forward has only its `rule` */
    zf_delta_window window;
    zf_delta_chunk chunks[ZF_DELTA_WINDOW];
    int64_t first, count;
} zf_delta_job;

/* What runs between the GEMMs of cuda/delta_rule.c, which says what each does. */
typedef enum {
    ZF_DELTA_GATES,
    ZF_DELTA_GATHER_KEYS,
    ZF_DELTA_GATHER_VALUES,
    ZF_DELTA_INVERT,
    ZF_DELTA_CARRY,
    ZF_DELTA_KEEP,
    ZF_DELTA_WRITE_OUT,
    ZF_DELTA_GATHER_D_OUT,
    ZF_DELTA_CARRY_BACK,
    ZF_DELTA_UNDECAY,
    ZF_DELTA_DIFFERENTIATE_PAIRS,
    ZF_DELTA_WRITE_D_KEYS,
    ZF_DELTA_WRITE_D_VALUES,
} zf_delta_stage;

cudaError_t zf_cuda_delta_stage(cudaStream_t, const zf_delta_job *, zf_delta_stage);

#ifdef __cplusplus
}
#endif

#endif

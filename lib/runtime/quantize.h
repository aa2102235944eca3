/* Quantizes a matrix to NF4, on the host's threads. */
#ifndef ZF_RUNTIME_QUANTIZE_H
#define ZF_RUNTIME_QUANTIZE_H

#include "device/cpu/isa.h"
#include "device/pool.h"
#include "graph/nf4.h"

typedef struct {
    const float *from; /* [columns][length], all finite */
    zf_nf4_matrix to;
} zf_quantize_op;

/* Every instruction set gives the same bytes. */
typedef zf_work zf_quantize_kernel(const zf_quantize_op *op);
zf_quantize_kernel ZF_SIMD_ALL(zf_quantize);

#endif

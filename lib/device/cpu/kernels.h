/* The CPU device's kernels. Each gives the work that carries out its operation, to be run with the
 * operation as its arguments. */
#ifndef ZF_DEVICE_CPU_KERNELS_H
#define ZF_DEVICE_CPU_KERNELS_H

#include "device/cpu/isa.h"
#include "device/pool.h"
#include "graph/ops.h"

typedef zf_work zf_cpu_dispatch(const zf_op *op);
zf_cpu_dispatch ZF_SIMD_ALL(zf_cpu_work);

/* The second half of norm_backward, which goes down the columns once every row is done. */
zf_cpu_dispatch ZF_SIMD_ALL(zf_cpu_norm_sums);

/* The arguments of attention's kernels, which outlive the operation's `lengths`. */
typedef struct {
    zf_attention_backward_op op;           /* forward uses only its `attention` */
    int32_t starts[ZF_MOST_SEQUENCES + 1]; /* each sequence's first token, and then the end */
    uint8_t order[ZF_MOST_SEQUENCES]; /* longest first, so that short ones fill the last gaps */
} zf_cpu_attention_job;

typedef struct {
    char *to;
    const char *from;
    int64_t bytes;
} zf_cpu_copy;

typedef zf_work zf_cpu_copier(const zf_cpu_copy *copy);
zf_cpu_copier ZF_SIMD_ALL(zf_cpu_copy_work);

#ifdef ZF_ISA
#define ZF_CPU_KERNEL(name) zf_work ZF_SIMD(zf_cpu_##name)(const zf_##name##_op *op)
#define ZF_DECLARE_KERNEL(name) ZF_CPU_KERNEL(name);
ZF_OPS(ZF_DECLARE_KERNEL)
#endif

#endif

#include "launch.h"

#include "gemm.h"
#include "kernels/delta_net.h"
#include "kernels/kernels.h"

#define OP_NAME(name) [ZF_OP_##name] = #name,
static const char *const op_names[] = {ZF_OPS(OP_NAME)};

#define ONE_KERNEL(name)                                                                           \
    case ZF_OP_##name:                                                                             \
        return zf_queued(queue, zf_cuda_##name(queue->stream, &op->as.name))

#define WITH_SCRATCH(name)                                                                         \
    case ZF_OP_##name:                                                                             \
        return zf_queued(queue, zf_cuda_##name(queue->stream, &op->as.name, queue->blas->workspace))

static cudaError_t zf_cuda_zero(cudaStream_t stream, const zf_zero_op *op) {
    return op->bytes > 0 ? cudaMemsetAsync(op->to, 0, (size_t)op->bytes, stream) : cudaSuccess;
}

static bool dispatch(const zf_cuda_queue *queue, const zf_op *op) {
    switch (op->kind) {
        ONE_KERNEL(zero);
        ONE_KERNEL(embed);
        ONE_KERNEL(embed_backward);
        ONE_KERNEL(norm);
        ONE_KERNEL(rope);
        ONE_KERNEL(sinks_backward);
        ONE_KERNEL(cached_attention);
        ONE_KERNEL(activate);
        ONE_KERNEL(dropout);
        ONE_KERNEL(cross_entropy);
        ONE_KERNEL(squared_error);
        ONE_KERNEL(split_columns);
        ONE_KERNEL(move_columns);
        ONE_KERNEL(round_columns);
        ONE_KERNEL(encode_columns);
        ONE_KERNEL(decode_columns);
        ONE_KERNEL(dequantize);
        ONE_KERNEL(route);
        ONE_KERNEL(route_backward);
        ONE_KERNEL(combine);
        ONE_KERNEL(weigh);
        ONE_KERNEL(adamw);
        ONE_KERNEL(convolve);
        WITH_SCRATCH(convolve_backward);
    case ZF_OP_delta_rule:
        return zf_cuda_delta_rule(queue, &(zf_delta_rule_backward_op){.rule = op->as.delta_rule});
    case ZF_OP_delta_rule_backward:
        return zf_cuda_delta_rule(queue, &op->as.delta_rule_backward);
    case ZF_OP_gemm:
        return zf_cuda_gemm(queue, &op->as.gemm);
    case ZF_OP_attention:
        if (!op->as.attention.fused)
            return zf_cuda_attention(queue, &op->as.attention);
        return zf_queued(queue, zf_cuda_fused_attention(queue->stream, &op->as.attention));
    case ZF_OP_attention_backward:
        if (!op->as.attention_backward.attention.fused)
            return zf_cuda_attention_backward(queue, &op->as.attention_backward);
        return zf_queued(
            queue, zf_cuda_fused_attention_backward(queue->stream, &op->as.attention_backward));
        WITH_SCRATCH(norm_backward);
        WITH_SCRATCH(sum_rows);
    }
    zf_abort("a known operation", __FILE__, __LINE__);
}

bool zf_cuda_launch(zf_cublas *blas, cudaStream_t stream, const zf_op *op, zf_error *error) {
    return dispatch(&(zf_cuda_queue){blas, stream, error}, op) ||
           zf_fail_in(error, "launching %s on the GPU", op_names[op->kind]);
}

/* For a GEMM that cublasLt does not take. Plain cuBLAS can only add to what its result already
 * holds, so the bias and the addend go there first. */
#include "rows.cuh"

template <typename T, typename Result>
ROW_KERNEL prefill(Rows<T> rows, zf_gemm_op op, int64_t stride) {
    int64_t start = rows.index() * stride;
    const T *bias = elements<T>(op.bias);
    const Result *addend = elements<Result>(op.addend, start);
    Result *c = elements<Result>(op.c, start);
    rows.for_each([&](auto at) {
        store(c, at, load_or(0, bias, at) * ZF_OR(op.scale, 1) + load_or(0, addend, at));
    });
}

cudaError_t zf_cuda_prefill(cudaStream_t stream, const zf_gemm_op *op) {
    return with_types(op->type, op->c_type, [&](auto element, auto result) {
        using T = decltype(element);
        int64_t stride = zf_c_stride(op);
        auto rows = rows_of<T>(op->m, op->n, stride, op->bias, op->addend, op->c);
        return launch(stream, rows, prefill<T, decltype(result)>, *op, stride);
    });
}

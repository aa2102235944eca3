/* Expands NF4 weights. A column's elements are neighbours in memory, so to the threads it is a row.
 */
#include "rows.cuh"

/* Not in constant memory, which would serve a warp's different codes one after another. */
alignas(64) static __device__ const float levels[] = ZF_NF4_LEVELS;

static DEVICE Pack<1> expand(zf_nf4_matrix from, int64_t column, Place<1> at) {
    return levels[zf_nf4_code(zf_nf4_codes(from, column), at.first)] *
           *zf_nf4_scale(from, column, at.first);
}

/* A thread takes its codes in one access. */
template <int N> static DEVICE Pack<N> expand(zf_nf4_matrix from, int64_t column, Place<N> at) {
    const uint8_t *codes = zf_nf4_codes(from, column) + at.first / 2;
    uint32_t word = N == 8 ? *elements<uint32_t>(codes) : *elements<uint16_t>(codes);
    Pack<N> weights = load(zf_nf4_scale(from, column, 0), at);
    for (int i = 0; i < N; i++)
        weights.at[i] *= levels[word >> 4 * i & 15];
    return weights;
}

template <typename T> ROW_KERNEL dequantize(Rows<T> columns, zf_dequantize_op op) {
    int64_t column = op.first + columns.index();
    T *to = elements<T>(op.to, column * ZF_OR(op.to_stride, op.from.length));
    columns.for_each([&](auto at) { store(to, at, expand(op.from, column, at)); });
}

cudaError_t zf_cuda_dequantize(cudaStream_t stream, const zf_dequantize_op *op) {
    return with_type(op->type, [&](auto element) {
        using T = decltype(element);
        auto columns = rows_of<T>(ZF_OR(op->count, op->from.columns), op->from.length,
                                  op->from.length, op->to_stride, op->from.bytes, op->to);
        if (!zf_nf4_is_regular(op->from))
            columns.row.wide_end = 0;
        return launch(stream, columns, dequantize<T>, *op);
    });
}

/* See graph/dropout.h. */
#include "dropout.cuh"
#include "rows.cuh"

template <typename T> ROW_KERNEL drop_rows(Rows<T> rows, zf_dropout_op op) {
    int64_t token = rows.index();
    const T *in = elements<T>(op.in, token * op.width);
    const T *addend = elements<T>(op.addend, token * op.width);
    T *out = elements<T>(op.out, token * op.width);
    zf_dither row = zf_token_dropout(&op, token);
    rows.for_each([&](auto at) {
        auto earlier = load_or(0, addend, at);
        store(out, at, load(in, at) * factors_at(at, row, op.rate, ZF_OR(op.scale, 1)) + earlier);
    });
}

cudaError_t zf_cuda_dropout(cudaStream_t stream, const zf_dropout_op *op) {
    return with_type(op->type, [&](auto element) {
        using T = decltype(element);
        auto rows = rows_of<T>(op->tokens, op->width, op->width, op->in, op->out, op->addend);
        return launch(stream, rows, drop_rows<T>, *op);
    });
}

/* A gradient on its way to the host: measured, sorted into hot and cold, and put into bytes. A
 * column's elements are neighbours in memory, so to the threads it is a row. */
#include "base/compact.h"
#include "rows.cuh"

/* A pack's bytes, which are moved in one access. */
template <int N> struct alignas(N) Bytes { uint8_t at[N]; };

/* fmaxf would drop a NaN, which must spoil the scale, so it counts as infinite. */
template <int N> DEVICE float largest_size(float so_far, Pack<N> x) {
    for (int i = 0; i < N; i++)
        so_far = fmaxf(so_far, x.at[i] == x.at[i] ? fabsf(x.at[i]) : INFINITY);
    return so_far;
}

template <int N>
DEVICE void store_e4m3(uint8_t *row, Place<N> place, Pack<N> x, float inverse, zf_dither dither) {
    Bytes<N> bytes;
    for (int i = 0; i < N; i++)
        bytes.at[i] =
            inverse > 0 ? zf_to_e4m3(x.at[i] * inverse, zf_dither_at(dither, place.first + i)) : 0;
    *reinterpret_cast<Bytes<N> *>(row + place.first) = bytes;
}

template <int N> DEVICE Pack<N> load_e4m3(const uint8_t *row, Place<N> place) {
    Bytes<N> bytes = *reinterpret_cast<const Bytes<N> *>(row + place.first);
    Pack<N> x;
    for (int i = 0; i < N; i++)
        x.at[i] = zf_from_e4m3(bytes.at[i]);
    return x;
}

/* Each thread reads again what it has just measured, which the caches still hold. */
template <typename T>
DEVICE void encode_column(Rows<T> columns, const float *from, float scale, zf_dither dither,
                          uint8_t *bytes, float *kept_scale) {
    float inverse = zf_inverse_scale(scale);
    columns.for_each(
        [&](auto at) { store_e4m3(bytes, at, rounded<T>(load(from, at)), inverse, dither); });
    if (columns.is_leader())
        *kept_scale = scale;
}

template <typename T> ROW_KERNEL split_columns(Rows<T> columns, zf_split_columns_op op) {
    int64_t position = columns.index(), column = op.order[position];
    int64_t cold = position - op.hot_columns;
    const float *gradient = op.gradient + column * ZF_OR(op.gradient_stride, op.length);
    T *to = cold < 0         ? elements<T>(op.hot, position * op.length)
            : op.cold_scales ? nullptr
                             : elements<T>(op.cold, cold * op.length);
    float squares = 0, largest = 0;
    columns.for_each([&](auto at) {
        auto g = rounded<T>(load(gradient, at));
        squares += sum_of(g * g);
        largest = largest_size(largest, g);
        if (to)
            store(to, at, g);
    });
    squares = row_sum(squares);
    if (columns.is_leader())
        op.norms[column] = squares;
    if (!op.cold || !op.cold_scales)
        return;
    float scale = zf_scale_for(row_max(largest)); /* hot columns too: a block reduces together */
    if (cold >= 0)
        encode_column(columns, gradient, scale,
                      zf_dither_of(op.dither_key, ZF_DITHER_GRADIENT, op.first_place + column),
                      elements<uint8_t>(op.cold, cold * op.length), op.cold_scales + cold);
}

cudaError_t zf_cuda_split_columns(cudaStream_t stream, const zf_split_columns_op *op) {
    return with_type(op->type, [&](auto element) {
        using T = decltype(element);
        /* Bytes need half the alignment, or a quarter. The order of a norm's sum follows from it.
         */
        auto cold = reinterpret_cast<uintptr_t>(op->cold);
        auto columns =
            rows_of<T>(op->columns, op->length, op->length, op->gradient_stride, op->gradient,
                       op->hot, int64_t(op->cold_scales ? cold : cold / sizeof(T)));
        return launch(stream, columns, split_columns<T>, *op);
    });
}

ROW_KERNEL encode_columns(Rows<float> columns, zf_encode_columns_op op) {
    int64_t column = columns.index();
    const float *from = op.values + column * ZF_OR(op.stride, op.length);
    float largest = 0;
    columns.for_each([&](auto at) { largest = largest_size(largest, load(from, at)); });
    encode_column(columns, from, zf_scale_for(row_max(largest)),
                  zf_dither_of(op.dither_key, ZF_DITHER_GRADIENT, op.first_place + column),
                  op.bytes + column * op.length, op.scales + column);
}

cudaError_t zf_cuda_encode_columns(cudaStream_t stream, const zf_encode_columns_op *op) {
    auto columns =
        rows_of<float>(op->columns, op->length, op->length, op->stride, op->values, op->bytes);
    return launch(stream, columns, encode_columns, *op);
}

ROW_KERNEL decode_columns(Rows<float> columns, zf_decode_columns_op op) {
    int64_t column = columns.index();
    const uint8_t *from = op.bytes + column * op.length;
    float *to = op.values + column * ZF_OR(op.stride, op.length), scale = op.scales[column];
    columns.for_each([&](auto at) { store(to, at, load_e4m3(from, at) * scale); });
}

cudaError_t zf_cuda_decode_columns(cudaStream_t stream, const zf_decode_columns_op *op) {
    auto columns =
        rows_of<float>(op->columns, op->length, op->length, op->stride, op->values, op->bytes);
    return launch(stream, columns, decode_columns, *op);
}

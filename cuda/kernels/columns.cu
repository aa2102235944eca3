/* The device's side of offload: moving and updating columns. A column's elements are
 * neighbours in memory, so to the threads it is a row. */
#include "base/compact.h"
#include "rows.cuh"

template <typename Word>
DEVICE Word *column_of(const void *array, int64_t column, int64_t stride_bytes,
                       zf_column_shards shards) {
    int64_t shard = shards.columns > 0 ? column / shards.columns : 0;
    int64_t bytes = shard * shards.stride_bytes + (column - shard * shards.columns) * stride_bytes;
    return elements<Word>(array, bytes / int64_t(sizeof(Word)));
}

template <typename Word> ROW_KERNEL move_columns(Rows<Word> columns, zf_move_columns_op op) {
    int64_t i = columns.index();
    const Word *from =
        column_of<Word>(op.from, op.from_index ? op.from_index[i] : i,
                        ZF_OR(op.from_stride_bytes, op.column_bytes), op.from_shards);
    Word *to = column_of<Word>(op.to, op.to_index ? op.to_index[i] : i,
                               ZF_OR(op.to_stride_bytes, op.column_bytes), op.to_shards);
    columns.for_each([&](auto at) { to[at.first] = from[at.first]; });
}

/* Moves by the first of the words that every column is aligned to. */
template <typename Word, typename... Narrower>
cudaError_t move_by(cudaStream_t stream, const zf_move_columns_op *op) {
    if constexpr (sizeof...(Narrower) > 0) {
        int64_t steps = op->column_bytes | op->from_stride_bytes | op->to_stride_bytes |
                        op->from_shards.stride_bytes | op->to_shards.stride_bytes;
        if ((uintptr_t(op->from) | uintptr_t(op->to) | uintptr_t(steps)) % sizeof(Word))
            return move_by<Narrower...>(stream, op);
    }
    Row<Word> word_by_word = {op->column_bytes / int64_t(sizeof(Word)), 0};
    return launch(stream, Rows<Word>{op->columns, word_by_word}, move_columns<Word>, *op);
}

cudaError_t zf_cuda_move_columns(cudaStream_t stream, const zf_move_columns_op *op) {
    return move_by<uint4, uint32_t, uint16_t, uint8_t>(stream, op);
}

template <typename T> ROW_KERNEL round_columns(Rows<T> columns, zf_round_columns_op op) {
    int64_t i = columns.index();
    const float *from = op.from + (op.from_index ? op.from_index[i] : i) * op.length;
    T *to = elements<T>(op.to, (op.to_index ? op.to_index[i] : i) * ZF_OR(op.to_stride, op.length));
    columns.for_each([&](auto at) { store(to, at, load(from, at)); });
}

cudaError_t zf_cuda_round_columns(cudaStream_t stream, const zf_round_columns_op *op) {
    return with_type(op->type, [&](auto element) {
        using T = decltype(element);
        auto columns =
            rows_of<T>(op->columns, op->length, op->length, op->to_stride, op->from, op->to);
        return launch(stream, columns, round_columns<T>, *op);
    });
}

/* A bf16 is the upper half of a float, and `dither` decides on the lower. */
template <typename Moment, int N>
DEVICE void store_moments(Moment *row, Place<N> at, Pack<N> x, zf_dither dither) {
    if constexpr (sizeof(Moment) < sizeof(float))
        for (int i = 0; i < N; i++)
            x.at[i] = zf_float_of(
                (zf_bits_of(x.at[i]) + (zf_dither_at(dither, at.first + i) >> 16)) & 0xffff0000U);
    store(row, at, x);
}

template <typename T, typename Moment> ROW_KERNEL update_columns(Rows<T> columns, zf_adamw_op op) {
    const zf_adam_constants &adam = op.adam;
    int64_t slot = columns.index(), start = slot * op.length;
    const T *gradient = elements<T>(op.gradient, start);
    Moment *first = elements<Moment>(op.first_moments, start);
    Moment *second = elements<Moment>(op.second_moments, start);
    int64_t place = sizeof(Moment) < sizeof(float) ? op.first_place + op.places[slot] : 0;
    zf_dither for_m = zf_dither_of(op.dither_key, ZF_DITHER_FIRST_MOMENTS, place);
    zf_dither for_v = zf_dither_of(op.dither_key, ZF_DITHER_SECOND_MOMENTS, place);
    float *master = op.master + slot * ZF_OR(op.master_stride, op.length);
    int64_t column = op.order ? op.order[slot] : slot;
    T *weights = elements<T>(op.weights, column * ZF_OR(op.weight_stride, op.length));
    columns.for_each([&](auto at) {
        auto g = load(gradient, at) * op.clip;
        auto m = load(first, at), v = load(second, at), w = load(master, at);
        m = adam.beta1 * m + adam.gain1 * g;
        v = adam.beta2 * v + adam.gain2 * (g * g);
        auto root = map(v * adam.correction2, [](float x) { return sqrtf(x); });
        w = adam.keep * w - adam.step * m / (root + adam.epsilon);
        store_moments(first, at, m, for_m);
        store_moments(second, at, v, for_v);
        store(master, at, w);
        store(weights, at, w);
    });
}

cudaError_t zf_cuda_adamw(cudaStream_t stream, const zf_adamw_op *op) {
    return with_type(op->type, [&](auto element) {
        using T = decltype(element);
        auto columns = rows_of<T>(op->columns, op->length, op->length, op->weight_stride,
                                  op->master_stride, op->gradient, op->master, op->first_moments,
                                  op->second_moments, op->weights);
        if constexpr (sizeof(T) < sizeof(float))
            if (op->moments_type == ZF_BF16)
                return launch(stream, columns, update_columns<T, __nv_bfloat16>, *op);
        return launch(stream, columns, update_columns<T, float>, *op);
    });
}

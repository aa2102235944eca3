/* The device's side of offload: measuring, moving and updating columns. A column's numbers are
 * neighbours in memory, so to the threads it is a row. */
#include "rows.cuh"

template <typename T> ROW_KERNEL split_columns(Rows<T> columns, zf_split_columns_op op) {
    int64_t position = columns.index(), column = op.order[position];
    const float *gradient = op.gradient + column * op.length;
    T *to = position < op.hot_columns
                ? numbers<T>(op.hot, position * op.length)
                : numbers<T>(op.cold, (position - op.hot_columns) * op.length);
    float squares = 0;
    columns.for_each([&](auto at) {
        auto g = rounded<T>(load(gradient, at));
        squares += sum_of(g * g);
        if (to)
            store(to, at, g);
    });
    squares = team_sum(squares);
    if (columns.is_leader())
        op.norms[column] = squares;
}

cudaError_t zf_cuda_split_columns(cudaStream_t stream, const zf_split_columns_op *op) {
    return with_type(op->type, [&](auto number) {
        using T = decltype(number);
        auto columns =
            rows_of<T>(op->columns, op->length, op->length, op->gradient, op->hot, op->cold);
        return launch(stream, columns, split_columns<T>, *op);
    });
}

template <typename Word>
DEVICE Word *column_of(const void *array, int64_t column, int64_t words, zf_shares shares) {
    int64_t share = shares.columns > 0 ? column / shares.columns : 0;
    return numbers<Word>(array, share * (shares.stride_bytes / int64_t(sizeof(Word))) +
                                    (column - share * shares.columns) * words);
}

template <typename Word> ROW_KERNEL move_columns(Rows<Word> columns, zf_move_columns_op op) {
    int64_t i = columns.index(), words = columns.row.length;
    const Word *from =
        column_of<Word>(op.from, op.from_index ? op.from_index[i] : i, words, op.from_shares);
    Word *to = column_of<Word>(op.to, op.to_index ? op.to_index[i] : i, words, op.to_shares);
    columns.for_each([&](auto at) { to[at.first] = from[at.first]; });
}

/* Moves by the first of the words that every column is aligned to. */
template <typename Word, typename... Narrower>
cudaError_t move_by(cudaStream_t stream, const zf_move_columns_op *op) {
    if constexpr (sizeof...(Narrower) > 0) {
        int64_t steps =
            op->column_bytes | op->from_shares.stride_bytes | op->to_shares.stride_bytes;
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
    const float *from = op.from + i * op.length;
    T *to = numbers<T>(op.to, (op.to_index ? op.to_index[i] : i) * op.length);
    columns.for_each([&](auto at) { store(to, at, load(from, at)); });
}

cudaError_t zf_cuda_round_columns(cudaStream_t stream, const zf_round_columns_op *op) {
    return with_type(op->type, [&](auto number) {
        using T = decltype(number);
        auto columns = rows_of<T>(op->columns, op->length, op->length, op->from, op->to);
        return launch(stream, columns, round_columns<T>, *op);
    });
}

template <typename T> ROW_KERNEL update_columns(Rows<T> columns, zf_adamw_op op) {
    const zf_adam_constants &adam = op.adam;
    int64_t slot = columns.index(), start = slot * op.length;
    const T *gradient = numbers<T>(op.gradient, start);
    float *first = op.first_moments + start, *second = op.second_moments + start;
    float *master = op.master + start;
    T *weights = numbers<T>(op.weights, (op.order ? op.order[slot] : slot) * op.length);
    columns.for_each([&](auto at) {
        auto g = load(gradient, at) * op.clip;
        auto m = load(first, at), v = load(second, at), w = load(master, at);
        m = adam.beta1 * m + adam.gain1 * g;
        v = adam.beta2 * v + adam.gain2 * (g * g);
        auto root = map(v * adam.correction2, [](float x) { return sqrtf(x); });
        w = adam.keep * w - adam.step * m / (root + adam.epsilon);
        store(first, at, m);
        store(second, at, v);
        store(master, at, w);
        store(weights, at, w);
    });
}

cudaError_t zf_cuda_adamw(cudaStream_t stream, const zf_adamw_op *op) {
    return with_type(op->type, [&](auto number) {
        using T = decltype(number);
        auto columns = rows_of<T>(op->columns, op->length, op->length, op->gradient, op->master,
                                  op->first_moments, op->second_moments, op->weights);
        return launch(stream, columns, update_columns<T>, *op);
    });
}

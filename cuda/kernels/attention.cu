/* What attention needs around its GEMMs: regrouping the heads, the masked softmax, and the
 * gradient of sinks. */
#include "dropout.cuh"
#include "softmax.cuh"

template <typename T, typename Grouped> ROW_KERNEL regroup(Rows<T> rows, zf_regroup_op op) {
    int64_t place = rows.index() / op.kv_heads, kv_head = rows.index() % op.kv_heads;
    int64_t length = op.sequences.padded_length, width = rows.row.length;
    int64_t sequence = place / length, position = place % length;
    int64_t token = op.sequences.starts[sequence] + position;
    bool is_padding = position >= op.sequences.lengths[sequence];
    T *by_token =
        is_padding ? nullptr : elements<T>(op.tokens, token * op.stride + kv_head * width);
    Grouped *grouped = elements<Grouped>(
        op.grouped, ((sequence * op.kv_heads + kv_head) * length + position) * width);
    if (!op.to_tokens)
        rows.for_each([&](auto at) { store(grouped, at, load_or(0, by_token, at)); });
    else if (by_token)
        rows.for_each([&](auto at) { store(by_token, at, load(grouped, at)); });
}

cudaError_t zf_cuda_regroup(cudaStream_t stream, const zf_regroup_op *op) {
    return with_types(op->type, op->grouped_type, [&](auto element, auto grouped) {
        using T = decltype(element);
        int64_t width = op->group * op->head_size; /* a group's heads are together in both forms */
        int64_t count = op->sequences.count * op->sequences.padded_length * op->kv_heads;
        auto rows = rows_of<T>(count, width, width, op->stride, op->tokens, op->grouped);
        return launch(stream, rows, regroup<T, decltype(grouped)>, *op);
    });
}

/* One head of one token: a row of a block's scores. */
struct Query {
    float *row_logsumexp; /* NULL for padding */
    int64_t start;        /* of its row in the block's arrays */
    int64_t begin, end;   /* the keys that it sees, counted from the block's first */
    int64_t head;
    zf_dither dropout; /* the numbers of its pairs, likewise */

    template <int N> DEVICE Pack<N> only_seen(Place<N> at, Pack<N> x, float unseen) const {
        return between(at, begin, end, x, unseen);
    }

    template <int N> DEVICE Pack<N> dropped(Place<N> at, Pack<N> x, float rate) const {
        return rate > 0 ? x * factors_at(at, dropout, rate, 1) : x;
    }
};

static DEVICE Query query_at(int64_t row, const zf_attention_op &op, const zf_score_block &block) {
    int64_t group = op.heads / op.kv_heads;
    int64_t position = block.first_query + row / group % block.queries;
    int64_t matrix = row / group / block.queries, sequence = matrix / op.kv_heads;
    int64_t token = block.sequences.starts[sequence] + position;
    int64_t head = matrix % op.kv_heads * group + row % group;
    int64_t length = block.sequences.lengths[sequence], after = position + 1 - block.first_key;
    zf_dither pairs = {};
    if (op.dropout > 0) {
        pairs = zf_dropout_head(op.dropout_key, op.records[token - position], head);
        pairs.start = zf_dropout_pair(pairs, position, block.first_key);
    }
    return {position < length ? op.logsumexp + token * op.heads + head : nullptr,
            row * block.stride,
            op.is_bidirectional ? 0 : after - op.window,
            op.is_bidirectional ? length : after,
            head,
            pairs};
}

template <int N> DEVICE Pack<N> capped(Pack<N> scores, float cap) {
    return cap > 0 ? map(scores * (1 / cap), [](float x) { return tanhf(x); }) * cap : scores;
}

template <typename T> Rows<T> score_rows(const zf_attention_op *op, const zf_score_block *block) {
    return rows_of<T>(block->sequences.count * op->heads * block->queries, block->keys,
                      block->stride, block->scores, block->d_weights, block->weights,
                      block->d_scores);
}

template <typename T>
ROW_KERNEL weigh_keys(Rows<T> rows, zf_attention_op op, zf_score_block block) {
    Query query = query_at(rows.index(), op, block);
    auto scores = [&](auto at) {
        return query.only_seen(at, capped(load(block.scores + query.start, at), op.cap), -INFINITY);
    };
    Softmax softmax;
    rows.for_each([&](auto at) { softmax.add(scores(at)); });
    softmax.join_threads();
    if (op.sinks)
        softmax.add(load(elements<T>(op.sinks), Place<1>{query.head}));

    T *weights = elements<T>(block.weights, query.start);
    float scale = 1 / softmax.sum;
    rows.for_each([&](auto at) {
        store(weights, at,
              query.dropped(at, exponential(scores(at) - softmax.greatest) * scale, op.dropout));
    });
    if (rows.is_leader() && query.row_logsumexp)
        *query.row_logsumexp = softmax.greatest + logf(softmax.sum);
}

cudaError_t zf_cuda_softmax(cudaStream_t stream, const zf_attention_op *op,
                            const zf_score_block *block) {
    return with_type(op->type, [&](auto element) {
        using T = decltype(element);
        return launch(stream, score_rows<T>(op, block), weigh_keys<T>, *op, *block);
    });
}

/* The weighted mean of d_weights also equals d_out . out, which would spare the first pass. But
 * `out` is rounded, and the error would shift every score's gradient the same way. */
template <typename T>
ROW_KERNEL differentiate_scores(Rows<T> rows, zf_attention_op op, zf_score_block block) {
    Query query = query_at(rows.index(), op, block);
    const float *scores = block.scores + query.start, *d_weights = block.d_weights + query.start;
    float row_logsumexp =
        query.row_logsumexp ? *query.row_logsumexp : INFINITY; /* so padding weighs nothing */
    float mean = 0;
    auto weights_of = [&](auto at, auto capped_scores) {
        return query.only_seen(at, exponential(capped_scores - row_logsumexp), 0);
    };
    rows.for_each([&](auto at) {
        auto weights = weights_of(at, capped(load(scores, at), op.cap));
        mean += sum_of(load(d_weights, at) * query.dropped(at, weights, op.dropout));
    });
    mean = row_sum(mean);

    float inverse_cap = op.cap > 0 ? 1 / op.cap : 0;
    rows.for_each([&](auto at) {
        auto capped_scores = capped(load(scores, at), op.cap),
             weights = weights_of(at, capped_scores);
        auto factors = query.dropped(at, decltype(weights)(1), op.dropout);
        auto excess = load(d_weights, at) * factors - mean, tangents = capped_scores * inverse_cap;
        store(elements<T>(block.weights, query.start), at, weights * factors);
        store(elements<T>(block.d_scores, query.start), at,
              weights * excess * (1 - tangents * tangents));
    });
}

cudaError_t zf_cuda_softmax_backward(cudaStream_t stream, const zf_attention_op *op,
                                     const zf_score_block *block) {
    return with_type(op->type, [&](auto element) {
        using T = decltype(element);
        return launch(stream, score_rows<T>(op, block), differentiate_scores<T>, *op, *block);
    });
}

/* A row is one head of all the tokens. */
template <typename T> ROW_KERNEL differentiate_sinks(Rows<T> rows, zf_sinks_backward_op op) {
    int64_t head = rows.index();
    float sink = float(*elements<T>(op.sinks, head)), sum = 0;
    rows.for_each([&](auto at) {
        int64_t row = at.first / op.head_size * op.heads + head;
        at.first = row * op.head_size + at.first % op.head_size;
        sum += __expf(sink - op.logsumexp[row]) *
               sum_of(load(elements<T>(op.out), at) * load(elements<T>(op.d_out), at));
    });
    sum = row_sum(sum);
    if (rows.is_leader())
        op.d_sinks[head] = (op.accumulate ? op.d_sinks[head] : 0) - sum;
}

cudaError_t zf_cuda_sinks_backward(cudaStream_t stream, const zf_sinks_backward_op *op) {
    return with_type(op->type, [&](auto element) {
        using T = decltype(element);
        auto rows =
            rows_of<T>(op->heads, op->tokens * op->head_size, op->head_size, op->out, op->d_out);
        return launch(stream, rows, differentiate_sinks<T>, *op);
    });
}

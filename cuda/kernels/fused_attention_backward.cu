/* Fused attention, backward. See fused_attention.cuh. With w the softmax's weights:
 *
 *     d_w = d_out v'      d_scores = w (d_w - mean)      mean = each query's d_out . out
 *     d_v = w' d_out      d_q = scale d_scores k         d_k = scale d_scores' q
 *
 * Dropout multiplies d_w by its factors, and w too where it makes d_v. A soft cap multiplies
 * d_scores by 1 - tanh^2. A sink changes nothing here, since `logsumexp` counts it.
 *
 * d_q is a sum over keys, and d_k and d_v are sums over queries. One kernel for all three would
 * need atomics, so there is one that keeps queries and one that keeps keys, and each works out w
 * and d_w for itself: seven products in place of five. */
#include "fused_attention.cuh"
#include "rows.cuh"

#ifndef ZF_TILES_QUERIES_64
#define ZF_TILES_QUERIES_64 432064
#endif
#ifndef ZF_TILES_QUERIES_128
#define ZF_TILES_QUERIES_128 432032
#endif
#ifndef ZF_TILES_QUERIES_256
#define ZF_TILES_QUERIES_256 416032
#endif
#ifndef ZF_TILES_KEYS_64
#define ZF_TILES_KEYS_64 432032
#endif
#ifndef ZF_TILES_KEYS_128
#define ZF_TILES_KEYS_128 416064
#endif
#ifndef ZF_TILES_KEYS_256
#define ZF_TILES_KEYS_256 416032
#endif

/* About four times the blocks that a large card runs at once. With fewer, it would wait for those
 * that keep a sequence's first keys, which have twice the mean work. */
#ifndef ZF_ENOUGH_KEY_BLOCKS
#define ZF_ENOUGH_KEY_BLOCKS 1024
#endif

/* The mean of d_w for the lane's two rows in the 16 from `first` on, which are block `i` of
 * `d_out`. It is summed as d_w is, so that the two cancel exactly for a query that sees a single
 * key. */
template <typename T, int HEAD>
DEVICE float2 find_means(Tile<T, HEAD> d_out, int i, Matrix<T> out, int first) {
    Sums<16, 16> products;
    auto words_of = [&](int slot) {
        return reinterpret_cast<const uint32_t *>(out.nearest_row(first + products.row(slot))) +
               lane() % 4;
    };
    const uint32_t *upper = words_of(0), *lower = words_of(1);
    UNROLLED (k, HEAD / 16)
        add_block<T>(products, 0, 0, d_out.left(i, k),
                     uint4{upper[8 * k], upper[8 * k + 4], lower[8 * k], lower[8 * k + 4]});
    int row = lane() / 4, on_diagonal = 4 * row + row / 2;
    return {__shfl_sync(WHOLE_WARP, row % 2 ? products(0, 1) : products(0, 0), on_diagonal),
            __shfl_sync(WHOLE_WARP, row % 2 ? products(1, 3) : products(1, 2), on_diagonal)};
}

/* Takes the gradient of the queries or keys from `first` on back through RoPE, if there is any. The
 * two elements of a pair are half a head apart, and so in one lane. */
template <int ROWS, int HEAD>
DEVICE void rotate_back(Sums<ROWS, HEAD> &sums, const zf_attention_backward_op &backward,
                        const Task &task, int first) {
    if (!backward.rope_table)
        return;
    const auto positions = task.rows_of<int32_t>(backward.positions, 1, 0);
    UNROLLED (slot, ROWS / 8) {
        int64_t position = *positions.nearest_row(first + sums.row(slot));
        const float *cosines = backward.rope_table + position * HEAD;
        UNROLLED (index, HEAD / 8) {
            float cosine = cosines[sums.column(index)],
                  sine = cosines[sums.column(index) + HEAD / 2];
            float x = sums(slot, index), y = sums(slot, index + HEAD / 8);
            sums(slot, index) = x * cosine + y * sine;
            sums(slot, index + HEAD / 8) = y * cosine - x * sine;
        }
    }
}

/* Writes d_q, and the means, [token][head], for the next kernel. */
template <typename Sizes>
FUSED_KERNEL differentiate_queries(zf_attention_backward_op backward, Schedule schedule,
                                   float *all_means) {
    if (!HAS_PRIMITIVES)
        return;
    using T = typename Sizes::T;
    constexpr int SLOTS = Sizes::Scores::SLOTS;
    const zf_attention_op &op = backward.attention;
    const QueryTask<Sizes> task(op, schedule);
    const int64_t column = task.head * Sizes::HEAD, width = op.heads * Sizes::HEAD;
    const typename Sizes::Rows q = {dynamic_shared_memory()}, d_out = q.after(Sizes::KEPT);
    const auto k = d_out.after(Sizes::KEPT), v = k.after(Sizes::STREAMED);
    const auto own_q = q.after(task.own_row), own_d_out = d_out.after(task.own_row);

    Sizes::keep(d_out, task.template rows_of<T>(backward.d_out, width, column), task.kept.first);
    await_copies();
    __syncthreads(); /* d_out has come */
    Sizes::keep(q, task.q, task.kept.first);
    Sizes::stream(v, task.v, task.keys.first);

    float row_logsumexp[SLOTS], mean[SLOTS];
    UNROLLED (i, SLOTS / 2) {
        float2 pair = find_means(own_d_out, i, task.template rows_of<T>(op.out, width, column),
                                 task.own.first + 16 * i);
        mean[2 * i] = pair.x, mean[2 * i + 1] = pair.y;
    }
    const auto logsumexp = task.template rows_of<float>(op.logsumexp, op.heads, task.head);
    const auto means = task.template rows_of<float>(all_means, op.heads, task.head);
    UNROLLED (slot, SLOTS) {
        int row = task.own.first + Sizes::Scores::row(slot);
        row_logsumexp[slot] = *logsumexp.nearest_row(row) * LOG2_E;
        if (lane() % 4 == 0 && row < means.rows)
            *means.row(row) = mean[slot];
    }

    typename Sizes::Result d_q; /* [query][head_size] */
    for (int first = task.keys.first; first < task.keys.end; first += Sizes::STREAMED) {
        const Span keys = {first, first + Sizes::STREAMED};
        const bool has_work = task.mask.sees_any(task.own, keys);
        typename Sizes::Scores scores, d_weights; /* [query][key] */

        await_copies();
        __syncthreads(); /* v has come, and every warp is done with k */
        Sizes::stream(k, task.k, keys.first);
        if (has_work) {
            add_dot_products(d_weights, own_d_out, v);
            if (Sizes::drops(op))
                drop_out<true>(d_weights, op, task, task.head, task.own, keys,
                               [&](float &d_weight, bool is_kept) {
                                   d_weight *= is_kept ? Sizes::gain(op) : 0;
                               });
        }

        await_copies();
        __syncthreads(); /* k has come, and every warp is done with v */
        if (keys.end < task.keys.end)
            Sizes::stream(v, task.v, keys.end);
        if (!has_work)
            continue;
        add_dot_products(scores, own_q, k);
        scores.for_each(
            [&](float &score, int slot, int) { score = logit(op, score) - row_logsumexp[slot]; });
        if (Sizes::caps(op))
            scores.for_each([&](float &score, int slot, int index) {
                float tangent = cap_tangent(op, score + row_logsumexp[slot]);
                float excess = d_weights(slot, index) - mean[slot];
                score = op.cap * LOG2_E * tangent - row_logsumexp[slot];
                d_weights(slot, index) = mean[slot] + excess * (1 - tangent * tangent);
            });
        hide_unseen<true>(scores, task.mask, task.own, keys);
        scores.for_each([&](float &score, int slot, int index) {
            score = two_to_the(score) * (d_weights(slot, index) - mean[slot]);
        });
        add_weighted_rows(d_q, scores, k);
    }
    d_q.for_each([&](float &element, int, int) { element *= op.scale; });
    rotate_back(d_q, backward, task, task.own.first);
    __syncwarp(); /* every lane is done with q */
    own_q.write(d_q, task.template rows_of<T>(backward.d_q, op.q_stride, column), task.own.first);
}

/* The query heads of a group may be split among several blocks. Each then writes its part of d_k
 * and d_v here, as [token][kv head][part][head_size], and another kernel adds them up. */
struct Parts {
    int count;
    float *d_k, *d_v;
};

enum { FOR_K = 1, FOR_V = 2 };

/* Everything here is transposed: a row of scores is a key's. */
template <typename Sizes, int WANTED>
FUSED_KERNEL differentiate_keys(zf_attention_backward_op backward, Schedule schedule,
                                const float *all_means, Parts parts) {
    if (!HAS_PRIMITIVES)
        return;
    using T = typename Sizes::T;
    constexpr int HEAD = Sizes::HEAD, STREAMED = Sizes::STREAMED;
    const zf_attention_op &op = backward.attention;
    const int all_parts = int(op.kv_heads) * parts.count, heads_a_part = int(op.heads) / all_parts;
    const Task task = schedule.task(all_parts, Sizes::is_bidirectional(op));
    const int first_key = task.tile * Sizes::KEPT, own_row = Sizes::own_row();
    const Span own = {first_key + own_row, first_key + own_row + Sizes::WARP_ROWS};
    const Span all_queries = task.mask.queries_of({first_key, first_key + Sizes::KEPT});

    const typename Sizes::Rows k = {dynamic_shared_memory()}, v = k.after(Sizes::KEPT);
    const auto q = v.after(Sizes::KEPT), d_out = q.after(STREAMED);
    const auto own_k = k.after(own_row), own_v = v.after(own_row);
    const uint32_t logsumexp = d_out.after(STREAMED).start, means = logsumexp + 4 * STREAMED;

    /* A query past the end is all zeros, its d_out too, so it adds nothing. */
    auto stream_queries = [&](int head, int first) {
        static_assert(2 * STREAMED <= Sizes::THREADS);
        Sizes::stream(q, task.rows_of<T>(op.q, op.q_stride, head * HEAD), first);
        int thread = int(threadIdx.x), row = first + int(threadIdx.x % STREAMED);
        auto from =
            task.rows_of<float>(thread < STREAMED ? op.logsumexp : all_means, op.heads, head);
        if (thread < 2 * STREAMED)
            copy_async<4>(logsumexp + 4 * thread, from.nearest_row(row), row < from.rows);
    };
    /* Calls change(element, the query's value in `array`, slot, index) all over a tile. */
    auto by_query = [](typename Sizes::Scores &sums, uint32_t array, auto change) {
        UNROLLED (pair, STREAMED / 8) {
            float2 values = load_shared_floats(array + 4 * sums.column(2 * pair));
            UNROLLED (slot, Sizes::Scores::SLOTS) {
                change(sums(slot, 2 * pair), values.x, slot, 2 * pair);
                change(sums(slot, 2 * pair + 1), values.y, slot, 2 * pair + 1);
            }
        }
    };

    int head = task.head * heads_a_part, first = all_queries.first;
    const int end_head = head + heads_a_part, kv_column = task.head / parts.count * HEAD;
    Sizes::keep(k, task.rows_of<T>(op.k, op.k_stride, kv_column), first_key);
    if constexpr (WANTED & FOR_K)
        Sizes::keep(v, task.rows_of<T>(op.v, op.v_stride, kv_column), first_key);
    stream_queries(head, first);

    typename Sizes::Result d_k, d_v; /* [key][head_size] */
    while (head < end_head) {
        const Span queries = {first, first + STREAMED};
        const bool has_work = task.mask.sees_any(queries, own);
        typename Sizes::Scores weights; /* [key][query] */

        await_copies();
        __syncthreads(); /* q has come, and every warp is done with d_out */
        Sizes::stream(d_out, task.rows_of<T>(backward.d_out, op.heads * HEAD, head * HEAD), first);
        if (has_work) {
            add_dot_products(weights, own_k, q);
            by_query(weights, logsumexp, [&](float &score, float row_logsumexp, int, int) {
                score = logit(op, score) - row_logsumexp * LOG2_E;
            });
            if (Sizes::caps(op))
                by_query(weights, logsumexp, [&](float &score, float row_logsumexp, int, int) {
                    float shift = row_logsumexp * LOG2_E;
                    score = op.cap * LOG2_E * cap_tangent(op, score + shift) - shift;
                });
            hide_unseen<false>(weights, task.mask, queries, own);
            weights.for_each([](float &score, int, int) { score = two_to_the(score); });
            /* No register is left for the mask, so a dropped weight is marked by its sign. */
            if (Sizes::drops(op))
                drop_out<false>(
                    weights, op, task, head, queries, own,
                    [](float &weight, bool is_kept) { weight = is_kept ? weight : -weight; });
        }

        await_copies();
        __syncthreads(); /* d_out has come */
        if constexpr (WANTED & FOR_K) {
            if (has_work) {
                typename Sizes::Scores d_scores;
                add_dot_products(d_scores, own_v, d_out);
                if (Sizes::drops(op))
                    d_scores.for_each([&](float &d_weight, int slot, int index) {
                        d_weight *= weights(slot, index) > 0 ? Sizes::gain(op) : 0;
                    });
                by_query(d_scores, means,
                         [](float &d_weight, float mean, int, int) { d_weight -= mean; });
                /* The capped score is found again from its weight, unless that is 0. */
                if (Sizes::caps(op))
                    by_query(d_scores, logsumexp,
                             [&](float &excess, float row_logsumexp, int slot, int index) {
                                 float score = __logf(fabsf(weights(slot, index))) + row_logsumexp;
                                 float tangent = score * __fdividef(1, op.cap);
                                 excess *= fmaxf(1 - tangent * tangent, 0);
                             });
                d_scores.for_each([&](float &excess, int slot, int index) {
                    excess *= fabsf(weights(slot, index));
                });
                add_weighted_rows(d_k, d_scores, q);
            }
            __syncthreads(); /* every warp is done with q */
        }

        first = queries.end < all_queries.end ? queries.end : all_queries.first;
        head += queries.end >= all_queries.end;
        if (head < end_head)
            stream_queries(head, first);
        if (WANTED & FOR_V && has_work) {
            if (Sizes::drops(op))
                weights.for_each([](float &weight, int, int) { weight = weight < 0 ? 0 : weight; });
            add_weighted_rows(d_v, weights, d_out);
        }
    }
    auto write = [&](auto &sums, auto through, void *whole, int64_t stride, float *part) {
        if (parts.count == 1)
            through.write(sums, task.rows_of<T>(whole, stride, task.head * HEAD), own.first);
        else
            sums.write(task.rows_of<float>(part, all_parts * HEAD, task.head * HEAD), own.first);
    };
    d_k.for_each([&](float &element, int, int) { element *= op.scale; });
    d_v.for_each([&](float &element, int, int) { element *= Sizes::gain(op); });
    if constexpr (WANTED & FOR_K) {
        rotate_back(d_k, backward, task, own.first);
        write(d_k, own_k, backward.d_k, op.k_stride, parts.d_k);
    }
    if constexpr (WANTED & FOR_V)
        write(d_v, own_v, backward.d_v, op.v_stride, parts.d_v);
}

/* A row is one key head of one token. */
template <typename T>
ROW_KERNEL add_parts(Rows<T> rows, zf_attention_backward_op backward, Parts parts) {
    const zf_attention_op &op = backward.attention;
    int64_t size = op.head_size, from = rows.index() * parts.count * size;
    int64_t token = rows.index() / op.kv_heads, column = rows.index() % op.kv_heads * size;
    auto add = [&](const float *first_part, T *whole) {
        rows.for_each([&](auto at) {
            auto sum = load(first_part, at);
            for (int part = 1; part < parts.count; part++)
                sum = sum + load(first_part + part * size, at);
            store(whole, at, sum);
        });
    };
    add(parts.d_k + from, elements<T>(backward.d_k, token * op.k_stride + column));
    add(parts.d_v + from, elements<T>(backward.d_v, token * op.v_stride + column));
}

/* The fewest parts that make enough blocks, as far as the group divides and there is room. */
static int count_parts(const zf_attention_op *op, int64_t tiles, int64_t room_for) {
    int64_t group = op->heads / op->kv_heads, parts = 1;
    for (int64_t more = 2; more <= zf_min(group, room_for); more++)
        if (group % more == 0 && tiles * op->kv_heads * parts < ZF_ENOUGH_KEY_BLOCKS)
            parts = more;
    return int(parts);
}

/* The workspace starts with the means. From `room` on, parts may have the rest. */
template <typename Sizes>
cudaError_t launch_keys(cudaStream_t stream, const zf_attention_backward_op *backward,
                        int64_t tokens, const float *means, float *room) {
    using T = typename Sizes::T;
    const zf_attention_op *op = &backward->attention;
    Schedule schedule(op, Sizes::KEPT);
    int64_t part = tokens * op->kv_heads * Sizes::HEAD;
    int64_t spare = op->workspace_bytes / int64_t(sizeof(float)) - (room - means);
    int count = count_parts(op, schedule.tiles, spare / (2 * part));
    Parts parts = {count, room, room + count * part};
    Grid grid = {schedule.tiles * op->kv_heads * count, Sizes::THREADS, 1,
                 2 * (Sizes::KEPT + Sizes::STREAMED) * Sizes::Rows::ROW_BYTES +
                     8 * Sizes::STREAMED};
    auto start = [&](auto kernel) {
        return launch(stream, grid, kernel, *backward, schedule, means, parts);
    };
    cudaError_t status;
    if constexpr (Sizes::WARP_ROWS * Sizes::HEAD <= 16 * 128) {
        status = start(differentiate_keys<Sizes, FOR_K | FOR_V>);
    } else { /* the registers hold only one of the two */
        status = start(differentiate_keys<Sizes, FOR_K>);
        status = status ? status : start(differentiate_keys<Sizes, FOR_V>);
    }
    if (status || count == 1)
        return status;
    return launch(stream,
                  rows_of<T>(tokens * op->kv_heads, Sizes::HEAD, op->k_stride, op->v_stride),
                  add_parts<T>, *backward, parts);
}

cudaError_t zf_cuda_fused_attention_backward(cudaStream_t stream,
                                             const zf_attention_backward_op *backward) {
    const zf_attention_op *op = &backward->attention;
    int64_t tokens = 0;
    for (int64_t i = 0; i < op->sequences; i++)
        tokens += op->lengths[i];
    float *means = static_cast<float *>(op->workspace);
    int64_t mean_count = zf_round_up(tokens * op->heads, 64);
    if (mean_count * int64_t(sizeof(float)) > op->workspace_bytes ||
        !aligned<__half>(op->workspace, backward->d_out, backward->d_q, backward->d_k,
                         backward->d_v))
        return cudaErrorInvalidValue;
    cudaError_t status =
        with_tiling<ZF_TILES_QUERIES_64, ZF_TILES_QUERIES_128, ZF_TILES_QUERIES_256, 416032>(
            op, [&](auto sizes) {
                using Sizes = decltype(sizes);
                Schedule schedule(op, Sizes::KEPT);
                Grid grid = {schedule.tiles * op->heads, Sizes::THREADS, 1,
                             2 * (Sizes::KEPT + Sizes::STREAMED) * Sizes::Rows::ROW_BYTES};
                return launch(stream, grid, differentiate_queries<Sizes>, *backward, schedule,
                              means);
            });
    if (status || tokens == 0)
        return status;
    return with_tiling<ZF_TILES_KEYS_64, ZF_TILES_KEYS_128, ZF_TILES_KEYS_256, 416032>(
        op, [&](auto sizes) {
            return launch_keys<decltype(sizes)>(stream, backward, tokens, means,
                                                means + mean_count);
        });
}

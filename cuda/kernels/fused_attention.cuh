/* What the kernels of fused attention share: who takes which rows, and which scores count.
 *
 * In each kernel a block keeps some rows of one head in shared memory, and each of its warps keeps
 * the sums for its own share of them in registers. The other side's rows stream past, a tile at a
 * time, and the scores between the two never leave the registers. Two arrays stream in turn, so one
 * is on its way while the other is multiplied.
 *
 * No two blocks write the same element, so there are no atomics and every run gives the same bits.
 *
 * The kernels have no registers to spare. So soft caps, dropout and bidirectional attention are in
 * a second variant, with smaller tiles, where each is a branch that a whole launch takes or not. */
#ifndef ZF_CUDA_KERNELS_FUSED_ATTENTION_CUH
#define ZF_CUDA_KERNELS_FUSED_ATTENTION_CUH

#include <algorithm>

#include "tiles.cuh"

constexpr float LOG2_E = 1.44269504F;

/* A kernel's sizes are one number, so that a -D option can try others. In 432064 a block has 4
 * warps, a warp keeps 32 rows, and a tile that streams past has 64. A thread has 255 registers, and
 * a GeForce card gives a block 99 KiB of shared memory. */
template <typename Element, int HEAD_SIZE, int SIZES, bool HAS_OPTIONS> struct Tiling {
    using T = Element;
    static constexpr int HEAD = HEAD_SIZE, WARPS = SIZES / 100000, THREADS = WARPS * WARP;
    static constexpr int WARP_ROWS = SIZES / 1000 % 100, KEPT = WARPS * WARP_ROWS;
    static constexpr int STREAMED = SIZES % 1000;
    static constexpr bool TAKES_SINKS = HAS_OPTIONS || HEAD == 64; /* at 128 they would spill */
    static_assert(WARP_ROWS % 16 == 0 && STREAMED % 16 == 0);

    using Rows = Tile<T, HEAD>;
    using Scores = Sums<WARP_ROWS, STREAMED>;
    using Result = Sums<WARP_ROWS, HEAD>;

    static DEVICE bool caps(const zf_attention_op &op) {
        return HAS_OPTIONS && op.cap > 0;
    }

    static DEVICE bool drops(const zf_attention_op &op) {
        return HAS_OPTIONS && op.dropout > 0;
    }

    static DEVICE bool is_bidirectional(const zf_attention_op &op) {
        return HAS_OPTIONS && op.is_bidirectional;
    }

    /* What dropout multiplies a kept weight by. */
    static DEVICE float gain(const zf_attention_op &op) {
        return drops(op) ? __fdividef(1, 1 - op.dropout) : 1;
    }

    /* Of the kept rows, the first of this warp's. The shuffle shows the compiler that all lanes
     * have the same, so that it needs no code for a warp that diverges. */
    static DEVICE int own_row() {
        return __shfl_sync(WHOLE_WARP, int(threadIdx.x / WARP), 0) * WARP_ROWS;
    }

    static DEVICE void keep(Rows to, Matrix<T> from, int first) {
        to.template fetch<KEPT, THREADS>(from, first);
    }

    static DEVICE void stream(Rows to, Matrix<T> from, int first) {
        to.template fetch<STREAMED, THREADS>(from, first);
    }
};

#define FUSED_KERNEL static __global__ __launch_bounds__(Sizes::THREADS, 1) void

/* Calls `start` with the Tiling for the operation. At head size 256 the tiles are small anyway, and
 * the branches cost little beside the products, so that has only the second variant. */
template <int FOR_64, int FOR_128, int FOR_256, int FOR_128_WITH_OPTIONS, typename Start>
cudaError_t with_tiling(const zf_attention_op *op, Start start) {
    constexpr int FOR_64_WITH_OPTIONS = 416064;
    bool is_plain = op->cap == 0 && op->dropout == 0 && !op->is_bidirectional;
    auto by_head = [&](auto element) {
        using T = decltype(element);
        if (op->head_size == 64)
            return is_plain ? start(Tiling<T, 64, FOR_64, false>())
                            : start(Tiling<T, 64, FOR_64_WITH_OPTIONS, true>());
        if (op->head_size == 128)
            return is_plain && !op->sinks ? start(Tiling<T, 128, FOR_128, false>())
                                          : start(Tiling<T, 128, FOR_128_WITH_OPTIONS, true>());
        return op->head_size == 256 ? start(Tiling<T, 256, FOR_256, true>())
                                    : cudaErrorInvalidValue;
    };
    bool is_aligned =
        aligned<__half>(op->q, op->k, op->v, op->out, op->q_stride, op->k_stride, op->v_stride);
    int64_t stride = std::max({op->q_stride, op->k_stride, op->v_stride});
    if (op->type == ZF_FP32 || !is_aligned || stride > LONGEST_STRIDE)
        return cudaErrorInvalidValue;
    return op->type == ZF_BF16 ? by_head(__nv_bfloat16()) : by_head(__half());
}

/* Positions in a sequence, from `first` up to `end`. */
struct Span {
    int first, end;
};

/* Which keys a query sees: its own, and those before it in the window. If attention is
 * bidirectional, it sees them all. */
struct Mask {
    int length, window;
    bool is_bidirectional;

    DEVICE bool is_in_window(int query, int key) const {
        return unsigned(query - key) < unsigned(window);
    }

    DEVICE bool sees(int query, int key) const {
        return is_bidirectional ? key < length : is_in_window(query, key);
    }

    /* The keys that any of these queries sees, and the queries that see any of these keys. */
    DEVICE Span keys_of(Span queries) const {
        return {max(queries.first - window + 1, 0),
                is_bidirectional ? length : min(queries.end, length)};
    }

    DEVICE Span queries_of(Span keys) const {
        return {is_bidirectional ? 0 : keys.first, min(keys.end + window - 1, length)};
    }

    DEVICE bool sees_any(Span queries, Span keys) const {
        Span seen = keys_of(queries);
        return queries.first < length && keys.first < seen.end && seen.first < keys.end;
    }

    /* The two forms of the last test are equal. Each kernel has the one with which, at head size
     * 128, it spills on no card. */
    template <bool ROWS_ARE_QUERIES> DEVICE bool sees_all(Span queries, Span keys) const {
        if (is_bidirectional)
            return keys.end <= length;
        return is_in_window(queries.first, keys.end - 1) &&
               (ROWS_ARE_QUERIES ? queries.end - keys.first <= window
                                 : is_in_window(queries.end - 1, keys.first));
    }
};

/* A score, in units of log 2: the softmax is taken with powers of two. */
DEVICE float logit(const zf_attention_op &op, float product) {
    return product * (op.scale * LOG2_E);
}

/* tanh(score / cap), for a score in those units. The card's own tanh has only 11 bits. */
DEVICE float cap_tangent(const zf_attention_op &op, float score) {
    return 1 - __fdividef(2, two_to_the(score * __fdividef(2, op.cap)) + 1);
}

/* Gives minus infinity to the pairs that do not count. The rows are queries, or else keys. */
template <bool ROWS_ARE_QUERIES, int ROWS, int COLUMNS>
DEVICE void hide_unseen(Sums<ROWS, COLUMNS> &scores, Mask mask, Span queries, Span keys) {
    if (mask.sees_all<ROWS_ARE_QUERIES>(queries, keys))
        return;
    scores.for_each([&](float &score, int slot, int index) {
        int row = scores.row(slot), column = scores.column(index);
        bool is_seen = ROWS_ARE_QUERIES ? mask.sees(queries.first + row, keys.first + column)
                                        : mask.sees(queries.first + column, keys.first + row);
        score = is_seen ? score : -INFINITY;
    });
}

/* What one block works on. */
struct Task {
    int64_t first_token; /* its sequence's */
    Mask mask;
    int tile, tiles; /* which of the sequence's runs of kept rows, of how many */
    int head;

    /* One head of an array with a row for each token, as far as this sequence goes. */
    template <typename T>
    DEVICE Matrix<T> rows_of(const void *array, int64_t stride, int64_t column) const {
        T *first = static_cast<T *>(const_cast<void *>(array)) + first_token * stride + column;
        return {reinterpret_cast<char *>(first), uint32_t(stride * sizeof(T)), mask.length};
    }
};

/* Calls change(element, whether dropout keeps its pair). The rows are queries, or else keys. */
template <bool ROWS_ARE_QUERIES, int ROWS, int COLUMNS, typename Change>
DEVICE void drop_out(Sums<ROWS, COLUMNS> &sums, const zf_attention_op &op, const Task &task,
                     int head, Span queries, Span keys, Change change) {
    zf_dither pairs = zf_dropout_head(op.dropout_key, op.records[task.first_token], head);
    uint32_t threshold = zf_dropout_threshold(op.dropout);
    sums.for_each([&](float &element, int slot, int index) {
        int row = sums.row(slot), column = sums.column(index);
        uint32_t bits = ROWS_ARE_QUERIES
                            ? zf_dropout_pair(pairs, queries.first + row, keys.first + column)
                            : zf_dropout_pair(pairs, queries.first + column, keys.first + row);
        ZF_SCRAMBLE(bits);
        change(element, bits >= threshold);
    });
}

/* Hands out the tasks. A card starts blocks in the order of their numbers, so the longest sequences
 * come first and the short ones fill the gaps at the end. Heads vary fastest, so blocks that stream
 * the same rows run together and find them in the cache. */
struct Schedule {
    struct Sequence {
        int64_t first_token;
        int length, first_tile;
    } sequences[ZF_MOST_SEQUENCES + 1];
    int64_t tiles;
    int window;

    Schedule(const zf_attention_op *op, int kept_rows) : sequences(), tiles(0) {
        window = int(zf_min(op->window, op->length));
        for (int64_t i = 0, token = 0; i < op->sequences; token += op->lengths[i++])
            sequences[i] = {token, op->lengths[i], 0};
        std::sort(sequences, sequences + op->sequences,
                  [](Sequence a, Sequence b) { return a.length > b.length; });
        for (int64_t i = 0; i <= op->sequences; i++) {
            sequences[i].first_tile = int(tiles);
            tiles += zf_divide_up(sequences[i].length, kept_rows);
        }
    }

    /* There are `tiles` times `heads` blocks. */
    DEVICE Task task(int heads, bool is_bidirectional) const {
        int tile = int(blockIdx.x) / heads, i = 0;
        while (sequences[i + 1].first_tile <= tile)
            i++;
        Sequence own = sequences[i];
        return {own.first_token, Mask{own.length, window, is_bidirectional}, tile - own.first_tile,
                sequences[i + 1].first_tile - own.first_tile, int(blockIdx.x) % heads};
    }
};

/* A task of the two kernels that keep queries. Later queries see more keys, so they come first. */
template <typename Sizes> struct QueryTask : Task {
    using T = typename Sizes::T;
    Span kept, own, keys; /* the block's queries, the warp's, and all keys that stream past */
    int own_row;
    Matrix<T> q, k, v;

    DEVICE QueryTask(const zf_attention_op &op, const Schedule &schedule)
        : Task(schedule.task(int(op.heads), Sizes::is_bidirectional(op))) {
        int first = (tiles - 1 - tile) * Sizes::KEPT;
        int kv_head = head / (int(op.heads) / int(op.kv_heads));
        kept = {first, first + Sizes::KEPT};
        own_row = Sizes::own_row();
        own = {first + own_row, first + own_row + Sizes::WARP_ROWS};
        keys = mask.keys_of(kept);
        q = rows_of<T>(op.q, op.q_stride, head * Sizes::HEAD);
        k = rows_of<T>(op.k, op.k_stride, kv_head * Sizes::HEAD);
        v = rows_of<T>(op.v, op.v_stride, kv_head * Sizes::HEAD);
    }
};

#endif

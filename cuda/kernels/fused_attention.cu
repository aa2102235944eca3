/* Fused attention, forward: out = softmax(scale q k') v. See fused_attention.cuh. */
#include "fused_attention.cuh"

#include <float.h>

#ifndef ZF_TILES_FORWARD_64
#define ZF_TILES_FORWARD_64 432064
#endif
#ifndef ZF_TILES_FORWARD_128
#define ZF_TILES_FORWARD_128 432064
#endif
#ifndef ZF_TILES_FORWARD_256
#define ZF_TILES_FORWARD_256 416064
#endif

/* A softmax that meets its scores a tile at a time. Weights are relative to a row's greatest score
 * so far, and what was summed before shrinks when that grows. */
template <typename Sizes> struct RunningSoftmax {
    static constexpr int SLOTS = Sizes::Scores::SLOTS;
    float greatest[SLOTS], sum[SLOTS]; /* the sum is over this lane's columns */

    /* Not minus infinity, since a row may see nothing of its first tile. A sink is a first score,
     * whose weight the row's four lanes share. */
    DEVICE RunningSoftmax(const typename Sizes::T *sink) {
        UNROLLED (slot, SLOTS) {
            greatest[slot] = sink ? float(*sink) * LOG2_E : -FLT_MAX;
            sum[slot] = sink ? 0.25F : 0;
        }
    }

    /* Turns the scores into weights. */
    DEVICE void weigh(typename Sizes::Scores &scores, typename Sizes::Result &out) {
        float shrink[SLOTS];
        UNROLLED (slot, SLOTS)
            shrink[slot] = greatest[slot];
        scores.for_each(
            [&](float score, int slot, int) { greatest[slot] = fmaxf(greatest[slot], score); });
        UNROLLED (slot, SLOTS) {
            greatest[slot] =
                reduce_quad(greatest[slot], [](float a, float b) { return fmaxf(a, b); });
            shrink[slot] = two_to_the(shrink[slot] - greatest[slot]);
            sum[slot] *= shrink[slot];
        }
        out.for_each([&](float &element, int slot, int) { element *= shrink[slot]; });
        scores.for_each([&](float &score, int slot, int) {
            score = two_to_the(score - greatest[slot]);
            sum[slot] += score;
        });
    }

    /* Multiplies by `gain` over the weights' sum, and writes its logarithm for each row from
     * `first` on. */
    DEVICE void finish(typename Sizes::Result &out, float gain, Matrix<float> logsumexp,
                       int first) {
        float inverse[SLOTS];
        UNROLLED (slot, SLOTS) {
            float whole = reduce_quad(sum[slot], [](float a, float b) { return a + b; });
            int row = first + out.row(slot);
            inverse[slot] = __fdividef(gain, whole);
            if (lane() % 4 == 0 && row < logsumexp.rows)
                *logsumexp.row(row) = greatest[slot] * (1 / LOG2_E) + logf(whole);
        }
        out.for_each([&](float &element, int slot, int) { element *= inverse[slot]; });
    }
};

template <typename Sizes> FUSED_KERNEL attend(zf_attention_op op, Schedule schedule) {
    if (!HAS_PRIMITIVES)
        return;
    using T = typename Sizes::T;
    const QueryTask<Sizes> task(op, schedule);
    const typename Sizes::Rows q = {dynamic_shared_memory()};
    const auto k = q.after(Sizes::KEPT), v = k.after(Sizes::STREAMED);
    const auto own_q = q.after(task.own_row);
    RunningSoftmax<Sizes> softmax(Sizes::TAKES_SINKS ? elements<T>(op.sinks, task.head) : nullptr);
    typename Sizes::Result out; /* [query][head_size] */

    Sizes::keep(q, task.q, task.kept.first);
    Sizes::stream(k, task.k, task.keys.first);
    for (int first = task.keys.first; first < task.keys.end; first += Sizes::STREAMED) {
        const Span keys = {first, first + Sizes::STREAMED};
        const bool has_work = task.mask.sees_any(task.own, keys);
        typename Sizes::Scores scores; /* [query][key] */

        await_copies();
        __syncthreads(); /* k has come, and every warp is done with v */
        Sizes::stream(v, task.v, keys.first);
        if (has_work) {
            add_dot_products(scores, own_q, k);
            scores.for_each([&](float &score, int, int) { score = logit(op, score); });
            if (Sizes::caps(op))
                scores.for_each([&](float &score, int, int) {
                    score = op.cap * LOG2_E * cap_tangent(op, score);
                });
            hide_unseen<true>(scores, task.mask, task.own, keys);
            softmax.weigh(scores, out);
            if (Sizes::drops(op))
                drop_out<true>(scores, op, task, task.head, task.own, keys,
                               [](float &weight, bool is_kept) { weight = is_kept ? weight : 0; });
        }

        await_copies();
        __syncthreads(); /* v has come, and every warp is done with k */
        if (keys.end < task.keys.end)
            Sizes::stream(k, task.k, keys.end);
        if (has_work)
            add_weighted_rows(out, scores, v);
    }
    softmax.finish(out, Sizes::gain(op),
                   task.template rows_of<float>(op.logsumexp, op.heads, task.head), task.own.first);
    own_q.write(out,
                task.template rows_of<T>(op.out, op.heads * Sizes::HEAD, task.head * Sizes::HEAD),
                task.own.first);
}

cudaError_t zf_cuda_fused_attention(cudaStream_t stream, const zf_attention_op *op) {
    return with_tiling<ZF_TILES_FORWARD_64, ZF_TILES_FORWARD_128, ZF_TILES_FORWARD_256, 416064>(
        op, [&](auto sizes) {
            using Sizes = decltype(sizes);
            Schedule schedule(op, Sizes::KEPT);
            int shared_bytes = (Sizes::KEPT + 2 * Sizes::STREAMED) * Sizes::Rows::ROW_BYTES;
            return launch(stream, Grid{schedule.tiles * op->heads, Sizes::THREADS, 1, shared_bytes},
                          attend<Sizes>, *op, schedule);
        });
}

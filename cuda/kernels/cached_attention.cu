/* One token's attention over the KV cache. A block takes one head, and THREADS keys at a time with
 * a running softmax. First each thread scores one key. Then the threads form teams: a team adds up
 * some of the weighted values, with a pack of the head for each member. */
#include <float.h>

#include "rows.cuh"

constexpr int THREADS = MOST_ROW_THREADS;

/* A head of more packs than threads is cut into parts, and each gets a block of its own. */
struct Teams {
    int members, parts;
};

template <typename T, int N>
static DEVICE float score_of(const float *query, const T *key, int64_t size) {
    float score = 0;
    for (int64_t i = 0; i < size; i += N) {
        Pack<N> elements = load(key, Place<N>{i});
        for (int j = 0; j < N; j++)
            score += query[i + j] * elements.at[j];
    }
    return score;
}

template <typename T, int N> ROW_KERNEL attend_to_cache(zf_cached_attention_op op, Teams teams) {
    __shared__ float query[ZF_LARGEST_HEAD], weights[THREADS], team_sums[N][THREADS];
    __shared__ int32_t rows[THREADS];
    int thread = int(threadIdx.x), team = thread / teams.members;
    int64_t size = op.head_size, kv = op.kv_heads * size;
    int64_t token = blockIdx.x / teams.parts / op.heads, head = blockIdx.x / teams.parts % op.heads;
    Place<N> own = {int64_t(blockIdx.x % teams.parts * teams.members + thread % teams.members) * N};
    const T *keys = elements<T>(op.cache, head / (op.heads / op.kv_heads) * size);
    const int32_t *table = op.table + op.slots[token] * op.table_stride;
    int64_t end = op.positions[token] + 1;

    const T *q = elements<T>(op.q, token * op.q_stride + head * size);
    for (int64_t i = thread; i < size; i += THREADS)
        query[i] = float(q[i]) * op.scale;
    __syncthreads();

    float greatest = op.sinks ? float(*elements<T>(op.sinks, head)) : -FLT_MAX;
    float total = op.sinks && thread == 0;
    Pack<N> sum = 0;
    for (int64_t first = end > op.window ? end - op.window : 0; first < end; first += THREADS) {
        int count = end - first < THREADS ? int(end - first) : THREADS;
        int32_t row = thread < count ? table[first + thread] : 0;
        float score = thread < count ? score_of<T, N>(query, keys + 2 * kv * row, size) : -INFINITY;
        if (op.cap > 0 && thread < count)
            score = op.cap * tanhf(score / op.cap);
        /* The reduction's barriers also end every thread's reading of the last round's weights. */
        float raised = fmaxf(greatest, row_max(score)), rescale = __expf(greatest - raised);
        greatest = raised;
        rows[thread] = row;
        weights[thread] = __expf(score - greatest);
        total = total * rescale + weights[thread];
        __syncthreads();
        sum = sum * rescale;
        for (int key = team; own.first < size && key < count; key += THREADS / teams.members)
            sum = sum + load(keys + 2 * kv * rows[key] + kv, own) * weights[key];
    }

    for (int j = 0; j < N; j++)
        team_sums[j][thread] = sum.at[j];
    total = row_sum(total); /* and its barriers publish the sums */
    if (team > 0 || own.first >= size)
        return;
    for (int other = thread + teams.members; other < THREADS; other += teams.members)
        for (int j = 0; j < N; j++)
            sum.at[j] += team_sums[j][other];
    store(elements<T>(op.out, (token * op.heads + head) * size), own, sum / total);
}

template <typename T, int N>
static cudaError_t launch_with_packs(cudaStream_t stream, const zf_cached_attention_op *op) {
    int64_t packs = op->head_size / N, members = power_of_two(packs, 1, THREADS);
    Teams teams = {int(members), int(zf_divide_up(packs, members))};
    return launch(stream, Grid{op->tokens * op->heads * teams.parts, THREADS, 1},
                  attend_to_cache<T, N>, *op, teams);
}

cudaError_t zf_cuda_cached_attention(cudaStream_t stream, const zf_cached_attention_op *op) {
    return with_type(op->type, [&](auto element) {
        using T = decltype(element);
        return aligned<T>(op->head_size, op->cache, op->out)
                   ? launch_with_packs<T, WIDE<T>>(stream, op)
                   : launch_with_packs<T, 1>(stream, op);
    });
}

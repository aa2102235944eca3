/* What tells a token which it is and where it stands: embeddings and rotary positions. */
#include "rows.cuh"

template <typename T> ROW_KERNEL embed_tokens(Rows<T> rows, zf_embed_op op) {
    int64_t token = rows.index(), position = op.position_table ? op.positions[token] : 0;
    const T *by_id = elements<T>(op.table, op.ids[token] * op.width);
    const T *by_position = elements<T>(op.position_table, position * op.width);
    const T *by_type = elements<T>(op.type_table, op.type_table ? op.types[token] * op.width : 0);
    T *out = elements<T>(op.out, token * op.width);
    rows.for_each([&](auto at) {
        auto x = load(by_id, at) * ZF_OR(op.scale, 1);
        x = by_position ? x + load(by_position, at) : x;
        store(out, at, by_type ? x + load(by_type, at) : x);
    });
}

cudaError_t zf_cuda_embed(cudaStream_t stream, const zf_embed_op *op) {
    return with_type(op->type, [&](auto element) {
        using T = decltype(element);
        auto rows = rows_of<T>(op->tokens, op->width, op->width, op->table, op->position_table,
                               op->type_table, op->out);
        return launch(stream, rows, embed_tokens<T>, *op);
    });
}

constexpr int MOST_OWNERS = 256, TOKENS_PER_OWNER = 16;

/* The ids are divided by their low bits among the blocks, whose number is a power of two. Each
 * block goes through all the tokens in order and adds those that it owns. So each sum belongs to
 * one thread, and the work is linear in the tokens, whatever the size of the vocabulary. */
template <typename T> ROW_KERNEL add_tokens(Row<T> row, zf_embed_backward_op op) {
    for (int64_t first = 0; first < op.tokens; first += WARP) {
        int64_t probed = first + threadIdx.x % WARP, id = probed < op.tokens ? op.ids[probed] : -1;
        bool is_owned = id >= op.first && id < op.first + op.count && id != op.frozen_id &&
                        (id & (gridDim.x - 1)) == blockIdx.x;
        for (unsigned owned = __ballot_sync(WHOLE_WARP, is_owned); owned; owned &= owned - 1) {
            int64_t token = first + __ffs(int(owned)) - 1;
            const T *d_out = elements<T>(op.d_out, token * op.width);
            float *sums = op.gradient + (op.ids[token] - op.first) * op.width;
            row.share(threadIdx.x, blockDim.x, [&](auto at) {
                store(sums, at, load(sums, at) + load(d_out, at) * ZF_OR(op.scale, 1));
            });
        }
    }
}

constexpr int FEW_IDS = 4, PARTIAL_SUMS = MOST_ROW_THREADS / WARP;

/* A table of token types has too few ids to keep the card busy that way. Here a block has a warp's
 * width of one id's sums, and its warps divide the tokens. */
template <typename T> ROW_KERNEL add_to_few_ids(zf_embed_backward_op op) {
    __shared__ float partial[PARTIAL_SUMS][WARP];
    int64_t row = blockIdx.x % op.count, column = blockIdx.x / op.count * WARP + threadIdx.x;
    bool has_sum = column < op.width && op.first + row != op.frozen_id;
    float sum = 0;
    for (int64_t token = threadIdx.y; has_sum && token < op.tokens; token += PARTIAL_SUMS) {
        float d_out = load(elements<T>(op.d_out, token * op.width), Place<1>{column}).at[0];
        sum += op.ids[token] == op.first + row ? d_out : 0;
    }
    partial[threadIdx.y][threadIdx.x] = sum;
    __syncthreads();
    if (!has_sum || threadIdx.y > 0)
        return;
    for (int i = 1; i < PARTIAL_SUMS; i++)
        sum += partial[i][threadIdx.x];
    op.gradient[row * op.width + column] += sum * ZF_OR(op.scale, 1);
}

cudaError_t zf_cuda_embed_backward(cudaStream_t stream, const zf_embed_backward_op *op) {
    return with_type(op->type, [&](auto element) {
        using T = decltype(element);
        if (op->count <= FEW_IDS) {
            Grid grid = {op->count * zf_divide_up(op->width, WARP), WARP, PARTIAL_SUMS};
            return launch(stream, grid, add_to_few_ids<T>, *op);
        }
        auto row = row_of<T>(op->width, op->width, op->d_out, op->gradient);
        int64_t owners =
            power_of_two(zf_min(op->tokens / TOKENS_PER_OWNER, op->count), 1, MOST_OWNERS);
        Grid grid = {owners, power_of_two(row.packs(), WARP, MOST_ROW_THREADS), 1};
        return launch(stream, grid, add_tokens<T>, row, *op);
    });
}

/* A row is the first half of a head. */
template <typename T> ROW_KERNEL rotate_heads(Rows<T> rows, zf_rope_op op) {
    int64_t token = rows.index() / op.heads, head = rows.index() % op.heads;
    int64_t half_size = rows.row.length, stride = ZF_OR(op.stride, op.heads * op.head_size);
    const float *cosines = op.table + op.positions[token] * 2 * half_size;
    T *xs = elements<T>(op.values, token * stride + head * op.head_size), *ys = xs + half_size;
    float direction = op.inverse ? -1 : 1;
    rows.for_each([&](auto at) {
        auto cosine = load(cosines, at), sine = load(cosines + half_size, at) * direction;
        auto x = load(xs, at), y = load(ys, at);
        store(xs, at, x * cosine - y * sine);
        store(ys, at, y * cosine + x * sine);
    });
}

cudaError_t zf_cuda_rope(cudaStream_t stream, const zf_rope_op *op) {
    return with_type(op->type, [&](auto element) {
        using T = decltype(element);
        int64_t half_size = ZF_OR(op->rotated, op->head_size) / 2;
        auto rows = rows_of<T>(op->tokens * op->heads, half_size, half_size, op->head_size,
                               op->stride, op->table, op->values);
        return launch(stream, rows, rotate_heads<T>, *op);
    });
}

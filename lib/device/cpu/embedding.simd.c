/* What tells a token which it is and where it stands: embeddings and rotary positions. */
#include "device/cpu/kernels.h"
#include "device/cpu/vector.h"

enum { ADDED_COLUMNS = 256 }; /* by one task, which takes all the tokens in order */

static void embed_tokens(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)scratch;
    const zf_embed_op op = *(const zf_embed_op *)arguments;
    int64_t n = op.width;
    for (int64_t token = begin; token < end; token++) {
        const void *by_id = zf_element(op.table, op.type, op.ids[token] * n);
        for (int64_t i = 0; i < n; i += LANES) {
            vec x = vec_load(by_id, op.type, i, n) * ZF_OR(op.scale, 1);
            if (op.position_table)
                x += vec_load(zf_element(op.position_table, op.type, op.positions[token] * n),
                              op.type, i, n);
            if (op.type_table)
                x += vec_load(zf_element(op.type_table, op.type, op.types[token] * n), op.type, i,
                              n);
            vec_store(zf_element(op.out, op.type, token * n), op.type, i, n, x);
        }
    }
}

ZF_CPU_KERNEL(embed) {
    return (zf_work){embed_tokens, op->tokens, zf_grain(op->width)};
}

static void add_tokens(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)scratch;
    const zf_embed_backward_op op = *(const zf_embed_backward_op *)arguments;
    for (int64_t token = 0; token < op.tokens; token++) {
        int64_t row = op.ids[token] - op.first;
        if (row < 0 || row >= op.count || op.ids[token] == op.frozen_id)
            continue;
        const void *d_out = zf_element(op.d_out, op.type, token * op.width);
        float *sums = op.gradient + row * op.width;
        for (int64_t i = begin; i < end; i += LANES)
            vec_add_to(sums, i, end, vec_load(d_out, op.type, i, end) * ZF_OR(op.scale, 1));
    }
}

ZF_CPU_KERNEL(embed_backward) {
    return (zf_work){add_tokens, op->width, ADDED_COLUMNS};
}

static void rotate_heads(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    (void)scratch;
    const zf_rope_op op = *(const zf_rope_op *)arguments;
    int64_t half = ZF_OR(op.rotated, op.head_size) / 2,
            stride = ZF_OR(op.stride, op.heads * op.head_size);
    float direction = op.inverse ? -1 : 1;
    for (int64_t head = begin; head < end; head++) {
        int64_t token = head / op.heads;
        const float *cosines = op.table + op.positions[token] * 2 * half;
        void *xs = zf_element(op.values, op.type, token * stride + head % op.heads * op.head_size);
        void *ys = zf_element(xs, op.type, half);
        for (int64_t i = 0; i < half; i += LANES) {
            vec cosine = vec_load(cosines, ZF_FP32, i, half);
            vec sine = vec_load(cosines + half, ZF_FP32, i, half) * direction;
            vec x = vec_load(xs, op.type, i, half), y = vec_load(ys, op.type, i, half);
            vec_store(xs, op.type, i, half, x * cosine - y * sine);
            vec_store(ys, op.type, i, half, y * cosine + x * sine);
        }
    }
}

ZF_CPU_KERNEL(rope) {
    return (zf_work){rotate_heads, op->tokens * op->heads, zf_grain(op->head_size)};
}

#include "graph/delta_net.h"

#include <stddef.h>

#include "base/integers.h"

enum { ALIGNMENT = 256, CHUNK = ZF_DELTA_CHUNK };

typedef struct {
    char *workspace; /* NULL to measure it */
    int64_t bytes, matrices;
} arena;

static void *take(arena *from, zf_dtype type, int64_t elements) {
    int64_t start = from->bytes,
            bytes = zf_multiply(from->matrices, elements * zf_dtype_bytes(type));
    from->bytes = zf_round_up(zf_add(start, bytes), ALIGNMENT);
    return from->workspace ? from->workspace + start : NULL;
}

static zf_delta_window lay_out(arena *room, zf_dtype type, zf_delta_heads heads, int64_t tokens) {
    int64_t keys = CHUNK * heads.key_size, values = CHUNK * heads.value_size;
    int64_t state = heads.key_size * heads.value_size, pairs = CHUNK * CHUNK;
    room->matrices = zf_multiply(tokens / CHUNK, heads.value_heads);
    take(room, ZF_FP32, state);

    zf_delta_window window = {.chunks = zf_min(zf_divide_up(tokens, CHUNK), ZF_DELTA_WINDOW)};
    room->matrices = window.chunks * heads.value_heads;
    window.qk = take(room, type, 2 * keys);
    window.w_eq = take(room, type, 2 * keys);
    window.fk = take(room, type, keys);
    window.ek = take(room, type, keys);
    window.v = take(room, type, values);
    window.u = take(room, type, values);
    window.d_rows = take(room, type, 3 * values);
    window.triangles = take(room, type, 2 * pairs);
    window.state = take(room, type, state);
    window.d_state = take(room, type, state);
    window.pairs = take(room, ZF_FP32, 2 * pairs);
    window.d_pairs = take(room, ZF_FP32, 2 * pairs);
    window.d_qk = take(room, ZF_FP32, 2 * keys);
    window.d_fk = take(room, ZF_FP32, keys);
    window.carry = take(room, ZF_FP32, state);
    window.vectors = take(room, ZF_FP32, ZF_DELTA_VECTORS * CHUNK + heads.key_size);
    return window;
}

zf_delta_window zf_delta_window_of(const zf_delta_rule_op *op) {
    return lay_out(&(arena){.workspace = op->workspace}, op->type, op->heads, op->tokens);
}

int64_t zf_delta_workspace_bytes(zf_dtype type, zf_delta_heads heads, int64_t tokens) {
    arena room = {0};
    lay_out(&room, type, heads, tokens);
    return room.bytes;
}

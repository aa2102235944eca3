/* The gated delta rule a chunk at a time, in fp32 and in the letters of graph/delta_net.h.
 *
 * A task is one key head, with its value heads, of the records that start among some CHUNK tokens.
 * So no sum is shared between tasks. */
#include "base/integers.h"
#include "device/cpu/kernels.h"
#include "device/cpu/serial_gemm.h"

enum { CHUNK = ZF_DELTA_CHUNK, ROW_VECTORS = CHUNK / LANES };
_Static_assert((int)CHUNK <= GEMM_DEPTH, "a chunk may be a triangle");

/* A row of a matrix that has one element for each pair of a chunk's tokens. */
typedef union {
    vec vectors[ROW_VECTORS];
    float at[CHUNK];
} pair_row;

typedef struct {
    float at[CHUNK * ZF_LARGEST_DELTA_HEAD];
} head_rows;

/* A thread's scratch. */
typedef struct {
    head_rows q, k, scaled, r, u, d_out, d_u, d_r, d_q, d_k, product;
    pair_row qk[CHUNK], kk[CHUNK], decay[CHUNK], t[CHUNK], p[CHUNK];
    pair_row d_p[CHUNK], d_a[CHUNK], d_qk[CHUNK], d_kk[CHUNK];
    float gemm[GEMM_FLOATS(ZF_LARGEST_DELTA_HEAD)];
    float q_scales[CHUNK], k_scales[CHUNK]; /* 1 / length */
    float from_start[CHUNK];                /* e; f is the last row of `decay` */
    zf_delta_gates gates[CHUNK];

    const zf_delta_rule_op *op;
    int64_t key_size, value_size, group, key_head;
    int64_t record, end;  /* its first token, and the next record's */
    int64_t token, count; /* of the chunk */
} work;
_Static_assert(sizeof(work) <= ZF_SCRATCH_FLOATS * sizeof(float), "a chunk fits");

/* Views */

static view keys(const work *w, const void *rows) {
    return view_of(rows, ZF_FP32, w->key_size);
}

static view values(const work *w, const void *rows) {
    return view_of(rows, ZF_FP32, w->value_size);
}

static view pairs(const pair_row *rows) {
    return view_of(rows, ZF_FP32, CHUNK);
}

/* The chunk's rows of q, k or v, or of their gradients. */
typedef enum { Q, K, V } qkv_part;

static view head_in(const work *w, const void *qkv, qkv_part part, int64_t head) {
    zf_delta_heads heads = w->op->heads;
    int64_t size = part == V ? w->value_size : w->key_size;
    return view_from(view_of(qkv, w->op->type, zf_delta_qkv_width(heads)), w->token,
                     part * heads.key_heads * w->key_size + head * size);
}

static view head_of_out(const work *w, const void *out, int64_t head) {
    int64_t width = w->op->heads.value_heads * w->value_size;
    return view_from(view_of(out, w->op->type, width), w->token, head * w->value_size);
}

static float *state_before(const work *w, int64_t token, int64_t head) {
    return (float *)w->op->workspace + zf_delta_state_place(w->op->heads, token, head);
}

/* Arithmetic */

typedef enum { SET, ADD } writing;

static void multiply(work *w, writing how, matrices of) {
    if (how == ADD)
        of.addend = of.c;
    ZF_SIMD(zf_cpu_multiply)(&of, w->gemm);
}

/* c = triangle b, or with the triangle transposed. */
static void apply(work *w, writing how, view c, const pair_row *lower, orientation is, view b) {
    multiply(w, how,
             (matrices){w->count, b.stride, w->count, pairs(lower), b, c, .a_is = is,
                        .shortcut = TRIANGULAR_A});
}

/* The lower triangle of a b'. Above it is anything. */
static void pair_up(work *w, pair_row *c, view a, view b) {
    multiply(w, SET,
             (matrices){w->count, w->count, a.stride, a, b, pairs(c), .b_is = TRANSPOSED,
                        .shortcut = TRIANGULAR_C});
}

/* Vector `i` of a row, with zeros from element `end` on. */
VEC_INLINE vec cut(vec x, int64_t i, int64_t end) {
    return vec_select(vec_before(i * LANES, end), x, (vec){0});
}

static float dot(const float *a, const float *b, int64_t n) {
    vec sum = {0};
    for (int64_t i = 0; i < n; i += LANES)
        sum = vec_fma(vec_load(a, ZF_FP32, i, n), vec_load(b, ZF_FP32, i, n), sum);
    return vec_sum(sum);
}

/* to = keep to + scale from. Unless it is kept, `to` may hold anything. */
static void blend(float *to, float keep, const float *from, float scale, int64_t n) {
    for (int64_t i = 0; i < n; i += LANES) {
        vec kept = keep != 0 ? vec_load(to, ZF_FP32, i, n) * keep : (vec){0};
        vec_store(to, ZF_FP32, i, n, vec_load(from, ZF_FP32, i, n) * scale + kept);
    }
}

static const float *to_end(const work *w) {
    return w->decay[w->count - 1].at;
}

/* Q or K, with each row times its factor. */
static view scale_rows(work *w, const head_rows *from, const float *factors) {
    int64_t size = w->key_size;
    for (int64_t i = 0; i < w->count; i++)
        blend(w->scaled.at + i * size, 0, from->at + i * size, factors[i], size);
    return keys(w, &w->scaled);
}

/* A chunk */

static float query_scale(const work *w) {
    return 1 / sqrtf((float)w->key_size);
}

static void normalize(work *w, qkv_part part, head_rows *to, float *scales, float length) {
    int64_t size = w->key_size;
    view_copy(keys(w, to), head_in(w, w->op->qkv, part, w->key_head), w->count, size, 1);
    for (int64_t i = 0; i < w->count; i++) {
        float *row = to->at + i * size;
        scales[i] = 1 / sqrtf(dot(row, row, size) + ZF_DELTA_EPSILON);
        blend(row, 0, row, scales[i] * length, size);
    }
}

/* What the value heads share. */
static void enter_chunk(work *w, int64_t token, bool with_queries) {
    w->token = token;
    w->count = zf_min(CHUNK, w->end - token);
    normalize(w, K, &w->k, w->k_scales, 1);
    pair_up(w, w->kk, keys(w, &w->k), keys(w, &w->k));
    if (!with_queries)
        return;
    normalize(w, Q, &w->q, w->q_scales, query_scale(w));
    pair_up(w, w->qk, keys(w, &w->q), keys(w, &w->k));
}

static float element(const work *w, const void *array, int64_t index) {
    float x;
    zf_to_floats(&x, zf_element(array, w->op->type, index), w->op->type, 1);
    return x;
}

/* Decays are products, since differences of summed logarithms would lose digits. */
static void find_decays(work *w, int64_t head) {
    const zf_delta_rule_op *op = w->op;
    float log_rate = element(w, op->log_rates, head), bias = element(w, op->step_biases, head);
    float so_far = 1;
    for (int64_t i = 0; i < w->count; i++) {
        int64_t b = (w->token + i) * op->gate_stride + head, a = b + op->heads.value_heads;
        w->gates[i] =
            zf_delta_gates_of(element(w, op->gates, b), element(w, op->gates, a) + bias, log_rate);
        float decay = expf(w->gates[i].g);
        w->from_start[i] = so_far *= decay;
        for (int64_t v = 0; v < ROW_VECTORS; v++)
            w->decay[i].vectors[v] = i > 0 ? w->decay[i - 1].vectors[v] * decay : (vec){0};
        w->decay[i].at[i] = 1;
    }
}

/* T, by forward substitution. */
static void invert(work *w) {
    for (int64_t i = 0; i < w->count; i++) {
        pair_row a;
        vec sums[ROW_VECTORS] = {0};
        for (int64_t v = 0; v < ROW_VECTORS; v++)
            a.vectors[v] = w->kk[i].vectors[v] * w->decay[i].vectors[v] * -w->gates[i].beta;
        for (int64_t j = 0; j < i; j++) {
#pragma GCC unroll 16
            for (int64_t v = 0; v < ROW_VECTORS; v++)
                sums[v] = vec_fma(vec_splat(a.at[j]), w->t[j].vectors[v], sums[v]);
        }
#pragma GCC unroll 16
        for (int64_t v = 0; v < ROW_VECTORS; v++)
            w->t[i].vectors[v] = cut(sums[v], v, i);
        w->t[i].at[i] = 1;
    }
}

/* U, from the state before the chunk. NULL stands for zeros, here and below. */
static void find_updates(work *w, int64_t head, const float *state) {
    int64_t size = w->value_size;
    find_decays(w, head);
    invert(w);
    view_copy(values(w, &w->r), head_in(w, w->op->qkv, V, head), w->count, size, 1);
    if (state)
        multiply(w, SET,
                 (matrices){w->count, size, w->key_size, keys(w, &w->k), values(w, state),
                            .c = values(w, &w->u)});
    for (int64_t i = 0; i < w->count; i++) {
        float beta = w->gates[i].beta, *row = w->r.at + i * size;
        if (state)
            blend(row, beta, w->u.at + i * size, -beta * w->from_start[i], size);
        else
            blend(row, 0, row, beta, size);
    }
    apply(w, SET, values(w, &w->u), w->t, AS_IS, values(w, &w->r));
}

/* P = Q K' * D */
static void weigh_pairs(work *w) {
    for (int64_t i = 0; i < w->count; i++)
        for (int64_t v = 0; v < ROW_VECTORS; v++)
            w->p[i].vectors[v] = cut(w->qk[i].vectors[v] * w->decay[i].vectors[v], v, i + 1);
}

/* to = e[last] from + a' b, for a state or its gradient. */
static void carry(work *w, float *to, const float *from, view a, view b) {
    if (from)
        blend(to, 0, from, w->from_start[w->count - 1], w->key_size * w->value_size);
    multiply(
        w, from ? ADD : SET,
        (matrices){w->key_size, w->value_size, w->count, a, b, values(w, to), .a_is = TRANSPOSED});
}

static void advance(work *w, float *after, const float *before) {
    carry(w, after, before, scale_rows(w, &w->k, to_end(w)), values(w, &w->u));
}

/* Forward */

static void write_out(work *w, int64_t head, const float *state) {
    view out = values(w, &w->r);
    if (state)
        multiply(w, SET,
                 (matrices){w->count, w->value_size, w->key_size,
                            scale_rows(w, &w->q, w->from_start), values(w, state), .c = out});
    weigh_pairs(w);
    apply(w, state ? ADD : SET, out, w->p, AS_IS, values(w, &w->u));
    view_copy(head_of_out(w, w->op->out, head), out, w->count, w->value_size, 1);
}

/* Forward keeps one state for a record and head, if any. */
static float *running_state(const work *w, int64_t head) {
    const zf_delta_rule_op *op = w->op;
    if (op->cache)
        return op->cache +
               (op->slots[w->record] * op->heads.value_heads + head) * w->key_size * w->value_size;
    return w->end > w->record + CHUNK ? state_before(w, w->record + CHUNK, head) : NULL;
}

static void run_record(work *w) {
    for (int64_t token = w->record; token < w->end; token += CHUNK) {
        enter_chunk(w, token, true);
        for (int64_t head = w->key_head * w->group; head < (w->key_head + 1) * w->group; head++) {
            float *state = running_state(w, head);
            const float *before = token > w->record || w->op->continues ? state : NULL;
            find_updates(w, head, before);
            write_out(w, head, before);
            if (w->op->cache || token + CHUNK < w->end)
                advance(w, state, before);
        }
    }
}

/* Backward */

static float *state_of_chunk(const work *w, int64_t head) {
    return w->token > w->record ? state_before(w, w->token, head) : NULL;
}

static void find_states(work *w) {
    for (int64_t token = w->record; token + CHUNK < w->end; token += CHUNK) {
        enter_chunk(w, token, false);
        for (int64_t head = w->key_head * w->group; head < (w->key_head + 1) * w->group; head++) {
            find_updates(w, head, state_of_chunk(w, head));
            advance(w, state_before(w, token + CHUNK, head), state_of_chunk(w, head));
        }
    }
}

/* With R = beta (V - e K S): dU = P' dO + f K dS, and dR = T' dU. */
static void differentiate_updates(work *w, const float *d_state) {
    view d_u = values(w, &w->d_u);
    weigh_pairs(w);
    apply(w, SET, d_u, w->p, TRANSPOSED, values(w, &w->d_out));
    if (d_state)
        multiply(w, ADD,
                 (matrices){w->count, w->value_size, w->key_size, scale_rows(w, &w->k, to_end(w)),
                            values(w, d_state), .c = d_u});
    apply(w, SET, values(w, &w->d_r), w->t, TRANSPOSED, d_u);
}

/* Adds to the gradients of Q K' and K K', and sets d_g. A token's g is in the decay of every pair
 * that it lies between, so its gradient is their sum, and nothing has to cancel. */
static void differentiate_pairs(work *w, float *d_g) {
    pair_up(w, w->d_p, values(w, &w->d_out), values(w, &w->u));
    pair_up(w, w->d_a, values(w, &w->d_r), values(w, &w->u));
    vec from_here_on[ROW_VECTORS] = {0};
    for (int64_t i = w->count - 1; i >= 0; i--) {
        vec sum = {0};
        for (int64_t v = 0; v <= i / LANES; v++) {
            vec decay = w->decay[i].vectors[v];
            vec d_qk = cut(w->d_p[i].vectors[v] * decay, v, i + 1);
            vec d_kk = cut(w->d_a[i].vectors[v] * decay * -w->gates[i].beta, v, i);
            w->d_qk[i].vectors[v] += d_qk;
            w->d_kk[i].vectors[v] += d_kk;
            from_here_on[v] += d_qk * w->qk[i].vectors[v] + d_kk * w->kk[i].vectors[v];
            sum += cut(from_here_on[v], v, i);
        }
        d_g[i] = vec_sum(sum);
    }
}

/* Q or K, with each row times its factor, met a state in a product whose gradient is `d_rows`.
 * Adds to its gradient, and to d_g through the factors, which decay from the start or to the end.
 */
static void differentiate_reading(work *w, qkv_part part, const float *factors, bool is_to_end,
                                  const head_rows *d_rows, const float *state, float *d_g) {
    int64_t size = w->key_size;
    const float *rows = part == Q ? w->q.at : w->k.at;
    float *sums = part == Q ? w->d_q.at : w->d_k.at, so_far = 0;
    multiply(w, SET,
             (matrices){w->count, size, w->value_size, values(w, d_rows), values(w, state),
                        keys(w, &w->product), .b_is = TRANSPOSED});
    for (int64_t n = 0; n < w->count; n++) {
        int64_t i = is_to_end ? n : w->count - 1 - n;
        const float *product = w->product.at + i * size;
        float term = factors[i] * dot(product, rows + i * size, size);
        blend(sums + i * size, 1, product, factors[i], size);
        d_g[i] += is_to_end ? so_far : so_far + term;
        so_far += term;
    }
}

/* The state's gradient then replaces it, for the chunk before. */
static void differentiate_state(work *w, float *state, const float *d_after, float *d_g) {
    float factors[CHUNK] = {0}, whole = w->from_start[w->count - 1];
    float d_whole = d_after ? whole * dot(state, d_after, w->key_size * w->value_size) : 0;
    for (int64_t i = 0; i < w->count; i++) {
        factors[i] = -w->gates[i].beta * w->from_start[i];
        d_g[i] += d_whole;
    }
    differentiate_reading(w, Q, w->from_start, false, &w->d_out, state, d_g);
    differentiate_reading(w, K, factors, false, &w->d_r, state, d_g);
    carry(w, state, d_after, scale_rows(w, &w->q, w->from_start), values(w, &w->d_out));
    multiply(w, ADD,
             (matrices){w->key_size, w->value_size, w->count, scale_rows(w, &w->k, factors),
                        values(w, &w->d_r), values(w, state), .a_is = TRANSPOSED});
}

/* U[i] is beta[i] times what does not depend on that, so beta's gradient is dR[i] . U[i] / beta. */
static void write_gradients(const work *w, const zf_delta_rule_backward_op *backward, int64_t head,
                            const float *d_g) {
    const zf_delta_rule_op *op = w->op;
    int64_t heads = op->heads.value_heads;
    view d_v = head_in(w, backward->d_qkv, V, head);
    for (int64_t i = 0; i < w->count; i++) {
        zf_delta_gates gates = w->gates[i];
        view_copy(view_from(d_v, i, 0), view_from(values(w, &w->d_r), i, 0), 1, w->value_size,
                  gates.beta);
        float d_b = (1 - gates.beta) * w->d_a[i].at[i], d_a = d_g[i] * gates.g_slope;
        void *d_gates =
            zf_element(backward->d_gates, op->type, (w->token + i) * op->gate_stride + head);
        zf_from_floats(d_gates, op->type, &d_b, 1);
        zf_from_floats(zf_element(d_gates, op->type, heads), op->type, &d_a, 1);
        float *parts = backward->d_parameters + (w->token + i) * 2 * heads + head;
        parts[0] = d_g[i] * gates.g;
        parts[heads] = d_a;
    }
}

static void differentiate_head(work *w, const zf_delta_rule_backward_op *backward, int64_t head) {
    float *state = state_of_chunk(w, head), d_g[CHUNK];
    int64_t next = w->token + CHUNK;
    const float *d_after = next < w->end ? state_before(w, next, head) : NULL;
    view_copy(values(w, &w->d_out), head_of_out(w, backward->d_out, head), w->count, w->value_size,
              1);
    find_updates(w, head, state);
    differentiate_updates(w, d_after);
    differentiate_pairs(w, d_g);
    if (d_after)
        differentiate_reading(w, K, to_end(w), true, &w->u, d_after, d_g);
    if (state)
        differentiate_state(w, state, d_after, d_g);
    write_gradients(w, backward, head, d_g);
}

/* Back through `normalize`. */
static void write_unnormalized(work *w, view to, const head_rows *rows, head_rows *d_rows,
                               const float *scales, float length) {
    int64_t size = w->key_size;
    for (int64_t i = 0; i < w->count; i++) {
        const float *row = rows->at + i * size;
        float *d_row = d_rows->at + i * size;
        blend(d_row, 1, row, -dot(row, d_row, size) / (length * length), size);
        view_copy(view_from(to, i, 0), keys(w, d_row), 1, size, scales[i] * length);
    }
}

static void differentiate_chunk(work *w, const zf_delta_rule_backward_op *backward) {
    view q = keys(w, &w->q), k = keys(w, &w->k), d_q = keys(w, &w->d_q), d_k = keys(w, &w->d_k);
    memset(&w->d_q, 0, (size_t)(w->count * w->key_size) * sizeof(float));
    memset(&w->d_k, 0, (size_t)(w->count * w->key_size) * sizeof(float));
    memset(w->d_qk, 0, sizeof w->d_qk);
    memset(w->d_kk, 0, sizeof w->d_kk);
    for (int64_t head = w->key_head * w->group; head < (w->key_head + 1) * w->group; head++)
        differentiate_head(w, backward, head);
    apply(w, ADD, d_q, w->d_qk, AS_IS, k);
    apply(w, ADD, d_k, w->d_qk, TRANSPOSED, q);
    apply(w, ADD, d_k, w->d_kk, AS_IS, k);
    apply(w, ADD, d_k, w->d_kk, TRANSPOSED, k);
    write_unnormalized(w, head_in(w, backward->d_qkv, Q, w->key_head), &w->q, &w->d_q, w->q_scales,
                       query_scale(w));
    write_unnormalized(w, head_in(w, backward->d_qkv, K, w->key_head), &w->k, &w->d_k, w->k_scales,
                       1);
}

static void differentiate_record(work *w, const zf_delta_rule_backward_op *backward) {
    find_states(w);
    int64_t last = w->record + (w->end - 1 - w->record) / CHUNK * CHUNK;
    for (int64_t token = last; token >= w->record; token -= CHUNK) {
        enter_chunk(w, token, true);
        differentiate_chunk(w, backward);
    }
}

/* Tasks */

static bool starts_record(const zf_delta_rule_op *op, int64_t token) {
    return token == op->tokens || op->continues || op->positions[token] == 0;
}

/* `backward` is NULL in forward. */
static void run_tasks(const zf_delta_rule_op *op, const zf_delta_rule_backward_op *backward,
                      int64_t begin, int64_t end, work *w) {
    w->op = op;
    w->key_size = op->heads.key_size;
    w->value_size = op->heads.value_size;
    w->group = op->heads.value_heads / op->heads.key_heads;
    for (int64_t task = begin; task < end; task++) {
        int64_t first = task / op->heads.key_heads * CHUNK;
        w->key_head = task % op->heads.key_heads;
        for (w->record = first; w->record < zf_min(first + CHUNK, op->tokens); w->record++) {
            if (!starts_record(op, w->record))
                continue;
            for (w->end = w->record + 1; !starts_record(op, w->end);)
                w->end++;
            if (backward)
                differentiate_record(w, backward);
            else
                run_record(w);
        }
    }
}

static void run_forward(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    run_tasks(arguments, NULL, begin, end, (work *)scratch);
}

static void run_backward(const void *arguments, int64_t begin, int64_t end, float *scratch) {
    const zf_delta_rule_backward_op *backward = arguments;
    run_tasks(&backward->rule, backward, begin, end, (work *)scratch);
}

static int64_t task_count(const zf_delta_rule_op *op) {
    return zf_divide_up(op->tokens, CHUNK) * op->heads.key_heads;
}

ZF_CPU_KERNEL(delta_rule) {
    return (zf_work){run_forward, task_count(op), 1};
}

ZF_CPU_KERNEL(delta_rule_backward) {
    return (zf_work){run_backward, task_count(&op->rule), 1};
}

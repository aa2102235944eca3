/* What the gated delta rule needs around its GEMMs (see cuda/delta_rule.c), and a step of sampling.
 */
#include "delta_net.h"
#include "rows.cuh"

constexpr int CHUNK = ZF_DELTA_CHUNK, PAIRS = CHUNK * CHUNK;

/* A thread for each of a chunk's tokens. */
#define CHUNK_KERNEL static __global__ __launch_bounds__(CHUNK, 1) void

/* One value head of one of the job's chunks, and a row of its matrices. */
template <typename T> struct Site {
    const zf_delta_job &job;
    const zf_delta_heads &heads;
    const zf_delta_window &window;
    int64_t matrix, head, row;
    zf_delta_chunk chunk;

    DEVICE Site(const zf_delta_job &of, int64_t index, int64_t its_row)
        : job(of), heads(of.op.rule.heads), window(of.window),
          matrix(of.first * heads.value_heads + index), head(int(matrix) % int(heads.value_heads)),
          row(its_row), chunk(of.chunks[int(matrix) / int(heads.value_heads)]) {
    }

    DEVICE int64_t token() const {
        return chunk.token + row;
    }

    DEVICE bool is_padding() const {
        return row >= chunk.count;
    }

    /* This row of matrix `part`, where each head has so many, of so many columns. */
    template <typename E = T>
    DEVICE E *in(const void *array, int64_t columns, int parts = 1, int part = 0) const {
        return elements<E>(array, ((matrix * parts + part) * CHUNK + row) * columns);
    }

    DEVICE float *vector(int which) const {
        return window.vectors + matrix * (ZF_DELTA_VECTORS * CHUNK + heads.key_size) +
               which * CHUNK;
    }

    /* These are NULL for padding. Part 0 is q, and part 1 is k. */
    DEVICE T *key_in(const void *qkv, int part) const {
        int key_head = int(head) / (int(heads.value_heads) / int(heads.key_heads));
        return among_tokens(qkv, zf_delta_qkv_width(heads),
                            (part * heads.key_heads + key_head) * heads.key_size);
    }

    DEVICE T *value_in(const void *qkv) const {
        return among_tokens(qkv, zf_delta_qkv_width(heads),
                            2 * heads.key_heads * heads.key_size + head * heads.value_size);
    }

    DEVICE T *out_in(const void *out) const {
        return among_tokens(out, heads.value_heads * heads.value_size, head * heads.value_size);
    }

    DEVICE T *among_tokens(const void *array, int64_t stride, int64_t first) const {
        return is_padding() ? nullptr : elements<T>(array, token() * stride + first);
    }
};

template <typename T>
static DEVICE zf_delta_gates gates_at(const zf_delta_rule_op &op, int64_t token, int64_t head) {
    const T *b = elements<T>(op.gates, token * op.gate_stride + head);
    float bias = float(elements<T>(op.step_biases)[head]);
    return zf_delta_gates_of(float(*b), float(b[op.heads.value_heads]) + bias,
                             float(elements<T>(op.log_rates)[head]));
}

static DEVICE float inverse_length(float squares) {
    return rsqrtf(squares + ZF_DELTA_EPSILON);
}

/* Padding neither decays the state nor writes to it. Decays are products, since differences of
 * summed logarithms would lose digits. */
template <typename T> CHUNK_KERNEL find_gates(zf_delta_job job) {
    __shared__ float decays[CHUNK];
    Site<T> at(job, blockIdx.x, threadIdx.x);
    zf_delta_gates gates =
        at.is_padding() ? zf_delta_gates{} : gates_at<T>(job.op.rule, at.token(), at.head);
    at.vector(ZF_BETAS)[at.row] = gates.beta;
    at.vector(ZF_DECAYS)[at.row] = decays[at.row] = expf(gates.g);
    __syncthreads();
    float from_start = 1, to_end = 1;
#pragma unroll 1
    for (int i = 0; i < CHUNK; i++) {
        from_start *= i <= at.row ? decays[i] : 1;
        to_end *= i > at.row ? decays[i] : 1;
    }
    at.vector(ZF_FROM_START)[at.row] = from_start;
    at.vector(ZF_TO_END)[at.row] = to_end;
}

template <typename T> ROW_KERNEL gather_keys(Rows<T> rows, zf_delta_job job) {
    Site<T> site(job, rows.index() / CHUNK, rows.index() % CHUNK);
    const T *q = site.key_in(job.op.rule.qkv, 0), *k = site.key_in(job.op.rule.qkv, 1);
    int64_t size = site.heads.key_size;
    float q_squares = 0, k_squares = 0;
    rows.for_each([&](auto at) {
        auto query = load_or(0, q, at), key = load_or(0, k, at);
        q_squares += sum_of(query * query);
        k_squares += sum_of(key * key);
    });
    float q_scale = inverse_length(row_sum(q_squares)) * rsqrtf(float(size));
    float k_scale = inverse_length(row_sum(k_squares));
    float e = site.vector(ZF_FROM_START)[site.row], f = site.vector(ZF_TO_END)[site.row];
    float beta = site.vector(ZF_BETAS)[site.row];
    rows.for_each([&](auto at) {
        auto query = load_or(0, q, at) * q_scale, key = load_or(0, k, at) * k_scale;
        store(site.in(job.window.qk, size, 2, 0), at, query);
        store(site.in(job.window.qk, size, 2, 1), at, key);
        store(site.in(job.window.w_eq, size, 2, 1), at, query * e);
        store(site.in(job.window.fk, size), at, key * f);
        store(site.in(job.window.ek, size), at, key * (-beta * e));
    });
}

/* Between the tokens' rows and the window's. */
template <typename T> ROW_KERNEL move_values(Rows<T> rows, zf_delta_job job, zf_delta_stage stage) {
    Site<T> site(job, rows.index() / CHUNK, rows.index() % CHUNK);
    int64_t size = site.heads.value_size;
    auto d_rows = [&](int part) { return site.in(job.window.d_rows, size, 3, part); };
    T *from = site.value_in(job.op.rule.qkv), *to = site.in(job.window.v, size);
    float scale = site.vector(ZF_BETAS)[site.row];
    if (stage == ZF_DELTA_WRITE_OUT)
        from = d_rows(0), to = site.out_in(job.op.rule.out), scale = 1;
    if (stage == ZF_DELTA_GATHER_D_OUT)
        from = site.out_in(job.op.d_out), to = d_rows(1), scale = 1;
    if (stage == ZF_DELTA_WRITE_D_VALUES)
        from = d_rows(2), to = site.value_in(job.op.d_qkv);
    if (to)
        rows.for_each([&](auto at) { store(to, at, load_or(0, from, at) * scale); });
}

/* Thread j finds column j of T by forward substitution. */
template <typename T> CHUNK_KERNEL invert(zf_delta_job job) {
    __shared__ float system[CHUNK][CHUNK], inverse[CHUNK][CHUNK];
    Site<T> site(job, blockIdx.x, 0);
    int j = int(threadIdx.x);
    const float *qk = site.template in<float>(job.window.pairs, CHUNK, 2), *kk = qk + PAIRS;
    T *p = site.in(job.window.triangles, CHUNK, 2), *t = p + PAIRS;
    float decay = 0;
#pragma unroll 4
    for (int i = 0; i < CHUNK; i++) {
        decay = i == j ? 1 : decay * site.vector(ZF_DECAYS)[i];
        p[i * CHUNK + j] = T(qk[i * CHUNK + j] * decay);
        system[i][j] = kk[i * CHUNK + j] * decay * site.vector(ZF_BETAS)[i];
    }
    __syncthreads();
#pragma unroll 1
    for (int i = 0; i < CHUNK; i++) {
        float x = i == j;
#pragma unroll 4
        for (int before = j / WARP * WARP; before < i; before++)
            x -= system[i][before] * inverse[before][j];
        t[i * CHUNK + j] = T(inverse[i][j] = x);
    }
}

/* Here a row is one of a state's. */
template <typename T>
ROW_KERNEL carry_states(Rows<T> rows, zf_delta_job job, zf_delta_stage stage) {
    const zf_delta_rule_op &op = job.op.rule;
    int64_t key_size = op.heads.key_size, size = op.heads.value_size, count = op.heads.value_heads;
    Site<T> site(job, rows.index() / key_size, rows.index() % key_size);
    auto row_of_state = [&](int64_t index) { return (index * key_size + site.row) * size; };
    auto stored_before = [&](int64_t token) {
        return elements<float>(op.workspace,
                               zf_delta_state_place(op.heads, token, site.head) + site.row * size);
    };
    zf_delta_chunk chunk = site.chunk;
    float *carry = job.window.carry + row_of_state(chunk.lane * count + site.head);
    float *stored = chunk.is_first || !job.op.d_out ? nullptr : stored_before(chunk.token);
    T *state = elements<T>(job.window.state, row_of_state(site.matrix));
    float decay = site.vector(ZF_FROM_START)[CHUNK - 1], product = 0;
    if (stage == ZF_DELTA_CARRY) {
        rows.for_each([&](auto at) {
            auto s = load_or(0, chunk.is_first ? nullptr : carry, at);
            store(state, at, s);
            store(carry, at, s * decay);
            if (stored)
                store(stored, at, s);
        });
    } else if (stage == ZF_DELTA_CARRY_BACK) {
        rows.for_each([&](auto at) {
            auto s = load_or(0, stored, at), d = load_or(0, chunk.is_last ? nullptr : carry, at);
            store(state, at, s);
            store(elements<T>(job.window.d_state, row_of_state(site.matrix)), at, d);
            store(carry, at, d * decay);
            product += sum_of(s * d);
        });
        product = row_sum(product);
        if (rows.is_leader())
            site.vector(ZF_DELTA_VECTORS)[site.row] = product * decay;
    } else if (chunk.is_last) {
        float *kept = op.cache ? op.cache + row_of_state(op.slots[chunk.token] * count + site.head)
                               : stored_before(chunk.token + CHUNK);
        rows.for_each([&](auto at) { store(kept, at, load(carry, at)); });
    }
}

template <typename T> ROW_KERNEL undecay(Rows<T> rows, zf_delta_job job) {
    Site<T> site(job, rows.index() / CHUNK, rows.index() % CHUNK);
    int64_t size = site.heads.key_size;
    float *d_q = site.template in<float>(job.window.d_qk, size, 2), *d_k = d_q + CHUNK * size;
    const T *q = site.in(job.window.qk, size, 2), *k = q + CHUNK * size;
    float e = site.vector(ZF_FROM_START)[site.row], f = site.vector(ZF_TO_END)[site.row];
    float beta = site.vector(ZF_BETAS)[site.row], from_start = 0, to_end = 0;
    rows.for_each([&](auto at) {
        auto by_q = load(d_q, at) * e, by_k = load(d_k, at) * (-beta * e), key = load(k, at);
        auto by_update = load(site.template in<float>(job.window.d_fk, size), at) * f;
        from_start += sum_of(by_q * load(q, at) + by_k * key);
        to_end += sum_of(by_update * key);
        store(d_q, at, by_q);
        store(d_k, at, by_k + by_update);
    });
    from_start = row_sum(from_start), to_end = row_sum(to_end);
    if (rows.is_leader()) {
        site.vector(ZF_D_FROM_START)[site.row] = from_start;
        site.vector(ZF_D_TO_END)[site.row] = to_end;
    }
}

/* U[i] is beta[i] times what does not depend on that, so beta's gradient is dR[i] . U[i] / beta. */
template <typename T> static DEVICE void write_d_gates(const Site<T> &at, float d_g, float d_r_u) {
    const zf_delta_rule_backward_op &op = at.job.op;
    int64_t heads = at.heads.value_heads;
    zf_delta_gates gates = gates_at<T>(op.rule, at.token(), at.head);
    T *d_b = at.among_tokens(op.d_gates, op.rule.gate_stride, at.head);
    float *parts = op.d_parameters + at.token() * 2 * heads + at.head;
    *d_b = T((1 - gates.beta) * d_r_u);
    *parts = d_g * gates.g;
    d_b[heads] = T(parts[heads] = d_g * gates.g_slope);
}

/* Thread j takes column j, and then token j. A token's g is in the decay of every pair that it lies
 * between, so its gradient is their sum, and nothing has to cancel. */
template <typename T> CHUNK_KERNEL differentiate_pairs(zf_delta_job job) {
    __shared__ float d_kk[CHUNK][CHUNK + 1], terms[CHUNK][CHUNK + 1];
    Site<T> site(job, blockIdx.x, threadIdx.x);
    int j = int(threadIdx.x);
    int64_t column = site.matrix * 2 * PAIRS + j;
    const float *pairs = job.window.pairs + column, *d_pairs = job.window.d_pairs + column;
    T *triangles = elements<T>(job.window.triangles, column);
    float decay = 0, sum = 0, d_g = 0;
#pragma unroll 4
    for (int i = 0; i < CHUNK; i++) {
        decay = i == j ? 1 : decay * site.vector(ZF_DECAYS)[i];
        float d_qk = d_pairs[i * CHUNK] * decay;
        triangles[i * CHUNK] = T(d_qk);
        d_kk[i][j] = i > j ? -d_pairs[PAIRS + i * CHUNK] * decay * site.vector(ZF_BETAS)[i] : 0;
        terms[i][j] = d_qk * pairs[i * CHUNK] + d_kk[i][j] * pairs[PAIRS + i * CHUNK];
    }
#pragma unroll 1
    for (int i = CHUNK - 1; i > j; i--)
        terms[i][j] = sum += terms[i][j];
    __syncthreads();
#pragma unroll 4
    for (int i = 0; i < CHUNK; i++) {
        triangles[PAIRS + i * CHUNK] = T(d_kk[i][j] + d_kk[j][i]);
        d_g += i < j ? terms[j][i] + site.vector(ZF_D_TO_END)[i] : site.vector(ZF_D_FROM_START)[i];
    }
#pragma unroll 4
    for (int i = 0; i < int(site.heads.key_size); i++)
        d_g += site.vector(ZF_DELTA_VECTORS)[i];
    if (!site.is_padding())
        write_d_gates(site, d_g, d_pairs[PAIRS + j * CHUNK]);
}

/* A row is q or k of a key head. It adds up its value heads' parts, and goes back through the
 * scaling to length 1. */
template <typename T> ROW_KERNEL write_d_keys(Rows<T> rows, zf_delta_job job) {
    const zf_delta_heads &heads = job.op.rule.heads;
    int64_t size = heads.key_size, group = int(heads.value_heads) / int(heads.key_heads);
    int part = int(rows.index() / CHUNK % 2);
    Site<T> site(job, rows.index() / (2 * CHUNK) * group, rows.index() % CHUNK);
    const T *in = site.key_in(job.op.rule.qkv, part);
    const float *parts = site.template in<float>(job.window.d_qk, size, 2, part);
    auto gradient = [&](auto at) {
        auto sum = load(parts, at);
#pragma unroll 1
        for (int64_t i = 1; i < group; i++)
            sum = sum + load(parts + i * 2 * CHUNK * size, at);
        return sum;
    };
    float squares = 0, along = 0;
    rows.for_each([&](auto at) {
        auto x = load_or(0, in, at);
        squares += sum_of(x * x);
        along += sum_of(x * gradient(at));
    });
    float inverse = inverse_length(row_sum(squares));
    float scale = part == 0 ? inverse * rsqrtf(float(size)) : inverse;
    along = row_sum(along) * inverse * inverse;
    if (in)
        rows.for_each([&](auto at) {
            store(site.key_in(job.op.d_qkv, part), at,
                  (gradient(at) - load(in, at) * along) * scale);
        });
}

template <typename T>
static cudaError_t launch_stage(cudaStream_t stream, const zf_delta_job &job,
                                zf_delta_stage stage) {
    const zf_delta_rule_op &op = job.op.rule;
    int64_t matrices = job.count * op.heads.value_heads, keys = op.heads.key_size;
    auto rows = [&](int64_t count, int64_t length) {
        return rows_of<T>(count, length, keys, op.heads.value_size, op.qkv, op.out, op.cache,
                          job.op.d_out, job.op.d_qkv);
    };
    Grid chunks = {matrices, CHUNK, 1};
    switch (stage) {
    case ZF_DELTA_GATES:
        return launch(stream, chunks, find_gates<T>, job);
    case ZF_DELTA_GATHER_KEYS:
        return launch(stream, rows(matrices * CHUNK, keys), gather_keys<T>, job);
    case ZF_DELTA_INVERT:
        return launch(stream, chunks, invert<T>, job);
    case ZF_DELTA_CARRY:
    case ZF_DELTA_KEEP:
    case ZF_DELTA_CARRY_BACK:
        return launch(stream, rows(matrices * keys, op.heads.value_size), carry_states<T>, job,
                      stage);
    case ZF_DELTA_UNDECAY:
        return launch(stream, rows(matrices * CHUNK, keys), undecay<T>, job);
    case ZF_DELTA_DIFFERENTIATE_PAIRS:
        return launch(stream, chunks, differentiate_pairs<T>, job);
    case ZF_DELTA_WRITE_D_KEYS:
        return launch(stream, rows(job.count * op.heads.key_heads * 2 * CHUNK, keys),
                      write_d_keys<T>, job);
    default:
        return launch(stream, rows(matrices * CHUNK, op.heads.value_size), move_values<T>, job,
                      stage);
    }
}

cudaError_t zf_cuda_delta_stage(cudaStream_t stream, const zf_delta_job *job,
                                zf_delta_stage stage) {
    return with_type(job->op.rule.type, [&](auto element) {
        return launch_stage<decltype(element)>(stream, *job, stage);
    });
}

/* A block takes one head of one token, and a thread one column of its state. */
template <typename T> ROW_KERNEL step(zf_delta_rule_op op) {
    zf_delta_heads heads = op.heads;
    int count = int(heads.value_heads), size = int(heads.key_size), head = int(blockIdx.x) % count;
    int64_t token = int(blockIdx.x) / count, columns = heads.value_size;
    int64_t keys = heads.key_heads * size, column = head * columns + threadIdx.x;
    const T *qkv = elements<T>(op.qkv, token * zf_delta_qkv_width(heads));
    const T *q = qkv + head / (count / int(heads.key_heads)) * size, *k = q + keys;
    float *state =
        op.cache + (int64_t(op.slots[token]) * count + head) * size * columns + threadIdx.x;
    float q_squares = 0, k_squares = 0, known = 0, out = 0;
#pragma unroll 4
    for (int i = 0; i < size; i++) {
        q_squares += float(q[i]) * float(q[i]);
        k_squares += float(k[i]) * float(k[i]);
        known += float(k[i]) * state[i * columns];
    }
    zf_delta_gates gates = gates_at<T>(op, token, head);
    float decay = expf(gates.g), k_scale = inverse_length(k_squares);
    float update = k_scale * gates.beta * (float(qkv[2 * keys + column]) - known * k_scale * decay);
#pragma unroll 4
    for (int i = 0; i < size; i++)
        out +=
            float(q[i]) * (state[i * columns] = state[i * columns] * decay + float(k[i]) * update);
    elements<T>(op.out, token * count * columns)[column] =
        T(out * inverse_length(q_squares) * rsqrtf(float(size)));
}

static_assert(int(ZF_LARGEST_DELTA_HEAD) <= MOST_ROW_THREADS, "a column has a thread");

cudaError_t zf_cuda_delta_step(cudaStream_t stream, const zf_delta_rule_op *op) {
    return with_type(op->type, [&](auto element) {
        return launch(stream, Grid{op->tokens * op->heads.value_heads, op->heads.value_size, 1},
                      step<decltype(element)>, *op);
    });
}

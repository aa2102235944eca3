/* The gated delta rule as batched GEMMs, in the letters of graph/delta_net.h.
 *
 * Some records go side by side, each in a lane. Their chunks pass through a window, so memory does
 * not grow with their number. Most work is done for all of the window at once; only the states have
 * to go from chunk to chunk, and they do so in fp32. A GEMM is one value head of one chunk. */
#include "base/integers.h"
#include "gemm.h"
#include "kernels/delta_net.h"

enum { CHUNK = ZF_DELTA_CHUNK };

typedef struct {
    int64_t start, length;
} record;

typedef struct {
    const zf_cuda_queue *queue;
    zf_delta_job job;
    int64_t filled; /* of the job's chunks */

    record
        lanes[ZF_DELTA_WINDOW]; /* longest first, so those that have an nth chunk are neighbours */
    int64_t lane_count;
} scan;

/* GEMMs */

/* One matrix for each head of each chunk, or of each lane. */
typedef struct {
    const void *first;
    zf_dtype type;
    int64_t rows, columns, batch_stride;
    bool is_transposed, is_by_lane;
} matrix;

/* The window's arrays, by what they hold. */
typedef struct {
    matrix q_k, k;         /* [Q; K], scaled to length 1, and Q by 1 / sqrt(key_size) */
    matrix w_eq, w, eq;    /* [W; e Q], with W = T ek */
    matrix fk, ek, v, u;   /* f K, -beta e K, beta V, and U = T v + W S */
    matrix out;            /* in forward, where backward has dU */
    matrix d_u_out, d_u;   /* [dU; dO] */
    matrix d_out_r, d_out; /* [dO; dR], with dR = T' dU */
    matrix d_r;
    matrix pairs, d_pairs;  /* [Q; K] K', and [dO; dR] U' */
    matrix p_t, p, t;       /* [P; T], with P = Q K' * D; later the gradients of Q K' and K K' */
    matrix state, d_state;  /* rounded: S before the chunk, and dS after it */
    matrix carry;           /* either of those, on its way to the next chunk */
    matrix d_q_k, d_q, d_k; /* one value head's part */
    matrix d_fk;
} matrices;

static matrix stack(const void *array, zf_dtype type, int64_t rows, int64_t columns) {
    return (matrix){array, type, rows, columns, .batch_stride = rows * columns};
}

/* So many chunks of its rows. */
static matrix part(matrix of, int64_t first, int64_t count) {
    of.first = zf_element(of.first, of.type, first * CHUNK * of.columns);
    of.rows = count * CHUNK;
    return of;
}

static matrix transposed(matrix of) {
    of.is_transposed = true;
    return of;
}

static matrices matrices_of(const scan *self) {
    const zf_delta_window *in = &self->job.window;
    const zf_delta_rule_op *op = &self->job.op.rule;
    zf_dtype type = op->type;
    int64_t keys = op->heads.key_size, values = op->heads.value_size;
    matrix d_rows = stack(in->d_rows, type, 3 * CHUNK, values);
    matrices m = {.q_k = stack(in->qk, type, 2 * CHUNK, keys),
                  .w_eq = stack(in->w_eq, type, 2 * CHUNK, keys),
                  .fk = stack(in->fk, type, CHUNK, keys),
                  .ek = stack(in->ek, type, CHUNK, keys),
                  .v = stack(in->v, type, CHUNK, values),
                  .u = stack(in->u, type, CHUNK, values),
                  .out = part(d_rows, 0, 1),
                  .d_u_out = part(d_rows, 0, 2),
                  .d_u = part(d_rows, 0, 1),
                  .d_out_r = part(d_rows, 1, 2),
                  .d_out = part(d_rows, 1, 1),
                  .d_r = part(d_rows, 2, 1),
                  .pairs = stack(in->pairs, ZF_FP32, 2 * CHUNK, CHUNK),
                  .d_pairs = stack(in->d_pairs, ZF_FP32, 2 * CHUNK, CHUNK),
                  .p_t = stack(in->triangles, type, 2 * CHUNK, CHUNK),
                  .state = stack(in->state, type, keys, values),
                  .d_state = stack(in->d_state, type, keys, values),
                  .carry = stack(in->carry, ZF_FP32, keys, values),
                  .d_q_k = stack(in->d_qk, ZF_FP32, 2 * CHUNK, keys),
                  .d_fk = stack(in->d_fk, ZF_FP32, CHUNK, keys)};
    m.k = part(m.q_k, 1, 1);
    m.w = part(m.w_eq, 0, 1), m.eq = part(m.w_eq, 1, 1);
    m.p = part(m.p_t, 0, 1), m.t = part(m.p_t, 1, 1);
    m.d_q = part(m.d_q_k, 0, 1), m.d_k = part(m.d_q_k, 1, 1);
    m.carry.is_by_lane = true;
    return m;
}

static zf_operand operand(const zf_delta_job *job, matrix of, zf_axis rows, zf_axis columns) {
    int64_t first = of.is_by_lane ? job->chunks[job->first].lane : job->first;
    return (zf_operand){
        zf_element(of.first, of.type, first * job->op.rule.heads.value_heads * of.batch_stride),
        of.type,
        of.is_transposed ? columns : rows,
        of.is_transposed ? rows : columns,
        of.columns,
        of.batch_stride};
}

typedef enum { SET, ADD } writing;

/* c = a b, for the job's chunks. */
static bool multiply(const scan *self, writing how, matrix c, matrix a, matrix b) {
    const zf_delta_job *job = &self->job;
    return zf_cuda_multiply(
        self->queue,
        (zf_batched_gemm){.size = {[ZF_M] = c.rows,
                                   [ZF_N] = c.columns,
                                   [ZF_K] = a.is_transposed ? a.rows : a.columns,
                                   [ZF_BATCH] = job->count * job->op.rule.heads.value_heads},
                          .a = operand(job, a, ZF_M, ZF_K),
                          .b = operand(job, b, ZF_K, ZF_N),
                          .c = operand(job, c, ZF_M, ZF_N),
                          .scale = 1,
                          .accumulate = how == ADD});
}

static bool run(const scan *self, zf_delta_stage stage) {
    return zf_queued(self->queue, zf_cuda_delta_stage(self->queue->stream, &self->job, stage));
}

/* A window */

typedef bool task(scan *, const matrices *);

/* Gives the job each run of chunks in neighbouring lanes, and then all of the window again. */
static bool step_by_step(scan *self, const matrices *m, task *step) {
    zf_delta_job *job = &self->job;
    for (job->first = 0; job->first < self->filled; job->first += job->count) {
        const zf_delta_chunk *first = &job->chunks[job->first];
        for (job->count = 1; job->first + job->count < self->filled &&
                             first[job->count].lane == first->lane + job->count;)
            job->count++;
        if (!step(self, m))
            return false;
    }
    job->first = 0, job->count = self->filled;
    return true;
}

/* All that needs no state. INVERT makes P and T of the pairs. */
static bool prepare(scan *self, const matrices *m) {
    return run(self, ZF_DELTA_GATES) && run(self, ZF_DELTA_GATHER_KEYS) &&
           run(self, ZF_DELTA_GATHER_VALUES) &&
           multiply(self, SET, m->pairs, m->q_k, transposed(m->k)) && run(self, ZF_DELTA_INVERT) &&
           multiply(self, SET, m->w, m->t, m->ek) && multiply(self, SET, m->u, m->t, m->v);
}

/* CARRY rounds the state, stores it if backward is to follow, and decays it over the chunk. */
static bool advance(scan *self, const matrices *m) {
    return run(self, ZF_DELTA_CARRY) && multiply(self, ADD, m->u, m->w, m->state) &&
           multiply(self, ADD, m->carry, transposed(m->fk), m->u);
}

/* KEEP stores a record's last state: in the cache, or as that before its next chunk. */
static bool find_states(scan *self, const matrices *m) {
    bool keeps = self->job.op.rule.cache || self->job.op.d_out;
    return prepare(self, m) && step_by_step(self, m, advance) &&
           (!keeps || run(self, ZF_DELTA_KEEP));
}

static bool find_results(scan *self, const matrices *m) {
    return find_states(self, m) && multiply(self, SET, m->out, m->eq, m->state) &&
           multiply(self, ADD, m->out, m->p, m->u) && run(self, ZF_DELTA_WRITE_OUT);
}

/* CARRY_BACK does for dS what CARRY does for S, fetches S, and sums their product. */
static bool retreat(scan *self, const matrices *m) {
    return run(self, ZF_DELTA_CARRY_BACK) && multiply(self, ADD, m->d_u, m->fk, m->d_state) &&
           multiply(self, ADD, m->carry, transposed(m->w_eq), m->d_u_out);
}

/* UNDECAY turns the gradients of eq, ek and fk into Q's and K's, and those of e and f. */
static bool differentiate_readings(scan *self, const matrices *m) {
    return multiply(self, SET, m->d_q_k, m->d_out_r, transposed(m->state)) &&
           multiply(self, SET, m->d_fk, m->u, transposed(m->d_state)) &&
           run(self, ZF_DELTA_UNDECAY);
}

/* DIFFERENTIATE_PAIRS also writes the gates' gradients. K K' has K on both sides, so its gradient
 * is added to its own transpose. */
static bool differentiate_pairs(scan *self, const matrices *m) {
    return multiply(self, SET, m->d_pairs, m->d_out_r, transposed(m->u)) &&
           run(self, ZF_DELTA_DIFFERENTIATE_PAIRS) && multiply(self, ADD, m->d_q, m->p, m->k) &&
           multiply(self, ADD, m->d_k, transposed(m->p_t), m->q_k);
}

static bool differentiate(scan *self, const matrices *m) {
    return prepare(self, m) && run(self, ZF_DELTA_GATHER_D_OUT) &&
           multiply(self, SET, m->d_u, transposed(m->p), m->d_out) &&
           step_by_step(self, m, retreat) && multiply(self, ADD, m->u, m->w, m->state) &&
           multiply(self, SET, m->d_r, transposed(m->t), m->d_u) &&
           differentiate_readings(self, m) && differentiate_pairs(self, m) &&
           run(self, ZF_DELTA_WRITE_D_KEYS) && run(self, ZF_DELTA_WRITE_D_VALUES);
}

/* The lanes */

static bool flush(scan *self, task *work) {
    matrices m = matrices_of(self);
    self->job.first = 0, self->job.count = self->filled;
    bool ok = self->filled == 0 || work(self, &m);
    self->filled = 0;
    return ok;
}

typedef enum { FORWARD, ALL_BUT_THE_LAST, BACKWARD } sweep;

static bool sweep_lanes(scan *self, sweep way, task *work) {
    int64_t skipped = way == ALL_BUT_THE_LAST;
    int64_t steps = zf_divide_up(self->lanes[0].length, CHUNK) - skipped;
    for (int64_t n = 0; n < steps; n++) {
        int64_t step = way == BACKWARD ? steps - 1 - n : n;
        for (int32_t lane = 0; lane < self->lane_count; lane++) {
            int64_t left = self->lanes[lane].length - (step + skipped) * CHUNK;
            if (left <= 0)
                break;
            self->job.chunks[self->filled++] = (zf_delta_chunk){
                self->lanes[lane].start + step * CHUNK,
                (int32_t)zf_min(left + skipped * CHUNK, CHUNK), lane, step == 0, left <= CHUNK};
            if (self->filled == self->job.window.chunks && !flush(self, work))
                return false;
        }
    }
    return flush(self, work);
}

static void add_lane(scan *self, record next) {
    int64_t place = self->lane_count++;
    for (; place > 0 && self->lanes[place - 1].length < next.length; place--)
        self->lanes[place] = self->lanes[place - 1];
    self->lanes[place] = next;
}

bool zf_cuda_delta_rule(const zf_cuda_queue *queue, const zf_delta_rule_backward_op *op) {
    const zf_delta_rule_op *rule = &op->rule;
    if (rule->continues)
        return zf_queued(queue, zf_cuda_delta_step(queue->stream, rule));
    scan self = {queue, .job = {.op = *op, .window = zf_delta_window_of(rule)}};
    bool ok = true;
    for (int64_t i = 0, start = 0; ok && i < rule->sequences; start += rule->lengths[i++]) {
        add_lane(&self, (record){start, rule->lengths[i]});
        if (self.lane_count < self.job.window.chunks && i + 1 < rule->sequences)
            continue;
        ok = op->d_out ? sweep_lanes(&self, ALL_BUT_THE_LAST, find_states) &&
                             sweep_lanes(&self, BACKWARD, differentiate)
                       : sweep_lanes(&self, FORWARD, find_results);
        self.lane_count = 0;
    }
    return ok;
}

/* A gated delta net's operations: their cases' arrays, and their definitions token by token. */
#include "delta_net.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/integers.h"
#include "base/memory.h"
#include "plain.h"

/* The convolution */

static int64_t tail_place(const zf_convolve_op *op, int64_t token, int64_t back) {
    return (op->slots[token] * op->taps + (op->positions[token] - back) % op->taps) * op->channels;
}

static double seen(const zf_convolve_op *op, int64_t token, int64_t back, int64_t channel) {
    if (back > op->positions[token])
        return 0;
    if (back > 0 && token >= op->tokens - op->single_tokens)
        return get(op->tails, op->type, tail_place(op, token, back) + channel);
    return get(op->in, op->type, (token - back) * op->in_stride + channel);
}

static double weight(const zf_convolve_op *op, int64_t back, int64_t channel) {
    return get(op->weights, op->type, (op->taps - 1 - back) * op->channels + channel);
}

static double convolved(const zf_convolve_op *op, int64_t token, int64_t channel) {
    double sum = 0;
    EACH (back, op->taps)
        sum += weight(op, back, channel) * seen(op, token, back, channel);
    return sum;
}

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

void plain_convolve(const zf_convolve_op *op) {
    EACH (token, op->tokens)
        EACH (channel, op->channels) {
            double x = convolved(op, token, channel);
            put(op->out, op->type, token * op->channels + channel, x * sigmoid(x));
            if (op->tails)
                put(op->tails, op->type, tail_place(op, token, 0) + channel,
                    seen(op, token, 0, channel));
        }
}

void plain_convolve_backward(const zf_convolve_backward_op *backward) {
    const zf_convolve_op *op = &backward->convolve;
    EACH (channel, op->channels) {
        double *d_in = ZF_NEW(double, op->tokens), d_weights[ZF_MOST_TAPS] = {0};
        EACH (token, op->tokens) {
            double x = convolved(op, token, channel), s = sigmoid(x);
            double d_x = get(backward->d_out, op->type, token * op->channels + channel) *
                         (s + x * s * (1 - s));
            EACH (back, zf_min(op->taps, op->positions[token] + 1)) {
                d_in[token - back] += d_x * weight(op, back, channel);
                d_weights[op->taps - 1 - back] += d_x * seen(op, token, back, channel);
            }
        }
        EACH (token, op->tokens)
            put(backward->d_in, op->type, token * op->in_stride + channel, d_in[token]);
        EACH (tap, op->taps) {
            int64_t at = tap * op->channels + channel;
            put(backward->d_weights, ZF_FP32, at,
                d_weights[tap] + backward->accumulate * get(backward->d_weights, ZF_FP32, at));
        }
        free(d_in);
    }
}

/* The delta rule */

enum { MOST = ZF_LARGEST_DELTA_HEAD };

/* What one value head has of one token. */
typedef struct {
    int64_t q_at, k_at, v_at, b_at, a_at;
    double q[MOST], k[MOST], q_length, k_length;
    double beta, g, g_slope;
    double error[MOST]; /* v - k S, once the state has decayed */
} step;

static double read_unit(const zf_delta_rule_op *op, int64_t at, double *unit) {
    double squares = 1e-6;
    EACH (i, op->heads.key_size)
        squares += pow(unit[i] = get(op->qkv, op->type, at + i), 2);
    EACH (i, op->heads.key_size)
        unit[i] /= sqrt(squares);
    return sqrt(squares);
}

/* Moves the state over the token. */
static void take_step(const zf_delta_rule_op *op, int64_t token, int64_t head, step *s,
                      double *state) {
    zf_delta_heads heads = op->heads;
    int64_t keys = heads.key_heads * heads.key_size, size = heads.value_size;
    int64_t row = token * (2 * keys + heads.value_heads * size);
    s->q_at = row + head * heads.key_heads / heads.value_heads * heads.key_size;
    s->k_at = s->q_at + keys;
    s->v_at = row + 2 * keys + head * size;
    s->b_at = token * op->gate_stride + head;
    s->a_at = s->b_at + heads.value_heads;
    s->q_length = read_unit(op, s->q_at, s->q);
    s->k_length = read_unit(op, s->k_at, s->k);
    double a = get(op->gates, op->type, s->a_at) + get(op->step_biases, op->type, head);
    double rate = exp(get(op->log_rates, op->type, head));
    s->beta = sigmoid(get(op->gates, op->type, s->b_at));
    s->g = -rate * log1p(exp(a));
    s->g_slope = -rate * sigmoid(a);
    double decay = exp(s->g);
    EACH (j, size) {
        s->error[j] = get(op->qkv, op->type, s->v_at + j);
        EACH (i, heads.key_size)
            s->error[j] -= s->k[i] * (state[i * size + j] *= decay);
        EACH (i, heads.key_size)
            state[i * size + j] += s->beta * s->k[i] * s->error[j];
    }
}

void plain_delta_rule(const zf_delta_rule_op *op) {
    int64_t size = op->heads.value_size, count = op->heads.key_size * size;
    double *state = ZF_NEW(double, count);
    step s;
    EACH (head, op->heads.value_heads)
        EACH (token, op->tokens) {
            float *cached =
                op->cache ? op->cache + (op->slots[token] * op->heads.value_heads + head) * count
                          : NULL;
            EACH (i, op->continues || op->positions[token] == 0 ? count : 0)
                state[i] = get(op->continues ? cached : NULL, ZF_FP32, i);
            take_step(op, token, head, &s, state);
            EACH (j, size) {
                double out = 0;
                EACH (i, op->heads.key_size)
                    out += s.q[i] * state[i * size + j] / sqrt((double)op->heads.key_size);
                put(op->out, op->type, (token * op->heads.value_heads + head) * size + j, out);
            }
            EACH (i, cached ? count : 0)
                put(cached, ZF_FP32, i, state[i]);
        }
    free(state);
}

static void add_through_unit(double *sums, const double *unit, const double *d_unit, double length,
                             int64_t size) {
    double along = 0;
    EACH (i, size)
        along += unit[i] * d_unit[i];
    EACH (i, size)
        sums[i] += (d_unit[i] - unit[i] * along) / length;
}

/* Moves the state's gradient back over a token, from the state after it. */
static void undo_step(const zf_delta_rule_backward_op *backward, int64_t place, const step *s,
                      const double *state, double *d_state, double *d_qkv, double *d_gates) {
    const zf_delta_rule_op *op = &backward->rule;
    int64_t keys = op->heads.key_size, size = op->heads.value_size, heads = op->heads.value_heads;
    double d_q[MOST] = {0}, d_k[MOST] = {0}, d_beta = 0, d_g = 0, decay = exp(s->g);
    EACH (j, size) {
        double d_out = get(backward->d_out, op->type, place * size + j) / sqrt((double)keys);
        double d_update = 0;
        EACH (i, keys) {
            d_q[i] += d_out * state[i * size + j];
            d_update += s->k[i] * (d_state[i * size + j] += s->q[i] * d_out);
        }
        d_beta += d_update * s->error[j];
        d_qkv[s->v_at + j] = d_update * s->beta;
        EACH (i, keys) {
            double decayed = state[i * size + j] - s->beta * s->k[i] * s->error[j];
            double *d = &d_state[i * size + j];
            d_k[i] += s->beta * (*d * s->error[j] - d_update * decayed);
            *d -= s->beta * s->k[i] * d_update;
            d_g += *d * decayed;
            *d *= decay;
        }
    }
    add_through_unit(d_qkv + s->q_at, s->q, d_q, s->q_length, keys);
    add_through_unit(d_qkv + s->k_at, s->k, d_k, s->k_length, keys);
    d_gates[s->b_at] = d_beta * s->beta * (1 - s->beta);
    d_gates[s->a_at] = d_g * s->g_slope;
    int64_t part = place + place / heads * heads;
    put(backward->d_parameters, ZF_FP32, part, d_g * s->g);
    put(backward->d_parameters, ZF_FP32, part + heads, d_g * s->g_slope);
}

void plain_delta_rule_backward(const zf_delta_rule_backward_op *backward) {
    const zf_delta_rule_op *op = &backward->rule;
    int64_t heads = op->heads.value_heads, count = op->heads.key_size * op->heads.value_size;
    int64_t elements = op->tokens * zf_delta_qkv_width(op->heads);
    double *d_qkv = ZF_NEW(double, elements),
           *d_gates = ZF_NEW(double, op->tokens * op->gate_stride);
    step *steps = ZF_NEW(step, op->tokens);
    EACH (head, heads) {
        double *states = ZF_NEW(double, (op->tokens + 1) * count);
        double *d_state = states + op->tokens * count;
        EACH (token, op->tokens) {
            if (op->positions[token] > 0)
                memcpy(states + token * count, states + (token - 1) * count,
                       (size_t)count * sizeof *states);
            take_step(op, token, head, &steps[token], states + token * count);
        }
        for (int64_t token = op->tokens - 1; token >= 0; token--) {
            undo_step(backward, token * heads + head, &steps[token], states + token * count,
                      d_state, d_qkv, d_gates);
            if (op->positions[token] == 0)
                memset(d_state, 0, (size_t)count * sizeof *d_state);
        }
        free(states);
    }
    EACH (i, elements)
        put(backward->d_qkv, op->type, i, d_qkv[i]);
    EACH (token, op->tokens)
        EACH (i, 2 * heads)
            put(backward->d_gates, op->type, token * op->gate_stride + i,
                d_gates[token * op->gate_stride + i]);
    free(steps);
    free(d_gates);
    free(d_qkv);
}

/* The cases */

enum { MOST_RECORDS = 40, SINGLES = 3 };

/* Each is a few records' lengths, repeated so often. */
static const struct {
    int32_t lengths[6], repeats;
} packings[] = {
    [ONE_TOKEN] = {{1}, 1},
    [AROUND_A_CHUNK] = {{63, 2, 129, 64, 65}, 1},
    [MANY_SHORT] = {{3, 1, 17, 2}, 3},
    [TWO_CHUNKS] = {{70}, 1},
    [LONGER_THAN_A_WINDOW] = {{130, 1100, 200}, 1},
};

/* In sampling, single tokens follow the records, and every sequence has a slot. */
typedef struct {
    int32_t lengths[MOST_RECORDS];
    int64_t records, tokens, singles, slot_count;
    const int32_t *positions, *slots;
} packed;

static packed pack(trial *self, int64_t packing, bool samples) {
    packed all = {.singles = samples ? SINGLES : 0};
    EACH (repeat, packings[packing].repeats)
        for (const int32_t *length = packings[packing].lengths; *length; length++)
            all.tokens += all.lengths[all.records++] = *length;
    all.tokens += all.singles;
    all.slot_count = all.records + all.singles + 1;
    int32_t *positions = ZF_NEW(int32_t, all.tokens), *slots = ZF_NEW(int32_t, all.tokens);
    for (int32_t sequence = 0, token = 0; token < all.tokens; sequence++) {
        int32_t single = sequence - (int32_t)all.records;
        for (int32_t i = 0; i < (single < 0 ? all.lengths[sequence] : 1); i++, token++) {
            positions[token] = single < 0 ? i : 1 + 5 * single;
            slots[token] = (int32_t)all.slot_count - 1 - sequence;
        }
    }
    all.positions = trial_given_indices(self, positions, all.tokens);
    all.slots = trial_given_indices(self, slots, all.tokens);
    return all;
}

/* An fp32 result of a device that rounds on the way there is compared in `type`. */
static void compare_rounded(trial *self, const char *name, zf_dtype type, const float *from,
                            int64_t count) {
    RUN(self, round_columns, .type = type, .columns = 1, .length = count, .from = from,
        .to = trial_array_of(self, name, type, count, 1, CHAINED));
}

void convolve(trial *self, zf_dtype type, const int64_t *a) {
    int64_t channels = a[1], taps = a[2], stride = channels + 8, flags = a[3];
    packed all = pack(self, a[0], flags & SAMPLING);
    void *in = trial_array_of(self, "in", type, all.tokens * stride, 1, COMPOUND);
    zf_convolve_op op = {type, all.tokens, channels, taps, in, stride, .positions = all.positions};
    op.weights = trial_array_of(self, "weights", type, taps * channels, 0.5F, EXACT);
    op.out = trial_array_of(self, "out", type, all.tokens * channels, 1, ROUNDED);
    if (flags & SAMPLING) {
        op.tails = trial_array_of(self, "tails", type, all.slot_count * taps * channels, 1, EXACT);
        op.slots = all.slots;
        op.single_tokens = all.singles;
    }
    trial_run(self, &(zf_op){ZF_OP_convolve, .as.convolve = op});
    if (flags & SAMPLING)
        return;
    int64_t bands = zf_divide_up(all.tokens, ZF_CONVOLVED_BAND), count = taps * channels;
    zf_convolve_backward_op backward = {op, .d_in = in, .accumulate = flags & ACCUMULATING};
    backward.d_out = trial_array_of(self, "d_out", type, all.tokens * channels, 1, SCRATCH);
    if (!(flags & IN_PLACE_OF_INPUTS))
        backward.d_in = trial_array_of(self, "d_in", type, all.tokens * stride, 1, COMPOUND);
    if (!(flags & FROZEN))
        backward.d_weights = trial_array_of(self, "d_weights", ZF_FP32, count, 9, SCRATCH);
    backward.band_sums = trial_workspace(self, bands * count * (int64_t)sizeof(float));
    trial_run(self, &(zf_op){ZF_OP_convolve_backward, .as.convolve_backward = backward});
    if (backward.d_weights)
        compare_rounded(self, "d_weights", type, backward.d_weights, count);
}

static void sample_by_delta_rule(trial *self, zf_delta_rule_op op, const packed *all) {
    zf_delta_heads heads = op.heads;
    int64_t count = all->slot_count * heads.value_heads * heads.key_size * heads.value_size;
    op.cache = trial_array_of(self, "cache", ZF_FP32, count, 0.3F, SCRATCH);
    op.slots = all->slots;
    trial_run(self, &(zf_op){ZF_OP_delta_rule, .as.delta_rule = op});
    op.qkv = zf_element(op.qkv, op.type, op.tokens * zf_delta_qkv_width(heads));
    op.gates = zf_element(op.gates, op.type, op.tokens * op.gate_stride);
    op.out = zf_element(op.out, op.type, op.tokens * heads.value_heads * heads.value_size);
    op.positions += op.tokens, op.slots += op.tokens;
    op.tokens = all->singles, op.lengths = NULL, op.continues = true;
    trial_run(self, &(zf_op){ZF_OP_delta_rule, .as.delta_rule = op});
    compare_rounded(self, "cache", op.type, op.cache, count);
}

/* Rates are spread so widely that some heads forget at once, and others after many chunks. */
void delta_rule(trial *self, zf_dtype type, const int64_t *a) {
    zf_delta_heads heads = {a[1], a[2], a[3], a[4]};
    int64_t flags = a[5], width = zf_delta_qkv_width(heads), stride = 2 * a[3] + 3;
    packed all = pack(self, a[0], flags & SAMPLING);
    int64_t tokens = all.tokens, outputs = tokens * heads.value_heads * heads.value_size;
    void *qkv = trial_array_of(self, "qkv", type, tokens * width, 1, CHAINED);
    void *gates = trial_array_of(self, "gates", type, tokens * stride, 1, CHAINED);
    zf_delta_rule_op op = {type,        heads,          tokens - all.singles,
                           all.records, all.lengths,    all.positions,
                           qkv,         .gates = gates, .gate_stride = stride};
    float *log_rates = ZF_NEW(float, heads.value_heads);
    EACH (head, heads.value_heads)
        log_rates[head] = (float[]){-5, -1, 3}[head % 3];
    op.log_rates = trial_given_array(self, type, log_rates, heads.value_heads);
    op.step_biases = trial_array_of(self, "step_biases", type, heads.value_heads, 0.5F, EXACT);
    op.out = trial_array_of(self, "out", type, outputs, 1, CHAINED);
    op.workspace = trial_workspace(self, zf_delta_workspace_bytes(type, heads, op.tokens));
    if (flags & SAMPLING) {
        sample_by_delta_rule(self, op, &all);
        return;
    }
    trial_run(self, &(zf_op){ZF_OP_delta_rule, .as.delta_rule = op});
    zf_delta_rule_backward_op backward = {op, .d_qkv = qkv, .d_gates = gates};
    backward.d_out = trial_array_of(self, "d_out", type, outputs, 1, EXACT);
    if (!(flags & IN_PLACE_OF_INPUTS)) {
        backward.d_qkv = trial_array_of(self, "d_qkv", type, tokens * width, 1, CHAINED);
        backward.d_gates = trial_array_of(self, "d_gates", type, tokens * stride, 0.1F, CHAINED);
    }
    int64_t parts = tokens * 2 * heads.value_heads;
    backward.d_parameters = trial_array_of(self, "d_parameters", ZF_FP32, parts, 1, SCRATCH);
    trial_run(self, &(zf_op){ZF_OP_delta_rule_backward, .as.delta_rule_backward = backward});
    compare_rounded(self, "d_parameters", type, backward.d_parameters, parts);
}

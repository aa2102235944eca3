/* The costs of a gated delta net's operations. A card's follow cuda/delta_rule.c. */
#include "graph/delta_costs.h"

#include <stddef.h>

#include "base/integers.h"

enum { CHUNK = ZF_DELTA_CHUNK, WORD = 4 };

static double convolved_bytes(const zf_convolve_op *op) {
    return (double)op->tokens * (double)(op->channels * zf_dtype_bytes(op->type));
}

zf_cost zf_convolve_cost(const zf_convolve_op *op) {
    return (zf_cost){.launches = 1, .bytes = 2 * convolved_bytes(op)};
}

/* A card has a kernel for SiLU, two for the weights, and one for the input. */
zf_cost zf_convolve_backward_cost(const zf_convolve_backward_op *op, bool on_card) {
    int trains = op->d_weights != NULL;
    return (zf_cost){.launches = on_card ? 2 + 2 * trains : 1,
                     .bytes = (on_card ? 5 + 2 * trains : 3) * convolved_bytes(&op->convolve)};
}

/* The elements of one head's matrices, for one chunk. */
typedef struct {
    double keys, values, state, pairs, element_bytes;
} extents;

static extents extents_of(const zf_delta_rule_op *op) {
    double keys = (double)op->heads.key_size, values = (double)op->heads.value_size;
    return (extents){CHUNK * keys, CHUNK * values, keys * values, CHUNK * CHUNK,
                     (double)zf_dtype_bytes(op->type)};
}

static double token_bytes(const zf_delta_rule_op *op) {
    int64_t width = zf_delta_qkv_width(op->heads) + op->heads.value_heads * op->heads.value_size;
    return (double)op->tokens * (double)(width * zf_dtype_bytes(op->type));
}

/* Without padding, and with only the lower halves of triangles. */
static zf_cost least_cost(const zf_delta_rule_op *op, bool backward) {
    extents of = extents_of(op);
    double each = backward ? 12 * of.state + 3.5 * of.keys + 3 * of.values
                           : 3 * of.state + of.keys + of.values;
    return (zf_cost){.launches = 1,
                     .flops = 2 * (double)op->tokens * (double)op->heads.value_heads * each,
                     .bytes = (backward ? 2.5 : 1) * token_bytes(op)};
}

/* A pass over all but the `skipped` last chunks of each record. */
typedef struct {
    double matrices, steps, windows;
} sweep;

static sweep sweep_of(const zf_delta_rule_op *op, int64_t skipped) {
    int64_t window = zf_min(zf_divide_up(op->tokens, CHUNK), ZF_DELTA_WINDOW);
    sweep all = {0};
    for (int64_t first = 0; first < op->sequences; first += window) {
        int64_t chunks = 0, most = 0;
        for (int64_t i = first; i < zf_min(first + window, op->sequences); i++) {
            chunks += zf_divide_up(op->lengths[i], CHUNK) - skipped;
            most = zf_max(most, zf_divide_up(op->lengths[i], CHUNK) - skipped);
        }
        all.matrices += (double)(chunks * op->heads.value_heads);
        all.steps += (double)most;
        all.windows += (double)zf_divide_up(chunks, window);
    }
    return all;
}

/* So many of each extent. */
typedef struct {
    double keys, values, state, pairs;
} amounts;

/* A part of a sweep: its launches, and for each matrix its GEMMs' terms by token, the elements of
 * the operation's type that it moves, and the floats. */
typedef struct {
    double a_window, a_step;
    amounts terms, elements, floats;
} part;

static const part preparing = {7, 0, {3, 1, 0, 0}, {12, 4, 0, 4}, {0, 0, 0, 4}};
static const part advancing = {0, 3, {0, 0, 2, 0}, {2, 3, 2, 0}, {0, 0, 4, 0}};
static const part storing = {1, 0, {0, 0, 0, 0}, {0, 0, 0, 0}, {0, 0, 1, 0}};
static const part writing = {3, 0, {0, 1, 1, 0}, {1, 6, 1, 1}, {0, 0, 0, 0}};
static const part differentiating = {13, 3, {3, 4, 7, 0}, {13, 20, 6, 7}, {14, 0, 5, 6}};

static double total(amounts count, extents of) {
    return count.keys * of.keys + count.values * of.values + count.state * of.state +
           count.pairs * of.pairs;
}

static void add_part(zf_cost *sum, const part *work, sweep over, extents of) {
    sum->launches += work->a_window * over.windows + work->a_step * over.steps;
    sum->flops += over.matrices * 2 * CHUNK * total(work->terms, of);
    sum->bytes += over.matrices *
                  (total(work->elements, of) * of.element_bytes + total(work->floats, of) * WORD);
}

zf_cost zf_delta_rule_cost(const zf_delta_rule_op *op, bool backward, bool on_card) {
    extents of = extents_of(op);
    if (op->continues) {
        double states = (double)op->tokens * (double)op->heads.value_heads * of.state;
        return (zf_cost){1, 6 * states, 2 * WORD * states + token_bytes(op), 0};
    }
    if (!on_card)
        return least_cost(op, backward);
    zf_cost cost = {0};
    sweep all = sweep_of(op, 0), states = sweep_of(op, backward);
    add_part(&cost, &preparing, states, of);
    add_part(&cost, &advancing, states, of);
    if (backward) {
        add_part(&cost, &storing, states, of);
        add_part(&cost, &preparing, all, of);
    }
    add_part(&cost, backward ? &differentiating : &writing, all, of);
    return cost;
}

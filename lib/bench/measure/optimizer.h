/* The host optimizer's state for one made-up matrix, on which its real passes run. */
#ifndef ZF_BENCH_MEASURE_OPTIMIZER_H
#define ZF_BENCH_MEASURE_OPTIMIZER_H

#include "optim/host_adam.h"

/* Plain offload makes the first every step. A ZenFlow window opens, accumulates and closes. */
typedef enum { ZF_EXACT_PASS, ZF_OPENING_PASS, ZF_ADDING_PASS, ZF_CLOSING_PASS } zf_pass_kind;
enum { ZF_PASS_KINDS = ZF_CLOSING_PASS + 1 };

typedef struct {
    const zf_host *host;
    void *memory;
    int64_t bytes;
    zf_host_adam_op arrays; /* with no task */
} zf_optimizer_state;

/* As many parameters as fit in `bytes`, and at least one column, in fp32 state. The error is
 * ZF_NO_FIT. */
bool zf_optimizer_state_open(zf_optimizer_state *state, const zf_host *host, zf_dtype type,
                             int64_t bytes, zf_error *error);

/* Lays the same memory out anew, in either format, with as many parameters as then fit. */
void zf_choose_state_format(zf_optimizer_state *state, bool is_compact);
void zf_optimizer_state_close(zf_optimizer_state *state);

static inline int64_t zf_state_parameters(const zf_optimizer_state *state) {
    return state->arrays.columns * state->arrays.length;
}

/* A pass that may be made any number of times, in any order with the others. */
zf_host_adam_op zf_optimizer_pass(const zf_optimizer_state *state, zf_pass_kind kind);

/* Makes a whole window and an exact step from new numbers, and compares the weights with what the
 * update rule gives in double precision. */
bool zf_optimizer_is_right(const zf_optimizer_state *state, zf_pool *pool, zf_isa isa);

void zf_run_pass(zf_pool *pool, zf_isa isa, const zf_host_adam_op *pass, int64_t times);

/* Threads that make exact passes without pause, as a busy run's do. */
typedef struct zf_load zf_load;

zf_load *zf_load_start(const zf_optimizer_state *state, int64_t threads, zf_isa isa,
                       zf_error *error);

/* Gives the parameters that it updated in a second. */
double zf_load_stop(zf_load *load);

#endif

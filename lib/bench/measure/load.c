#include <stdatomic.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/integers.h"
#include "base/memory.h"
#include "bench/measure/optimizer.h"

struct zf_load {
    zf_pool *pool;
    zf_host_adam_op pass;
    zf_work work;
    int64_t threads;
    double start_seconds;
    atomic_bool is_over;
    _Atomic int64_t columns_done;
};

/* Each thread goes round its own range of the columns. */
static void keep_busy(const void *arguments, int64_t thread, int64_t end, float *scratch) {
    (void)end;
    zf_load *load = *(zf_load *const *)arguments;
    int64_t first = load->work.items * thread / load->threads;
    int64_t last = load->work.items * (thread + 1) / load->threads, at = first;
    if (first == last)
        return;
    do {
        int64_t next = zf_min(at + load->work.grain, last);
        load->work.run(&load->pass, at, next, scratch);
        load->columns_done += next - at;
        at = next == last ? first : next;
    } while (!load->is_over);
}

zf_load *zf_load_start(const zf_optimizer_state *state, int64_t threads, zf_isa isa,
                       zf_error *error) {
    zf_pool *pool = zf_pool_start(state->host, threads, 0, error);
    if (!pool)
        return NULL;
    zf_load *load = ZF_NEW(zf_load, 1);
    *load = (zf_load){.pool = pool,
                      .pass = zf_optimizer_pass(state, ZF_EXACT_PASS),
                      .threads = threads,
                      .start_seconds = zf_clock_seconds()};
    load->work = ZF_SIMD_FOR(isa, zf_host_adam)(&load->pass);
    zf_pool_submit(pool, ZF_HOST_LANE, (zf_work){keep_busy, threads, 1}, &load, sizeof(zf_load *));
    return load;
}

double zf_load_stop(zf_load *load) {
    load->is_over = true;
    zf_pool_stop(load->pool);
    double rate = (double)(load->columns_done * load->pass.length) /
                  (zf_clock_seconds() - load->start_seconds);
    free(load);
    return rate;
}

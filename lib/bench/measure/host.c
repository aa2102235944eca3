/* The host optimizer's passes, each beside a sweep of the same memory with the same traffic. */
#include <inttypes.h>

#include "base/integers.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/units.h"
#include "bench/measure/measure.h"
#include "bench/measure/optimizer.h"
#include "bench/measure/sweep.h"
#include "bench/measure/timing.h"

enum { LEAST_BYTES = 1 << 30, CACHES = 12, WINDOW_STEPS = 4 };

/* The bytes of a parameter's state that a pass uses, apart from the staging buffer's in fp32. The
 * first gradient of a compact window arrives in the accumulator, so only its scales are touched. */
typedef struct {
    const char *name;
    zf_mix state_bytes;
} pass_row;

static const pass_row FP32_PASSES[ZF_PASS_KINDS + 1] = {
    [ZF_EXACT_PASS] = {"exact", {.rewritten = 12}},
    [ZF_OPENING_PASS] = {"open", {.written = 4}},
    [ZF_ADDING_PASS] = {"add", {.rewritten = 4}},
    [ZF_CLOSING_PASS] = {"close", {.read = 4, .rewritten = 12}},
    [ZF_PASS_KINDS] = {"zenflow", {0}},
};

static const pass_row COMPACT_PASSES[ZF_PASS_KINDS + 1] = {
    [ZF_EXACT_PASS] = {"compact_exact", {.read = 1, .rewritten = 5}},
    [ZF_ADDING_PASS] = {"compact_add", {.read = 1, .rewritten = 1}},
    [ZF_CLOSING_PASS] = {"compact_close", {.read = 2, .rewritten = 5}},
    [ZF_PASS_KINDS] = {"compact_zenflow", {0}},
};

static const int64_t TIMES_A_WINDOW[ZF_PASS_KINDS] = {
    [ZF_OPENING_PASS] = 1, [ZF_ADDING_PASS] = WINDOW_STEPS - 2, [ZF_CLOSING_PASS] = 1};

static const pass_row *passes_of(const zf_optimizer_state *state) {
    return state->arrays.is_compact ? COMPACT_PASSES : FP32_PASSES;
}

static const zf_sweep_manner MANNERS[] = {
    {1, 0, false, false},   {1, 2048, false, false}, {1, 0, true, false},
    {1, 2048, true, false}, {2, 512, true, false},   {2, 2048, true, false},
    {4, 1024, true, false}, {4, 2048, true, false},  {1, 4096, true, true},
};

typedef struct {
    zf_pool *pool;
    zf_isa isa;
    zf_host_adam_op pass;
    zf_sweep sweep;
} subject;

static void run_pass(const void *context, int64_t times) {
    const subject *it = context;
    zf_run_pass(it->pool, it->isa, &it->pass, times);
}

static zf_work sweep_work(const subject *it) {
    return ZF_SIMD_FOR(it->isa, zf_sweep_work)(&it->sweep);
}

static void run_sweep(const void *context, int64_t times) {
    const subject *it = context;
    for (int64_t i = 0; i < times; i++)
        zf_pool_submit(it->pool, ZF_HOST_LANE, sweep_work(it), &it->sweep, sizeof it->sweep);
    zf_pool_await(it->pool, zf_pool_ticket(it->pool, ZF_HOST_LANE));
}

static double sweep_rate(const subject *it, double seconds) {
    return (double)(sweep_work(it).items * zf_sweep_item_traffic(&it->sweep)) / seconds;
}

static void choose_manner(subject *it) {
    zf_sweep_manner best = MANNERS[0];
    double best_rate = 0;
    for (int64_t i = 0; i < ZF_COUNT(MANNERS); i++) {
        it->sweep.manner = MANNERS[i];
        if (!MANNERS[i].skips_cache && it->sweep.mix.written == 0)
            continue; /* the same as a later one */
        double rate =
            sweep_rate(it, zf_time_trial((zf_timed_trial){.run = run_sweep, .context = it}, 0));
        if (rate > best_rate) {
            best_rate = rate;
            best = MANNERS[i];
        }
    }
    it->sweep.manner = best;
}

/* The sweep has an array for every so many bytes of a parameter. */
static int64_t mix_unit_bytes(const zf_optimizer_state *state) {
    return state->arrays.is_compact ? 1 : 2;
}

/* It covers as much memory as the pass, so that the caches help both alike. It keeps to the state's
 * own arrays, before the staging buffer. */
static zf_sweep sweep_like(const zf_optimizer_state *state, zf_pass_kind kind, bool ends_window) {
    zf_mix bytes = passes_of(state)[kind].state_bytes;
    if (!state->arrays.is_compact)
        *(ends_window ? &bytes.rewritten : &bytes.read) += zf_dtype_bytes(state->arrays.type);
    int64_t covered = zf_state_parameters(state) * (bytes.read + bytes.rewritten + bytes.written);
    int64_t unit = mix_unit_bytes(state);
    return (zf_sweep){.mix = {bytes.read / unit, bytes.rewritten / unit, bytes.written / unit},
                      .memory = state->memory,
                      .bytes =
                          zf_min(covered, (char *)state->arrays.staging - (char *)state->memory)};
}

/* For one parameter. */
typedef struct {
    double bytes, seconds, sweep_seconds;
} cost;

static cost time_pass(const zf_fixture *fixture, zf_pool *pool, const zf_optimizer_state *state,
                      zf_pass_kind kind) {
    subject it = {pool, fixture->isa, zf_optimizer_pass(state, kind), .sweep = {.bytes = 0}};
    if (!passes_of(state)[kind].name) {
        double seconds = zf_time_trial((zf_timed_trial){.run = run_pass, .context = &it}, 0);
        return (cost){.seconds = seconds / (double)zf_state_parameters(state)};
    }
    it.sweep = sweep_like(state, kind, it.pass.task.ends_window);
    choose_manner(&it);
    zf_timed_trial trials[] = {{.run = run_pass, .context = &it},
                               {.run = run_sweep, .context = &it}};
    zf_time_trials(trials, ZF_COUNT(trials), fixture->request.seconds);
    zf_mix mix = it.sweep.mix;
    double bytes = (double)(mix_unit_bytes(state) * (mix.read + 2 * mix.rewritten + mix.written));
    return (cost){bytes, trials[0].seconds / (double)zf_state_parameters(state),
                  bytes / sweep_rate(&it, trials[1].seconds)};
}

static void add_row(json_t *rows, int64_t threads, const char *name, cost each) {
    json_t *row = zf_add_row(rows, json_pack("{sI ss}", "threads", threads, "pass", name));
    zf_set_number(row, "parameters_per_second", 1 / each.seconds);
    zf_set_number(row, "bytes_per_parameter", each.bytes);
    zf_set_number(row, "bytes_per_second", each.bytes / each.seconds);
    zf_set_number(row, "memory_bytes_per_second", each.bytes / each.sweep_seconds);
    zf_set_number(row, "memory_fraction", each.sweep_seconds / each.seconds);
}

static void time_passes(const zf_fixture *fixture, zf_pool *pool, int64_t threads,
                        const zf_optimizer_state *state, json_t *rows) {
    if (!zf_optimizer_is_right(state, pool, fixture->isa)) {
        zf_row_fails(zf_add_row(rows, json_pack("{sI}", "threads", threads)),
                     "the host optimizer's new weights are wrong");
        return;
    }
    const pass_row *passes = passes_of(state);
    cost mean = {0};
    for (zf_pass_kind kind = 0; kind <= ZF_CLOSING_PASS; kind++) {
        zf_console_progress(fixture->console, (double)kind / ZF_PASS_KINDS,
                            "host: %s, %" PRId64 " threads", passes[ZF_PASS_KINDS].name, threads);
        cost each = time_pass(fixture, pool, state, kind);
        double weight = (double)TIMES_A_WINDOW[kind] / WINDOW_STEPS;
        mean = (cost){mean.bytes + weight * each.bytes, mean.seconds + weight * each.seconds,
                      mean.sweep_seconds + weight * each.sweep_seconds};
        if (passes[kind].name)
            add_row(rows, threads, passes[kind].name, each);
    }
    add_row(rows, threads, passes[ZF_PASS_KINDS].name, mean);
}

/* Powers of two and then all cores, unless one count was asked for. */
static bool time_thread_counts(const zf_fixture *fixture, const zf_optimizer_state *state,
                               json_t *rows, zf_error *error) {
    int64_t threads = fixture->request.threads > 0 ? fixture->threads : 1;
    for (;; threads = zf_min(2 * threads, fixture->threads)) {
        zf_pool *pool = zf_pool_start(fixture->host, threads, 0, error);
        if (!pool)
            return false;
        time_passes(fixture, pool, threads, state, rows);
        zf_pool_stop(pool);
        if (threads == fixture->threads)
            return true;
    }
}

json_t *zf_measure_host(zf_fixture *fixture, zf_error *error) {
    zf_optimizer_state state;
    zf_dtype type = fixture->request.precision;
    if (!zf_optimizer_state_open(&state, fixture->host, type,
                                 zf_fixture_size(fixture, LEAST_BYTES, CACHES), error))
        return NULL;
    json_t *document = zf_document_new("host"), *rows = json_array();
    zf_set_members(document, "{ss ss sI sI so s[]}", "isa", zf_isa_name(fixture->isa), "precision",
                   zf_dtype_name(type), "parameters", zf_state_parameters(&state), "size_bytes",
                   state.bytes, "passes", rows, "warnings");
    int64_t cache_bytes = zf_topology_cache_bytes(fixture->topology);
    if (state.bytes < CACHES / 2 * cache_bytes)
        zf_warn(document, "the processor's caches hold %s of the %s, so the rates are too high",
                zf_show_bytes(zf_min(cache_bytes, state.bytes)).text,
                zf_show_bytes(state.bytes).text);
    bool done = time_thread_counts(fixture, &state, rows, error);
    if (done && type != ZF_FP32) {
        zf_choose_state_format(&state, true);
        done = time_thread_counts(fixture, &state, rows, error);
    }
    zf_optimizer_state_close(&state);
    return zf_json_keep_if(done, document);
}

void zf_print_host(FILE *stream, const json_t *document) {
    // clang-format off
    static const zf_column columns[] = {
        {"threads", "threads", ZF_SHOW_INTEGER, NULL},
        {"pass", "pass", ZF_SHOW_TEXT, NULL},
        {"parameters_per_second", "M/s", ZF_SHOW_MEGA, "millions of parameters a second"},
        {"bytes_per_second", "GB/s", ZF_SHOW_GIGA, "the bytes that the pass must read and write"},
        {"memory_bytes_per_second", "memory", ZF_SHOW_GIGA,
         "GB/s of the fastest plain loop with the same reads and writes"},
        {"memory_fraction", "share", ZF_SHOW_PERCENT, "the first rate over the second"},
    };
    // clang-format on
    fprintf(stream, "The host optimizer on %s parameters in %s, with %s\n",
            zf_show_count((int64_t)zf_number_at(document, "parameters")).text,
            zf_text_at(document, "precision"), zf_text_at(document, "isa"));
    zf_print_rows(stream, json_object_get(document, "passes"), columns, ZF_COUNT(columns));
    fprintf(stream,
            "  exact is plain offload's step; zenflow is the mean of open, add, add, close.\n"
            "  On compact state, which holds more parameters, opening takes next to no time\n");
    zf_print_warnings(stream, document);
}

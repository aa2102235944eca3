#include "bench/measure/optimizer.h"

#include <math.h>
#include <string.h>

#include "base/compact.h"
#include "base/integers.h"
#include "bench/measure/fixture.h"
#include "optim/window.h"

/* The width of a small model. Longer columns are no slower. */
enum { LENGTH = 1024, WINDOW_STEPS = 3, PATTERNS = 7 };

static const zf_adamw adamw = {.beta1 = 0.9, .beta2 = 0.999, .epsilon = 1e-8, .weight_decay = 0.01};
static const double rate = 1e-3, clip = 0.5;
static const int64_t step = 100;
static const double mean_age = 2.5; /* of ZenFlow's usual window, for the look-ahead */

/* Columns repeat after a few, so that they can be filled and checked by copying and comparing. */
static float number_at(int64_t column, int64_t i) {
    return (float)((column % PATTERNS * 5 + i * 3) % 31 - 15) / 16;
}

static void *column_at(const void *array, zf_dtype type, int64_t column) {
    return zf_element(array, type, column * LENGTH);
}

static void fill(void *array, zf_dtype type, int64_t columns) {
    float values[LENGTH];
    for (int64_t column = 0; column < zf_min(columns, PATTERNS); column++) {
        for (int64_t i = 0; i < LENGTH; i++)
            values[i] = number_at(column, i);
        zf_from_floats(column_at(array, type, column), type, values, LENGTH);
    }
    for (int64_t column = PATTERNS; column < columns; column++)
        memcpy(column_at(array, type, column), column_at(array, type, column % PATTERNS),
               (size_t)(LENGTH * zf_dtype_bytes(type)));
}

static zf_column_state column_state(const zf_host_adam_op *arrays, int64_t column) {
    zf_state_rows all = arrays->state;
    int64_t at = column * LENGTH, moment_bytes = arrays->is_compact ? 1 : 4;
    return (zf_column_state){
        arrays->type,
        LENGTH,
        {column_at(all.master, arrays->is_compact ? arrays->type : ZF_FP32, column),
         all.remainders ? all.remainders + at : NULL, (char *)all.first_moments + at * moment_bytes,
         (char *)all.second_moments + at * moment_bytes},
        &arrays->headers[column]};
}

static void stage_bytes(const zf_host_adam_op *arrays) {
    uint8_t *bytes = arrays->staging;
    for (int64_t i = 0; i < zf_min(arrays->columns, PATTERNS) * LENGTH; i++)
        bytes[i] = zf_to_e4m3(number_at(i / LENGTH, i % LENGTH), ZF_NEAREST);
    for (int64_t column = PATTERNS; column < arrays->columns; column++)
        memcpy(bytes + column * LENGTH, bytes + column % PATTERNS * LENGTH, LENGTH);
}

/* A compact window's first gradient arrives in the accumulator. */
static void reset(const zf_host_adam_op *arrays) {
    size_t plane_bytes = (size_t)arrays->columns * LENGTH * (arrays->is_compact ? 1 : 4);
    fill(arrays->state.master, arrays->is_compact ? arrays->type : ZF_FP32, arrays->columns);
    memset(arrays->state.first_moments, 0, plane_bytes);
    memset(arrays->state.second_moments, 0, plane_bytes);
    memset(arrays->headers, 0, (size_t)arrays->columns * sizeof *arrays->headers);
    if (arrays->is_compact) {
        memset(arrays->state.remainders, 0, plane_bytes);
        stage_bytes(arrays);
        memcpy(arrays->accumulator, arrays->staging, plane_bytes);
    } else {
        fill(arrays->staging, arrays->type, arrays->columns);
        memset(arrays->accumulator, 0, plane_bytes);
    }
}

/* What the device would measure of a window of equal gradients. */
static float squared_norm_of(int64_t column) {
    double sum = 0;
    for (int64_t i = 0; i < LENGTH; i++)
        sum += pow(clip * number_at(column, i), 2);
    return (float)(WINDOW_STEPS * sum);
}

/* A header, a squared norm, two scales and an index come with the elements. */
static int64_t column_bytes(zf_dtype type, bool is_compact) {
    return LENGTH * (zf_dtype_bytes(type) + (is_compact ? 5 : 16)) +
           (int64_t)sizeof(zf_column_header) + 16;
}

static void *take(char **unused, int64_t bytes) {
    *unused += bytes;
    return *unused - bytes;
}

void zf_choose_state_format(zf_optimizer_state *state, bool is_compact) {
    zf_host_adam_op *it = &state->arrays;
    zf_dtype type = it->type;
    int64_t columns = zf_min(state->bytes / column_bytes(type, is_compact), INT32_MAX);
    int64_t count = columns * LENGTH, plane_bytes = count * (is_compact ? 1 : 4);
    char *unused = state->memory;
    *it = (zf_host_adam_op){
        .type = type, .is_compact = is_compact, .columns = columns, .length = LENGTH};
    it->state.master = take(&unused, count * (is_compact ? 2 : 4));
    it->state.remainders = is_compact ? take(&unused, count) : NULL;
    it->state.first_moments = take(&unused, plane_bytes);
    it->state.second_moments = take(&unused, plane_bytes);
    it->accumulator = take(&unused, plane_bytes);
    it->staging = take(&unused, count * (is_compact ? 1 : zf_dtype_bytes(type)));
    it->weights = is_compact ? NULL : it->staging;
    it->headers = take(&unused, columns * (int64_t)sizeof *it->headers);
    it->accumulated_scales = take(&unused, columns * 4);
    float *scales = take(&unused, columns * 4), *squared_norms = take(&unused, columns * 4);
    int32_t *order = take(&unused, columns * 4);
    for (int64_t column = 0; column < columns; column++) {
        order[column] = (int32_t)column;
        scales[column] = it->accumulated_scales[column] = 1;
        squared_norms[column] =
            column < PATTERNS ? squared_norm_of(column) : squared_norms[column % PATTERNS];
    }
    it->column_of = order;
    it->staged_scales = scales;
    it->squared_norms = squared_norms;
    reset(it);
}

bool zf_optimizer_state_open(zf_optimizer_state *state, const zf_host *host, zf_dtype type,
                             int64_t bytes, zf_error *error) {
    int64_t each = column_bytes(type, false), columns = zf_min(zf_max(bytes / each, 1), INT32_MAX);
    *state = (zf_optimizer_state){.host = host, .bytes = columns * each, .arrays.type = type};
    if (!zf_check_room(host, state->bytes, error))
        return false;
    state->memory = zf_host_allocate(host, state->bytes);
    if (!state->memory)
        return zf_lacks_room(state->bytes, "host", error);
    zf_choose_state_format(state, false);
    return true;
}

void zf_optimizer_state_close(zf_optimizer_state *state) {
    zf_host_release(state->host, state->memory, state->bytes);
}

zf_host_adam_op zf_optimizer_pass(const zf_optimizer_state *state, zf_pass_kind kind) {
    static const int64_t steps_of[] = {[ZF_EXACT_PASS] = 1,
                                       [ZF_OPENING_PASS] = 1,
                                       [ZF_ADDING_PASS] = 2,
                                       [ZF_CLOSING_PASS] = WINDOW_STEPS};
    int64_t steps = steps_of[kind];
    zf_host_adam_op pass = state->arrays;
    pass.task = (zf_host_task){
        .has_accumulated = steps > 1,
        .has_staged = true,
        .clip = (float)clip,
        .ends_window = kind == ZF_EXACT_PASS || kind == ZF_CLOSING_PASS,
        .steps = steps,
        .adam = zf_window_constants(&adamw, (zf_window){steps, rate * (double)steps}, step)};
    pass.task.dither_key = zf_dither_key(0, step, kind);
    if (kind == ZF_CLOSING_PASS)
        pass.task.look_ahead = (float)(pass.task.adam.step * mean_age / WINDOW_STEPS);
    if (kind == ZF_OPENING_PASS && pass.is_compact)
        pass.staging = pass.accumulator;
    return pass;
}

void zf_run_pass(zf_pool *pool, zf_isa isa, const zf_host_adam_op *pass, int64_t times) {
    for (int64_t i = 0; i < times; i++)
        zf_pool_submit(pool, ZF_HOST_LANE, ZF_SIMD_FOR(isa, zf_host_adam)(pass), pass,
                       sizeof *pass);
    zf_pool_await(pool, zf_pool_ticket(pool, ZF_HOST_LANE));
}

/* From zero moments, after `steps` equal gradients. */
static double expected_weight(double number, double steps) {
    double g = clip * number, all_rates = rate * steps;
    double m = (1 - pow(adamw.beta1, steps)) * g / (1 - pow(adamw.beta1, (double)step));
    double v = (1 - pow(adamw.beta2, steps)) * g * g / (1 - pow(adamw.beta2, (double)step));
    return number * (1 - all_rates * adamw.weight_decay) -
           all_rates * m / (sqrt(v) + adamw.epsilon);
}

typedef struct {
    double found, expected;
} summed_moves;

/* Compact state rounds the gradient and both moments, each by up to an eighth. */
static bool follows_rule(const zf_host_adam_op *arrays, int64_t column, double steps,
                         summed_moves *moves) {
    float weights[LENGTH];
    zf_decode_plane(column_state(arrays, column), ZF_MASTER_PLANE, (float)adamw.epsilon, weights);
    for (int64_t i = 0; i < LENGTH; i++) {
        double start = number_at(column, i), move = expected_weight(start, steps) - start;
        if (!(fabs(weights[i] - start - move) < (arrays->is_compact ? 0.4 * fabs(move) : 0) + 1e-6))
            return false;
        moves->found += fabs(weights[i] - start);
        moves->expected += fabs(move);
    }
    return true;
}

/* Each compact column has random numbers of its own, so no two are alike. All must have been
 * visited, and a sample is held to the rule. Its rounding must even out over the whole sample: the
 * numbers of a single column may by chance all be alike. */
static bool has_weights(const zf_host_adam_op *arrays, double steps) {
    enum { SAMPLED_EVERY = 101 };
    summed_moves moves = {0};
    for (int64_t column = 0; column < arrays->columns; column++) {
        zf_column_state own = column_state(arrays, column);
        zf_column_state like = column_state(arrays, column % PATTERNS);
        bool is_sampled = column < PATTERNS || column % SAMPLED_EVERY == 0;
        if (own.header->correction2 != arrays->task.adam.correction2 ||
            (is_sampled && !follows_rule(arrays, column, steps, &moves)))
            return false;
        if (arrays->is_compact)
            continue;
        float rounded[LENGTH];
        zf_from_floats(rounded, arrays->type, own.rows.master, LENGTH);
        if (memcmp(own.rows.master, like.rows.master, sizeof rounded) != 0 ||
            memcmp(column_at(arrays->weights, arrays->type, column), (const void *)rounded,
                   (size_t)(LENGTH * zf_dtype_bytes(arrays->type))) != 0)
            return false;
    }
    return fabs(moves.found / moves.expected - 1) < 0.02;
}

static bool gives_weights(const zf_optimizer_state *state, zf_pool *pool, zf_isa isa,
                          zf_pass_kind first, zf_pass_kind last) {
    reset(&state->arrays);
    zf_host_adam_op pass = {0};
    for (zf_pass_kind kind = first; kind <= last; kind++) {
        pass = zf_optimizer_pass(state, kind);
        zf_run_pass(pool, isa, &pass, 1);
    }
    return has_weights(&pass, (double)pass.task.steps);
}

bool zf_optimizer_is_right(const zf_optimizer_state *state, zf_pool *pool, zf_isa isa) {
    return gives_weights(state, pool, isa, ZF_OPENING_PASS, ZF_CLOSING_PASS) &&
           gives_weights(state, pool, isa, ZF_EXACT_PASS, ZF_EXACT_PASS);
}

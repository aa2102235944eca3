#include "bench/measure/optimizer.h"

#include <math.h>
#include <string.h>

#include "base/integers.h"
#include "bench/measure/fixture.h"
#include "optim/window.h"

/* The width of a small model. Longer columns are no slower. */
enum { LENGTH = 1024, PLANES = 4, WINDOW_STEPS = 3, PATTERNS = 7 };

static const zf_adamw adamw = {.beta1 = 0.9, .beta2 = 0.999, .epsilon = 1e-8, .weight_decay = 0.01};
static const double rate = 1e-3, clip = 0.5;
static const int64_t step = 100;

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

static void reset(const zf_host_adam_op *arrays) {
    size_t plane_bytes = (size_t)arrays->columns * LENGTH * sizeof(float);
    fill(arrays->staging, arrays->type, arrays->columns);
    fill(arrays->state.master, ZF_FP32, arrays->columns);
    memset(arrays->state.first_moments, 0, plane_bytes);
    memset(arrays->state.second_moments, 0, plane_bytes);
    memset(arrays->accumulator, 0, plane_bytes);
}

/* What the device would measure of a window of equal gradients. */
static float squared_norm_of(int64_t column) {
    double sum = 0;
    for (int64_t i = 0; i < LENGTH; i++)
        sum += pow(clip * number_at(column, i), 2);
    return (float)(WINDOW_STEPS * sum);
}

bool zf_optimizer_state_open(zf_optimizer_state *state, const zf_host *host, zf_dtype type,
                             int64_t bytes, zf_error *error) {
    int64_t column_bytes = LENGTH * (PLANES * 4 + zf_dtype_bytes(type)) + 8;
    int64_t columns = zf_min(zf_max(bytes / column_bytes, 1), INT32_MAX), plane = columns * LENGTH;
    *state = (zf_optimizer_state){.host = host, .bytes = columns * column_bytes};
    if (!zf_check_room(host, state->bytes, error))
        return false;
    float *floats = state->memory = zf_host_allocate(host, state->bytes);
    if (!floats)
        return zf_lacks_room(state->bytes, "host", error);
    float *squared_norms = column_at(floats + PLANES * plane, type, columns);
    int32_t *order = (int32_t *)(squared_norms + columns);
    for (int64_t column = 0; column < columns; column++) {
        order[column] = (int32_t)column;
        squared_norms[column] =
            column < PATTERNS ? squared_norm_of(column) : squared_norms[column % PATTERNS];
    }
    state->arrays = (zf_host_adam_op){.type = type,
                                      .columns = columns,
                                      .length = LENGTH,
                                      .column_of = order,
                                      .squared_norms = squared_norms,
                                      .state.master = floats,
                                      .state.first_moments = floats + plane,
                                      .state.second_moments = floats + 2 * plane,
                                      .accumulator = floats + 3 * plane,
                                      .staging = floats + PLANES * plane};
    state->arrays.weights = state->arrays.staging;
    reset(&state->arrays);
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

static bool has_weights(const zf_host_adam_op *arrays, double steps) {
    float rounded[LENGTH];
    size_t staged_bytes = (size_t)(LENGTH * zf_dtype_bytes(arrays->type));
    for (int64_t column = 0; column < arrays->columns; column++) {
        const float *master = column_at(arrays->state.master, ZF_FP32, column);
        const void *like = column_at(arrays->staging, arrays->type, column % PATTERNS);
        if (column < PATTERNS) {
            for (int64_t i = 0; i < LENGTH; i++)
                if (!(fabs(master[i] - expected_weight(number_at(column, i), steps)) < 1e-6))
                    return false;
            zf_from_floats(rounded, arrays->type, master, LENGTH);
            like = rounded;
        }
        if (memcmp(column_at(arrays->staging, arrays->type, column), like, staged_bytes) != 0 ||
            memcmp((const void *)master,
                   column_at(arrays->state.master, ZF_FP32, column % PATTERNS),
                   sizeof rounded) != 0)
            return false;
    }
    return true;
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

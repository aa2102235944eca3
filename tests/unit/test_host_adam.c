/* The host optimizer's kernels, against the window update written out in double precision. */
#include "../support/scratch.h"

#include <math.h>
#include <string.h>

#include "base/integers.h"
#include "base/memory.h"
#include "base/random.h"
#include "optim/host_adam.h"

enum { COLUMNS = 9, COLD = 7, LONGEST = 67, NUMBERS = COLUMNS * LONGEST };

static const int32_t column_of[COLD] = {4, 0, 1, 8, 2, 6, 5};
static const zf_adam_constants adam = {0.7F, 0.1F, 0.9F, 0.03F, 0.99F, 0.05F, 1.5F, 1e-6F};
static const int64_t lengths[] = {1, 16, 21, 64, LONGEST};

static const zf_host_task tasks[] = {
    {.has_staged = true, .steps = 1},
    {.has_staged = true, .has_accumulated = true, .steps = 2},
    {.has_staged = true, .ends_window = true, .steps = 1},
    {.has_staged = true, .has_accumulated = true, .ends_window = true, .steps = 3},
    {.has_accumulated = true, .ends_window = true, .steps = 2},
};

typedef struct {
    _Alignas(64) float accumulator[NUMBERS];
    float staging[NUMBERS], master[NUMBERS], first[NUMBERS], second[NUMBERS],
        squared_norms[COLUMNS];
} arrays;

/* Squared norms range from far under a column's squared sum to far over the ratio's cap. */
static void fill(arrays *all, zf_dtype type, int64_t length) {
    zf_random random = zf_random_start(1, 0);
    memset(all, 0, sizeof *all);
    for (int64_t i = 0; i < NUMBERS; i++) {
        all->accumulator[i] = zf_random_normal(&random);
        all->staging[i] = zf_random_normal(&random);
        all->master[i] = zf_random_normal(&random);
        all->first[i] = zf_random_normal(&random);
        all->second[i] = 1 + fabsf(zf_random_normal(&random));
    }
    zf_from_floats(all->staging, type, all->staging, NUMBERS);
    for (int column = 0; column < COLUMNS; column++)
        all->squared_norms[column] = ldexpf((float)length, 2 * column - 4);
}

static zf_host_adam_op pass_over(arrays *all, zf_host_task task, zf_dtype type, int64_t length) {
    task.clip = 0.3F;
    task.adam = adam;
    fill(all, type, length);
    return (zf_host_adam_op){.task = task,
                             .type = type,
                             .columns = COLD,
                             .length = length,
                             .column_of = column_of,
                             .staging = all->staging,
                             .weights = all->staging,
                             .accumulator = all->accumulator,
                             .squared_norms = all->squared_norms,
                             .state.master = all->master,
                             .state.first_moments = all->first,
                             .state.second_moments = all->second};
}

static void run(const zf_host_adam_op *pass, zf_isa isa, int64_t grain) {
    zf_work work = ZF_SIMD_FOR(isa, zf_host_adam)(pass);
    for (int64_t begin = 0; begin < work.items; begin += grain)
        work.run(pass, begin, zf_min(begin + grain, work.items), NULL);
}

static void follow_rule(const zf_host_adam_op *pass, int64_t slot) {
    int64_t n = pass->length, at = column_of[slot] * n;
    float staged[LONGEST];
    double g[LONGEST], squares = 0, squared_norms = pass->squared_norms[column_of[slot]];
    zf_to_floats(staged, zf_element(pass->staging, pass->type, slot * n), pass->type, n);
    for (int64_t i = 0; i < n; i++) {
        g[i] = (pass->task.has_accumulated ? ((float *)pass->accumulator)[slot * n + i] : 0.0) +
               (pass->task.has_staged ? (double)pass->task.clip * staged[i] : 0.0);
        squares += g[i] * g[i];
        if (!pass->task.ends_window)
            ((float *)pass->accumulator)[slot * n + i] = (float)g[i];
    }
    double ratio = pass->task.steps == 1 ? 1 : fmin(squared_norms / squares, 16);
    double spread =
        pass->task.steps == 1 ? 0 : fmax(0, squared_norms - ratio * squares) / (double)n;
    for (int64_t i = 0; i < n && pass->task.ends_window; i++) {
        double m = adam.beta1 * ((float *)pass->state.first_moments)[at + i] + adam.gain1 * g[i];
        double v = adam.beta2 * ((float *)pass->state.second_moments)[at + i] +
                   adam.gain2 * (ratio * g[i] * g[i] + spread);
        ((float *)pass->state.first_moments)[at + i] = (float)m;
        ((float *)pass->state.second_moments)[at + i] = (float)v;
        ((float *)pass->state.master)[at + i] =
            (float)(adam.keep * ((float *)pass->state.master)[at + i] -
                    adam.step * m / (sqrt(v * adam.correction2) + adam.epsilon));
    }
}

static void assert_close(const float *found, const float *expected) {
    for (int64_t i = 0; i < NUMBERS; i++)
        assert_true(fabsf(found[i] - expected[i]) <= 2e-6F * (1 + fabsf(expected[i])));
}

static void check_rule(zf_isa isa, zf_host_task task, zf_dtype type, int64_t length) {
    arrays found, expected;
    zf_host_adam_op pass = pass_over(&found, task, type, length);
    run(&pass, isa, COLD);
    pass = pass_over(&expected, task, type, length);
    for (int64_t slot = 0; slot < COLD; slot++) {
        follow_rule(&pass, slot);
        if (task.ends_window)
            zf_from_floats(zf_element(expected.staging, type, slot * length), type,
                           found.master + column_of[slot] * length, length);
    }
    assert_close(found.accumulator, expected.accumulator);
    assert_close(found.master, expected.master);
    assert_close(found.first, expected.first);
    assert_close(found.second, expected.second);
    assert_memory_equal(found.staging, expected.staging, sizeof found.staging);
}

static void check_cuts(zf_isa isa, zf_host_task task, zf_dtype type, int64_t length) {
    arrays whole, cut;
    zf_host_adam_op pass = pass_over(&whole, task, type, length);
    run(&pass, isa, COLD);
    for (int64_t grain = 1; grain <= 4; grain++) {
        pass = pass_over(&cut, task, type, length);
        run(&pass, isa, grain);
        assert_memory_equal(&cut, &whole, sizeof cut);
    }
}

/* Beside a pass with no look-ahead, one whose master is ahead before and after. */
static void check_look_ahead(zf_isa isa, zf_host_task task, zf_dtype type, int64_t length) {
    arrays plain, ahead;
    zf_column_header headers[COLUMNS];
    zf_host_adam_op pass = pass_over(&plain, task, type, length);
    run(&pass, isa, COLD);
    pass = pass_over(&ahead, task, type, length);
    pass.headers = headers;
    pass.turns_hot = (const bool[COLUMNS]){[1] = true};
    pass.task.look_ahead = 0.04F;
    for (int64_t column = 0; column < COLUMNS; column++)
        headers[column] =
            (zf_column_header){.look_ahead = column % 2 ? 0.02F : 0, .correction2 = 4};
    for (int64_t slot = 0; slot < COLD; slot++)
        for (int64_t column = column_of[slot], i = column * length; i < (column + 1) * length; i++)
            ahead.master[i] -= headers[column].look_ahead * ahead.first[i] /
                               (2 * sqrtf(ahead.second[i]) + adam.epsilon);
    run(&pass, isa, COLD);
    for (int64_t slot = 0; task.ends_window && slot < COLD; slot++)
        for (int64_t column = column_of[slot], i = column * length; i < (column + 1) * length;
             i++) {
            double u = plain.first[i] / (sqrt(plain.second[i] * 1.5) + adam.epsilon);
            assert_true(fabs(plain.master[i] - (column == 1 ? 0 : 0.04 * u) - ahead.master[i]) <
                        2e-6);
        }
    pass.task = (zf_host_task){
        .ends_window = true, .only_rounds = true, .drops_look_ahead = true, .adam = adam};
    run(&pass, isa, COLD);
    run(&pass, isa, COLD); /* finds none left */
    assert_close(ahead.master, plain.master);
}

static void for_every_case(void (*check)(zf_isa, zf_host_task, zf_dtype, int64_t)) {
    for (zf_isa isa = ZF_BASELINE; isa <= zf_best_isa(); isa++)
        for (int64_t task = 0; task < ZF_COUNT(tasks); task++)
            for (zf_dtype type = ZF_FP32; type <= ZF_FP16; type++)
                for (int64_t length = 0; length < ZF_COUNT(lengths); length++)
                    check(isa, tasks[task], type, lengths[length]);
}

static void a_pass_follows_the_rule_and_touches_nothing_else(void **state) {
    (void)state;
    for_every_case(check_rule);
}

static void the_bits_do_not_depend_on_how_the_columns_are_cut(void **state) {
    (void)state;
    for_every_case(check_cuts);
}

static void the_look_ahead_moves_the_master_and_not_the_true_weights(void **state) {
    (void)state;
    for_every_case(check_look_ahead);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_pass_follows_the_rule_and_touches_nothing_else),
        cmocka_unit_test(the_bits_do_not_depend_on_how_the_columns_are_cut),
        cmocka_unit_test(the_look_ahead_moves_the_master_and_not_the_true_weights),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

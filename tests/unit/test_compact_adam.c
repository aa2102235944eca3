/* The host's kernel on compact state, against the rule in double precision. */
#include "../support/scratch.h"

#include "../support/formats.h"
#include "base/compact.h"
#include "base/integers.h"
#include "base/memory.h"
#include "base/random.h"
#include "optim/host_adam.h"

enum { COLUMNS = 7, COLD = 5, LONGEST = 131, NUMBERS = COLUMNS * LONGEST, FIRST_PLACE = 900 };

static const int32_t column_of[COLD] = {4, 0, 1, 6, 2};
static const bool turns_hot[COLUMNS] = {[1] = true};
static const zf_adam_constants adam = {0.7F, 0.1F, 0.9F, 0.03F, 0.99F, 0.05F, 1.5F, 1e-9F};

typedef struct {
    zf_column_header headers[COLUMNS];
    float staged_scales[COLD], accumulated_scales[COLD], squared_norms[COLUMNS];
    uint16_t master[NUMBERS], new_master[NUMBERS], weights[NUMBERS];
    uint8_t staged[NUMBERS], accumulator[NUMBERS], first[NUMBERS], second[NUMBERS];
    int8_t remainders[NUMBERS];
} arrays;

typedef struct {
    zf_isa isa;
    zf_dtype type;
    int64_t length;
} variant;

static zf_column_state state_of(arrays *all, variant way, int64_t column) {
    int64_t at = column * way.length;
    return (zf_column_state){
        way.type,
        way.length,
        {all->master + at, all->remainders + at, all->first + at, all->second + at},
        &all->headers[column]};
}

/* Position 1 has no staged gradient, 2 none accumulated, and 3 neither. Column 2 has no moments
 * yet. Squared norms range from far under a column's squared sum to far over the ratio's cap. */
static void fill(arrays *all, variant way) {
    zf_random random = zf_random_start(1, 0);
    memset(all, 0, sizeof *all);
    for (int64_t i = 0; i < NUMBERS; i++) {
        all->staged[i] = (uint8_t)zf_random_next(&random);
        all->accumulator[i] = (uint8_t)zf_random_next(&random);
    }
    for (int position = 0; position < COLD; position++) {
        all->staged_scales[position] = position % 2 ? 0 : 0x1p-9F;
        all->accumulated_scales[position] = position / 2 == 1 ? 0 : 0.001F;
    }
    for (int column = 0; column < COLUMNS; column++) {
        float values[LONGEST];
        for (zf_plane plane = 0; plane < (column == 2 ? 1 : ZF_PLANES); plane++) {
            for (int64_t i = 0; i < way.length; i++) {
                float x = zf_random_normal(&random) / (plane == ZF_MASTER_PLANE ? 8 : 1000);
                values[i] = plane == ZF_SECOND_MOMENTS_PLANE ? 1e-6F + x * x : x;
            }
            zf_encode_plane(state_of(all, way, column), plane, values);
        }
        all->headers[column].look_ahead = column == 0 || column == 2 ? 0 : 0.02F;
        all->headers[column].correction2 = 1.7F;
        all->squared_norms[column] = ldexpf((float)way.length, 2 * column - 26);
    }
}

static void run_in_grains(arrays *all, variant way, zf_host_task task, int64_t grain,
                          bool keeps_master) {
    zf_host_adam_op op = {.task = task,
                          .type = way.type,
                          .is_compact = true,
                          .columns = COLD,
                          .length = way.length,
                          .first_place = FIRST_PLACE,
                          .column_of = column_of,
                          .staging = all->staged,
                          .accumulator = all->accumulator,
                          .staged_scales = all->staged_scales,
                          .accumulated_scales = all->accumulated_scales,
                          .weights = all->weights,
                          .squared_norms = all->squared_norms,
                          .turns_hot = turns_hot,
                          .headers = all->headers,
                          .state = state_of(all, way, 0).rows,
                          .new_master = keeps_master ? all->new_master : NULL};
    zf_work work = ZF_SIMD_FOR(way.isa, zf_host_adam)(&op);
    for (int64_t begin = 0; begin < work.items; begin += grain)
        work.run(&op, begin, zf_min(begin + grain, work.items), NULL);
}

static void run(arrays *all, variant way, zf_host_task task) {
    run_in_grains(all, way, task, COLD, false);
}

static const zf_host_task tasks[] = {
    {.has_staged = true, .steps = 1},
    {.has_staged = true, .has_accumulated = true, .steps = 2},
    {.has_staged = true, .ends_window = true, .steps = 1},
    {.has_staged = true,
     .has_accumulated = true,
     .ends_window = true,
     .steps = 3,
     .look_ahead = 0.04F},
    {.has_accumulated = true, .ends_window = true, .steps = 2},
    {.ends_window = true, .only_rounds = true},
    {.ends_window = true, .only_rounds = true, .drops_look_ahead = true},
};

static zf_host_task task_at(int64_t index) {
    zf_host_task task = tasks[index];
    task.clip = 0.3F;
    task.adam = adam;
    task.dither_key = zf_dither_key(1, index, 0);
    return task;
}

static void for_variants(void (*check)(variant)) {
    static const int64_t lengths[] = {1, 21, 64, LONGEST};
    for (zf_isa isa = ZF_BASELINE; isa <= zf_best_isa(); isa++)
        for (zf_dtype type = ZF_BF16; type <= ZF_FP16; type++)
            for (int64_t i = 0; i < ZF_COUNT(lengths); i++)
                check((variant){isa, type, lengths[i]});
}

#define TEST(sentence)                                                                             \
    static void check_##sentence(variant way);                                                     \
    static void sentence(void **state) {                                                           \
        (void)state;                                                                               \
        for_variants(check_##sentence);                                                            \
    }                                                                                              \
    static void check_##sentence(variant way)

/* The true weights and the moments. */
typedef struct {
    float of[ZF_PLANES][LONGEST];
} planes;

static planes decode(arrays *all, variant way, int64_t column) {
    planes found;
    for (zf_plane plane = 0; plane < ZF_PLANES; plane++)
        zf_decode_plane(state_of(all, way, column), plane, adam.epsilon, found.of[plane]);
    return found;
}

static double gradient(const arrays *all, zf_host_task task, int64_t position, int64_t at) {
    return task.has_accumulated * plain_from_e4m3(all->accumulator[at]) *
               all->accumulated_scales[position] +
           task.has_staged * plain_from_e4m3(all->staged[at]) * all->staged_scales[position] *
               task.clip;
}

/* One of the two neighbours of `exact`. `finest` is the gap between the format's least numbers. */
static void assert_rounded(double found, double exact, double finest, double scale) {
    double gap = scale == 0 ? 0 : scale * fmax(exp2(floor(log2(fabs(exact) / scale)) - 3), finest);
    assert_true(fabs(found - exact) <= 1.001 * gap);
}

static void check_update(arrays *before, arrays *after, variant way, zf_host_task task,
                         int64_t position) {
    int64_t n = way.length, column = column_of[position];
    planes old = decode(before, way, column), now = decode(after, way, column);
    zf_column_header header = after->headers[column];
    double squares = 0, total = before->squared_norms[column];
    for (int64_t i = 0; i < n; i++)
        squares += pow(gradient(before, task, position, position * n + i), 2);
    double ratio = task.steps == 1 ? 1 : fmin(total / squares, 16);
    double spread = task.steps == 1 ? 0 : fmax(0, total - ratio * squares) / (double)n;
    assert_true(header.look_ahead == (turns_hot[column] ? 0 : task.look_ahead));
    for (int64_t i = 0; i < n; i++) {
        double g = gradient(before, task, position, position * n + i);
        double m = now.of[ZF_FIRST_MOMENTS_PLANE][i], v = now.of[ZF_SECOND_MOMENTS_PLANE][i];
        assert_rounded(m, adam.beta1 * old.of[ZF_FIRST_MOMENTS_PLANE][i] + adam.gain1 * g, 0x1p-17,
                       header.first_scale);
        assert_rounded(v,
                       adam.beta2 * old.of[ZF_SECOND_MOMENTS_PLANE][i] +
                           adam.gain2 * (ratio * g * g + spread),
                       0x1p-31, header.second_scale);
        double u = m / (sqrt(v * adam.correction2) + adam.epsilon);
        double w = adam.keep * old.of[ZF_MASTER_PLANE][i] - adam.step * u;
        assert_true(fabs(now.of[ZF_MASTER_PLANE][i] - w) <=
                    0x1p-15 * fabs(w - header.look_ahead * u) + 2e-7 * (1 + fabs(u)));
    }
}

TEST(a_pass_follows_the_rule_to_within_one_rounding) {
    for (int64_t index = 0; index < ZF_COUNT(tasks); index++) {
        zf_host_task task = task_at(index);
        arrays before, after;
        fill(&before, way);
        after = before;
        run(&after, way, task);
        for (int64_t position = 0, n = way.length; position < COLD; position++) {
            for (int64_t at = position * n; !task.ends_window && at < (position + 1) * n; at++)
                assert_rounded(
                    gradient(&after, (zf_host_task){.has_accumulated = true}, position, at),
                    gradient(&before, task, position, at), 0x1p-17,
                    after.accumulated_scales[position]);
            if (task.ends_window && !task.only_rounds)
                check_update(&before, &after, way, task, position);
            if (task.ends_window)
                assert_memory_equal(after.weights + position * n,
                                    after.master + column_of[position] * n, (size_t)n * 2);
        }
        for (int64_t hot = 3; hot <= 5; hot += 2) {
            planes old = decode(&before, way, hot), now = decode(&after, way, hot);
            for (zf_plane plane = 0; plane < ZF_PLANES; plane++)
                assert_memory_equal(old.of[plane], now.of[plane], (size_t)way.length * 4);
        }
    }
}

TEST(the_last_task_leaves_the_true_weights_and_the_moments_as_they_were) {
    arrays before, after;
    fill(&before, way);
    after = before;
    run(&after, way, task_at(ZF_COUNT(tasks) - 1));
    assert_memory_equal(after.first, before.first, sizeof after.first);
    assert_memory_equal(after.second, before.second, sizeof after.second);
    for (int64_t position = 0; position < COLD; position++) {
        int64_t column = column_of[position];
        planes old = decode(&before, way, column), now = decode(&after, way, column);
        assert_true(after.headers[column].look_ahead == 0);
        for (int64_t i = 0; i < way.length; i++)
            assert_true(fabsf(now.of[0][i] - old.of[0][i]) <=
                        0x1p-15F * fabsf(old.of[0][i]) + 1e-7F);
    }
}

TEST(the_bits_do_not_depend_on_how_the_columns_are_cut_or_where_the_weights_go) {
    for (int64_t index = 0; index < ZF_COUNT(tasks); index++) {
        arrays whole, cut, before;
        fill(&before, way);
        whole = before;
        run(&whole, way, task_at(index));
        for (int64_t grain = 1; grain <= 3; grain++) {
            cut = before;
            run_in_grains(&cut, way, task_at(index), grain, false);
            assert_memory_equal(&cut, &whole, sizeof cut);
        }
        cut = before;
        run_in_grains(&cut, way, task_at(index), COLD, true);
        assert_memory_equal(cut.master, before.master, sizeof cut.master);
        assert_memory_equal(cut.remainders, whole.remainders, sizeof cut.remainders);
        for (int64_t position = 0; tasks[index].ends_window && position < COLD; position++)
            assert_memory_equal(cut.new_master + column_of[position] * way.length,
                                whole.master + column_of[position] * way.length,
                                (size_t)way.length * 2);
    }
}

/* With no gradient and no step, each new value is one product, which can be followed to the bit. */
TEST(every_instruction_set_rounds_as_the_definitions_do_with_the_columns_own_numbers) {
    arrays before, after;
    zf_host_task task = {.ends_window = true, .steps = 1, .adam = adam, .dither_key = 77};
    task.adam.step = 0;
    fill(&before, way);
    for (int64_t i = 0; i < way.length; i += 4) /* so small that fp16 has them as subnormals */
        before.master[i] = (uint16_t)((way.type == ZF_FP16 ? 1 : 0x3400) + 9 * i);
    after = before;
    run(&after, way, task);
    zf_column_header old = before.headers[0], now = after.headers[0];
    for (int64_t i = 0; i < way.length; i++) {
#define DRAW(use) zf_dither_at(zf_dither_of(task.dither_key, ZF_DITHER_##use, FIRST_PLACE), i)
        float m = adam.beta1 * zf_from_e4m3(before.first[i]) * old.first_scale / now.first_scale;
        float v = adam.beta2 * zf_from_e5m3(before.second[i]) * old.second_scale / now.second_scale;
        float w = zf_from_master(way.type, (zf_master){before.master[i], before.remainders[i]});
        zf_master master = zf_to_master(way.type, adam.keep * w, DRAW(MASTER));
        assert_int_equal(after.first[i], zf_to_e4m3(m, DRAW(FIRST_MOMENTS)));
        assert_int_equal(after.second[i], zf_to_e5m3(v, DRAW(SECOND_MOMENTS)));
        assert_int_equal(after.master[i], master.weight);
        assert_int_equal(after.remainders[i], master.remainder);
    }
}

/* Runs AdamW from weights of 1 on gradients that are all `size`, but for the first step's first. */
static void descend(arrays *all, zf_dtype type, int steps, double rate, float size, float outlier) {
    variant way = {zf_best_isa(), type, LONGEST};
    memset(all, 0, sizeof *all);
    for (int64_t i = 0; i < NUMBERS; i++)
        zf_from_floats(&all->master[i], type, &(float){1}, 1);
    for (int step = 1; step <= steps; step++) {
        float largest = step == 1 ? outlier : size, scale = zf_scale_for(largest);
        for (int64_t i = 0; i < NUMBERS; i++)
            all->staged[i] = zf_to_e4m3((i % LONGEST ? size : largest) / scale, ZF_NEAREST);
        for (int position = 0; position < COLD; position++)
            all->staged_scales[position] = scale;
        zf_adam_constants constants = {0.9F, 0.1F, 0.999F, 0.001F, 1, .epsilon = 1e-37F};
        constants.step = (float)(rate / (1 - pow(0.9, step)));
        constants.correction2 = (float)(1 / (1 - pow(0.999, step)));
        run(all, way,
            (zf_host_task){.has_staged = true,
                           .clip = 1,
                           .ends_window = true,
                           .steps = 1,
                           .adam = constants,
                           .look_ahead = 2 * constants.step,
                           .dither_key = zf_dither_key(2, step, 0)});
    }
}

static void assert_within(double found, double expected, double margin) {
    if (!(fabs(found - expected) <= margin))
        fail_msg("%g is not within %g of %g", found, margin, expected);
}

/* Without each column's first element. */
static double mean_of(arrays *all, zf_dtype type, zf_plane plane) {
    double sum = 0;
    for (int64_t position = 0; position < COLD; position++) {
        float values[LONGEST];
        zf_decode_plane(state_of(all, (variant){0, type, LONGEST}, column_of[position]), plane,
                        1e-37F, values);
        for (int64_t i = 1; i < LONGEST; i++)
            sum += values[i];
    }
    return sum / (COLD * (LONGEST - 1));
}

/* A step is a fifteenth of the bf16 master's last place, and there are enough to pass several
 * 16-bit numbers. A second moment moves by a hundredth of its own last place. */
static void steps_far_below_the_last_place_add_up(void **state) {
    (void)state;
    enum { STEPS = 6000 };
    for (zf_dtype type = ZF_BF16; type <= ZF_FP16; type++) {
        arrays all;
        descend(&all, type, STEPS, 1e-6, 0x1p-10F, 0x1p-10F);
        assert_within(1 - mean_of(&all, type, ZF_MASTER_PLANE), STEPS * 1e-6, STEPS * 2e-8);
        assert_within(mean_of(&all, type, ZF_SECOND_MOMENTS_PLANE) * 0x1p20, 1, 0.02);
    }
}

static void an_outlier_stops_no_other_element_and_the_scale_comes_down_again(void **state) {
    (void)state;
    arrays all;
    descend(&all, ZF_BF16, 200, 1e-3, 0x1p-16F, 0x1p-3F);
    assert_within(1 - mean_of(&all, ZF_BF16, ZF_MASTER_PLANE), 0.2, 0.004);
    assert_true(all.headers[0].first_scale <= 0x1p-15F);
}

static void gradients_of_any_size_move_a_weight_no_further_than_adam_does(void **state) {
    (void)state;
    for (int power = -149; power <= 60; power += 11) {
        arrays all;
        descend(&all, ZF_BF16, 10, 1e-2, ldexpf(1, power), ldexpf(1, power));
        double moved = 1 - mean_of(&all, ZF_BF16, ZF_MASTER_PLANE);
        assert_true(moved <= 0.102 && moved >= (power > -50 ? 0.098 : 0));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_pass_follows_the_rule_to_within_one_rounding),
        cmocka_unit_test(the_last_task_leaves_the_true_weights_and_the_moments_as_they_were),
        cmocka_unit_test(the_bits_do_not_depend_on_how_the_columns_are_cut_or_where_the_weights_go),
        cmocka_unit_test(
            every_instruction_set_rounds_as_the_definitions_do_with_the_columns_own_numbers),
        cmocka_unit_test(steps_far_below_the_last_place_add_up),
        cmocka_unit_test(an_outlier_stops_no_other_element_and_the_scale_comes_down_again),
        cmocka_unit_test(gradients_of_any_size_move_a_weight_no_further_than_adam_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* The compact formats, an element and a column at a time, against their definitions. */
#include "../support/scratch.h"

#include <float.h>

#include "../support/formats.h"
#include "base/compact.h"
#include "base/integers.h"
#include "base/memory.h"
#include "base/random.h"
#include "optim/column_state.h"

static float weight_of(zf_dtype type, uint16_t bits) {
    float weight;
    zf_to_floats(&weight, &bits, type, 1);
    return weight;
}

/* Of either sign, with every mantissa, from 2^least up to 2^most. */
static float any_number(zf_random *random, int least, int most) {
    float mantissa = 1 + (float)zf_random_below(random, 1 << 23) * 0x1p-23F;
    return ldexpf(zf_random_below(random, 2) ? mantissa : -mantissa,
                  least + (int)zf_random_below(random, most - least));
}

static void every_byte_has_its_number_and_keeps_it_whatever_is_drawn(void **state) {
    (void)state;
    static const uint32_t draws[] = {0, ZF_NEAREST, UINT32_MAX};
    for (int byte = 0; byte < 256; byte++) {
        assert_true(zf_from_e4m3((uint8_t)byte) == plain_from_e4m3((uint8_t)byte));
        assert_true(zf_from_e5m3((uint8_t)byte) == plain_from_e5m3((uint8_t)byte));
        for (int64_t i = 0; i < ZF_COUNT(draws); i++) {
            assert_int_equal(zf_to_e4m3(zf_from_e4m3((uint8_t)byte), draws[i]), byte);
            assert_int_equal(zf_to_e5m3(zf_from_e5m3((uint8_t)byte), draws[i]), byte);
        }
    }
    assert_true(zf_from_e5m3(zf_to_e5m3(0, 0)) == 0x1p-31F);
}

static void a_remainder_counts_256ths_of_the_way_to_the_next_weight(void **state) {
    (void)state;
    for (zf_dtype type = ZF_BF16; type <= ZF_FP16; type++)
        for (uint16_t bits = 1; isfinite(weight_of(type, bits + 1)); bits++)
            for (int rest = -128; rest < 128; rest += 51) {
                zf_master master = {(uint16_t)(bits | (bits % 3 == 0) << 15), (int8_t)rest};
                double weight = weight_of(type, master.weight);
                double next = weight_of(type, (uint16_t)(master.weight + (rest < 0 ? -1 : 1)));
                float value = zf_from_master(type, master);
                assert_true(value == weight + (next - weight) * abs(rest) / 256);
                zf_master again = zf_to_master(type, value, UINT32_MAX);
                assert_true(again.weight == master.weight && again.remainder == rest);
            }
}

/* The mean is over draws that are spread evenly, so what is left is the bias alone. */
static void stochastic_rounding_is_unbiased(void **state) {
    (void)state;
    enum { DRAWS = 1 << 12 };
    zf_random random = zf_random_start(3, 0);
    for (int trial = 0; trial < 200; trial++) {
        float x = any_number(&random, -26, -1), positive = fabsf(any_number(&random, -31, -1));
        double first = 0, second = 0, bf16 = 0, fp16 = 0;
        for (uint32_t draw = 0; draw < DRAWS; draw++) {
            first += zf_from_e4m3(zf_to_e4m3(x, draw << 4));
            second += zf_from_e5m3(zf_to_e5m3(positive, draw << 20));
            bf16 += zf_from_master(ZF_BF16, zf_to_master(ZF_BF16, x, draw << 20));
            fp16 += zf_from_master(ZF_FP16, zf_to_master(ZF_FP16, x, draw << 20));
        }
        assert_true(fabs(first / DRAWS - x) <= fmax(fabs((double)x), 0x1p-14) * 0x1p-11);
        assert_true(fabs(second / DRAWS - positive) <= positive * 0x1p-15);
        assert_true(bf16 / DRAWS == x);
        assert_true(fabs(fp16 / DRAWS - x) <= (fabsf(x) < 0x1p-14F ? 0x1p-38 : 0));
    }
}

static void a_weight_beyond_fp16_becomes_infinite(void **state) {
    (void)state;
    static const float too_large[] = {65520, -65536, 1e30F, -INFINITY, NAN};
    for (int64_t i = 0; i < ZF_COUNT(too_large); i++)
        assert_true(isinf(weight_of(ZF_FP16, zf_to_master(ZF_FP16, too_large[i], ~0U).weight)));
    assert_true(weight_of(ZF_FP16, zf_to_master(ZF_FP16, 65519, ~0U).weight) == 65504);
}

static void a_scale_is_the_least_power_of_two_that_leaves_room(void **state) {
    (void)state;
    static const float bounds[] = {0, FLT_TRUE_MIN, FLT_MIN, 0x1p-89F, 1, 1.7499F, 1.75F, 1e38F};
    for (int64_t i = 0; i < ZF_COUNT(bounds); i++)
        assert_true(zf_scale_for(bounds[i]) == plain_scale(bounds[i]));
    assert_true(isnan(zf_scale_for(FLT_MAX)) && isnan(zf_scale_for(INFINITY)));
    assert_true(isnan(zf_scale_for(NAN)) && isnan(zf_scale_for(zf_float_of(UINT32_MAX))));
}

/* Over many steps, two coins that are tossed by these numbers agree half of the time. */
static void the_numbers_of_other_elements_columns_uses_and_steps_are_independent(void **state) {
    (void)state;
    enum { STEPS = 1 << 14, SPREAD = 64 /* its square root, halved */ };
    static const struct {
        int64_t seed, step, pass, use, column, element;
    } others[] = {{.seed = 1},   {.step = 1},    {.pass = 1},     {.use = 1},
                  {.column = 1}, {.element = 1}, {.element = 32}, {.element = 4096}};
    for (int64_t i = 0; i < ZF_COUNT(others); i++)
        for (int top_bit = 15; top_bit < 32; top_bit += 16) {
            int64_t heads = 0, agreements = 0;
            for (int64_t step = 0; step < STEPS; step++) {
                uint64_t key =
                    zf_dither_key((uint64_t)others[i].seed, step + others[i].step, others[i].pass);
                uint32_t one = zf_dither_at(zf_dither_of(zf_dither_key(0, step, 0), 0, 0), 0);
                uint32_t other =
                    zf_dither_at(zf_dither_of(key, (zf_dither_use)others[i].use, others[i].column),
                                 others[i].element);
                heads += other >> top_bit & 1;
                agreements += ~(one ^ other) >> top_bit & 1;
            }
            assert_in_range(heads, STEPS / 2 - 4 * SPREAD, STEPS / 2 + 4 * SPREAD);
            assert_in_range(agreements, STEPS / 2 - 4 * SPREAD, STEPS / 2 + 4 * SPREAD);
        }
}

enum { LENGTH = 4096 };

typedef struct {
    uint16_t weights[LENGTH];
    int8_t remainders[LENGTH];
    uint8_t first[LENGTH], second[LENGTH];
    zf_column_header header;
} stored_column;

static zf_column_state column_of(stored_column *it, zf_dtype type) {
    return (zf_column_state){
        type, LENGTH, {it->weights, it->remainders, it->first, it->second}, &it->header};
}

/* A third of the values lie on, or a float beside, the middle between two 16-bit numbers. */
static void a_master_rounds_to_the_same_16_bits_before_and_after_it_is_stored(void **state) {
    (void)state;
    zf_random random = zf_random_start(4, 0);
    for (zf_dtype type = ZF_BF16; type <= ZF_FP16; type++) {
        float values[LENGTH], back[LENGTH];
        uint16_t rounded[LENGTH];
        stored_column it = {.header.look_ahead = 1};
        for (int64_t i = 0; i < LENGTH; i++)
            values[i] = any_number(&random, -27, 15);
        zf_from_floats(rounded, type, values, LENGTH);
        for (int64_t i = 0; i < LENGTH; i += 3) {
            float middle = (weight_of(type, rounded[i]) + weight_of(type, rounded[i] + 1)) / 2;
            values[i] = zf_float_of(zf_bits_of(middle) + (uint32_t)(i / 3 % 3) - 1);
        }
        zf_encode_plane(column_of(&it, type), ZF_MASTER_PLANE, values);
        zf_decode_plane(column_of(&it, type), ZF_MASTER_PLANE, 1e-8F, back);
        zf_from_floats(rounded, type, values, LENGTH);
        assert_memory_equal(it.weights, rounded, sizeof rounded);
        zf_from_floats(rounded, type, back, LENGTH);
        assert_memory_equal(it.weights, rounded, sizeof rounded);
        for (int64_t i = 0; i < LENGTH; i++)
            assert_true(fabsf(back[i] - values[i]) <=
                        (type == ZF_BF16 ? fabsf(values[i]) * 0x1.1p-15F
                                         : fmaxf(fabsf(values[i]), 0x1p-14F) * 0x1.1p-18F));
    }
}

static void moments_keep_four_bits_beside_an_outlier_and_zeros_stay_zeros(void **state) {
    (void)state;
    zf_random random = zf_random_start(5, 0);
    float values[LENGTH] = {0}, back[LENGTH];
    stored_column it;
    for (zf_plane plane = ZF_FIRST_MOMENTS_PLANE; plane < ZF_PLANES; plane++) {
        memset(values, 0, sizeof values);
        zf_encode_plane(column_of(&it, ZF_BF16), plane, values);
        zf_decode_plane(column_of(&it, ZF_BF16), plane, 0, back);
        assert_memory_equal(back, values, sizeof back);

        bool is_first = plane == ZF_FIRST_MOMENTS_PLANE;
        for (int64_t i = 0; i < LENGTH; i++)
            values[i] =
                is_first ? any_number(&random, -34, -30) : fabsf(any_number(&random, -51, -40));
        values[7] = 0x1p-20F;
        zf_encode_plane(column_of(&it, ZF_BF16), plane, values);
        zf_decode_plane(column_of(&it, ZF_BF16), plane, 0, back);
        for (int64_t i = 0; i < LENGTH; i++)
            assert_true(fabsf(back[i] - values[i]) <= fabsf(values[i]) / 16);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_byte_has_its_number_and_keeps_it_whatever_is_drawn),
        cmocka_unit_test(a_remainder_counts_256ths_of_the_way_to_the_next_weight),
        cmocka_unit_test(stochastic_rounding_is_unbiased),
        cmocka_unit_test(a_weight_beyond_fp16_becomes_infinite),
        cmocka_unit_test(a_scale_is_the_least_power_of_two_that_leaves_room),
        cmocka_unit_test(the_numbers_of_other_elements_columns_uses_and_steps_are_independent),
        cmocka_unit_test(a_master_rounds_to_the_same_16_bits_before_and_after_it_is_stored),
        cmocka_unit_test(moments_keep_four_bits_beside_an_outlier_and_zeros_stay_zeros),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

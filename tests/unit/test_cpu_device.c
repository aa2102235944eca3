/* The CPU device's streams, and the host optimizer's kernel against the rule in double precision,
 * in every build that this processor runs. */
#include "../support/scratch.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/random.h"
#include "device/cpu/device.h"
#include "optim/host_adam.h"
#include "optim/window.h"

static zf_host *host;
static zf_pool *pool;
static zf_random draws;

static int start_pool(void **state) {
    (void)state;
    zf_error error;
    host = zf_host_open(&error);
    pool = host ? zf_pool_start(host, 3, 1, &error) : NULL;
    return pool == NULL;
}

static int stop_pool(void **state) {
    (void)state;
    zf_pool_stop(pool);
    zf_host_close(host);
    return 0;
}

/* Of exactly the size needed, so that a sanitizer sees any access past a ragged end. */
static void *random_numbers(zf_dtype type, int64_t count) {
    void *numbers = zf_calloc(count, (size_t)zf_dtype_bytes(type));
    for (int64_t i = 0; i < count; i++)
        zf_from_floats(zf_element(numbers, type, i), type, &(float){zf_random_normal(&draws)}, 1);
    return numbers;
}

static double number(const void *numbers, zf_dtype type, int64_t index) {
    float value;
    zf_to_floats(&value, zf_element(numbers, type, index), type, 1);
    return value;
}

/* `slack` allows for fp32 arithmetic; bf16 adds one rounding. */
static void assert_near(double found, double expected, zf_dtype type, double slack) {
    if (!(fabs(found - expected) <= slack + (type == ZF_BF16 ? 0x1p-8 * fabs(expected) : 0)))
        fail_msg("found %.9g, expected %.9g", found, expected);
}

static void streams_are_ordered_by_events_however_they_are_delayed(void **state) {
    (void)state;
    zf_device *device = zf_cpu_device_open(host, pool, zf_best_isa());
    zf_event *filled = device->new_event(device), *emptied = device->new_event(device);
    int64_t sent[100], received[100], slot;
    device->record(device, ZF_DOWNLOAD_STREAM, emptied);
    for (int i = 0; i < 100; i++) {
        sent[i] = i;
        device->wait(device, ZF_UPLOAD_STREAM, emptied);
        device->upload(device, ZF_UPLOAD_STREAM, &slot, &sent[i], sizeof slot);
        device->record(device, ZF_UPLOAD_STREAM, filled);
        device->wait(device, ZF_DOWNLOAD_STREAM, filled);
        device->download(device, ZF_DOWNLOAD_STREAM, &received[i], &slot, sizeof slot);
        device->record(device, ZF_DOWNLOAD_STREAM, emptied);
    }
    device->await(device, emptied);
    assert_memory_equal(received, sent, sizeof sent);
    assert_true(device->seconds_between(device, filled, emptied) >= 0);
    device->close(device);
}

enum { LENGTH = 37, STEPS = 3, LAST_STEP = 7 };
static const zf_adamw adamw = {.beta1 = 0.9, .beta2 = 0.99, .epsilon = 1e-8, .weight_decay = 0.1};
static const double rate_sum = 0.03;

/* The rule as the manual states it, for moments that start at zero. */
static double updated_weight(double weight, double g, double squares, double squared_norm) {
    double r = fmin(squared_norm / squares, 16),
           q = r * g * g + fmax(0, squared_norm - r * squares) / LENGTH;
    double m = (1 - pow(adamw.beta1, STEPS)) * g / STEPS / (1 - pow(adamw.beta1, LAST_STEP));
    double v = (1 - pow(adamw.beta2, STEPS)) * q / STEPS / (1 - pow(adamw.beta2, LAST_STEP));
    return weight * (1 - rate_sum * adamw.weight_decay) - rate_sum * m / (sqrt(v) + adamw.epsilon);
}

static void check_window(zf_isa isa, zf_dtype type, float squared_norm) {
    float first_moments[LENGTH] = {0}, second_moments[LENGTH] = {0};
    zf_host_adam_op pass = {
        .task = {.has_accumulated = true,
                 .has_staged = true,
                 .clip = 0.5F,
                 .ends_window = true,
                 .steps = STEPS,
                 .adam = zf_window_constants(&adamw, (zf_window){STEPS, rate_sum}, LAST_STEP)},
        .type = type,
        .columns = 1,
        .length = LENGTH,
        .column_of = &(int32_t){0},
        .staging = random_numbers(type, LENGTH),
        .accumulator = random_numbers(ZF_FP32, LENGTH),
        .squared_norms = &squared_norm,
        .state.master = random_numbers(ZF_FP32, LENGTH),
        .state.first_moments = first_moments,
        .state.second_moments = second_moments,
    };
    pass.weights = pass.staging;
    double g[LENGTH], expected[LENGTH], squares = 0;
    for (int i = 0; i < LENGTH; i++) {
        g[i] = number(pass.accumulator, ZF_FP32, i) + 0.5 * number(pass.staging, type, i);
        squares += g[i] * g[i];
    }
    for (int i = 0; i < LENGTH; i++)
        expected[i] =
            updated_weight(number(pass.state.master, ZF_FP32, i), g[i], squares, squared_norm);
    zf_pool_submit(pool, ZF_HOST_LANE, ZF_SIMD_FOR(isa, zf_host_adam)(&pass), &pass, sizeof pass);
    zf_pool_await(pool, zf_pool_ticket(pool, ZF_HOST_LANE));
    for (int i = 0; i < LENGTH; i++) {
        assert_near(number(pass.state.master, ZF_FP32, i), expected[i], ZF_FP32, 1e-6);
        assert_near(number(pass.staging, type, i), expected[i], type, 1e-6);
    }
    free(pass.staging), free(pass.accumulator), free(pass.state.master);
}

static void a_window_update_follows_the_rule_below_and_above_the_cap(void **state) {
    (void)state;
    for (zf_isa isa = ZF_BASELINE; isa <= zf_best_isa(); isa++) {
        for (zf_dtype type = ZF_FP32; type <= ZF_BF16; type++) {
            check_window(isa, type, LENGTH);
            check_window(isa, type, 100 * LENGTH);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(streams_are_ordered_by_events_however_they_are_delayed),
        cmocka_unit_test(a_window_update_follows_the_rule_below_and_above_the_cap),
    };
    return cmocka_run_group_tests(tests, start_pool, stop_pool);
}

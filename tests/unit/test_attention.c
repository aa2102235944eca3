/* What the operator cases cannot show of attention, since their reference shares its masks and its
 * calculus: that dropout's masks are fair, and that backward is the derivative of forward. */
#include "../support/scratch.h"

#include <math.h>

#include "base/memory.h"
#include "base/random.h"
#include "device/cpu/kernels.h"

static const float rate = 0.1F;

typedef struct {
    int key, record, head, query, key_position;
} pair;

/* 1 if dropped, less its mean, in standard deviations. */
static double surprise(pair at) {
    zf_dither head = zf_dropout_head((uint64_t)at.key, at.record, at.head);
    uint32_t bits = zf_dropout_pair(head, at.query, at.key_position);
    ZF_SCRAMBLE(bits);
    return ((bits < zf_dropout_threshold(rate)) - (double)rate) / sqrt(rate * (1.0 - rate));
}

/* Each sum has the variance SIDE^2, and must lie within five deviations. */
static void a_pair_is_dropped_at_the_rate_whatever_befalls_its_neighbours(void **state) {
    (void)state;
    enum { SIDE = 256 };
    static const pair steps[] = {{.key = 1},   {.record = 1},       {.head = 1},
                                 {.query = 1}, {.key_position = 1}, {.query = 1, .key_position = 1},
                                 {.query = 8}, {.key_position = 64}};
    for (int head = 0; head < 8; head++) {
        double sum = 0, products[ZF_COUNT(steps)] = {0};
        for (int i = 0; i < SIDE * SIDE; i++) {
            pair at = {7, 3, head, i / SIDE, i % SIDE};
            double own = surprise(at);
            sum += own;
            for (const pair *by = steps; by < steps + ZF_COUNT(steps); by++)
                products[by - steps] +=
                    own *
                    surprise((pair){at.key + by->key, at.record + by->record, head + by->head,
                                    at.query + by->query, at.key_position + by->key_position});
        }
        assert_true(fabs(sum) < 5 * SIDE);
        for (int64_t i = 0; i < ZF_COUNT(steps); i++)
            assert_true(fabs(products[i]) < 5 * SIDE);
    }
}

enum { TOKENS = 6, HEADS = 2, SIZE = 3, COUNT = TOKENS * HEADS * SIZE };
enum { Q, K, V, SINKS, INPUTS };

static float inputs[INPUTS][COUNT], gradients[INPUTS][COUNT], out[COUNT], d_out[COUNT];

static void run(const zf_op *op) {
    static _Alignas(64) float scratch[ZF_SCRATCH_FLOATS];
    zf_cpu_attention_job job = {op->as.attention_backward, .starts = {0, TOKENS}};
    zf_work work = ZF_SIMD_FOR(zf_best_isa(), zf_cpu_work)(op);
    work.run(op->kind == ZF_OP_sinks_backward ? (const void *)&op->as : &job, 0, work.items,
             scratch);
}

static double loss_of(const zf_attention_op *op) {
    run(&(zf_op){ZF_OP_attention, .as.attention = *op});
    double loss = 0;
    for (int i = 0; i < COUNT; i++)
        loss += (double)out[i] * d_out[i];
    return loss;
}

static void the_gradients_are_the_slopes_of_forward_with_every_option(void **state) {
    (void)state;
    zf_random random = zf_random_start(1, 0);
    for (int i = 0; i < COUNT; i++) {
        d_out[i] = zf_random_normal(&random);
        for (int input = 0; input < INPUTS; input++)
            inputs[input][i] = zf_random_normal(&random);
    }
    float logsumexp[TOKENS * HEADS], workspace[COUNT];
    zf_attention_op op = {ZF_FP32,
                          1,
                          TOKENS,
                          HEADS,
                          HEADS,
                          SIZE,
                          .window = TOKENS,
                          .q = inputs[Q],
                          inputs[K],
                          inputs[V],
                          HEADS * SIZE,
                          HEADS * SIZE,
                          HEADS * SIZE,
                          out,
                          logsumexp,
                          workspace,
                          .scale = 0.7F,
                          .is_bidirectional = true,
                          .cap = 1.5F,
                          .sinks = inputs[SINKS],
                          .dropout = 0.3F,
                          .records = (int32_t[TOKENS]){0}};
    loss_of(&op);
    run(&(zf_op){
        ZF_OP_attention_backward,
        .as.attention_backward = {op, d_out, gradients[Q], gradients[K], .d_v = gradients[V]}});
    run(&(zf_op){ZF_OP_sinks_backward,
                 .as.sinks_backward = {ZF_FP32, TOKENS, HEADS, SIZE, op.sinks, out, d_out,
                                       logsumexp, .d_sinks = gradients[SINKS]}});
    const float step = 0x1p-7F;
    for (int input = 0; input < INPUTS; input++)
        for (int i = 0; i < (input == SINKS ? HEADS : COUNT); i++) {
            float *x = &inputs[input][i], middle = *x;
            *x = middle + step;
            double above = loss_of(&op);
            *x = middle - step;
            double below = loss_of(&op);
            *x = middle;
            assert_true(fabs((above - below) / (2 * step) - gradients[input][i]) < 5e-4);
        }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_pair_is_dropped_at_the_rate_whatever_befalls_its_neighbours),
        cmocka_unit_test(the_gradients_are_the_slopes_of_forward_with_every_option),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

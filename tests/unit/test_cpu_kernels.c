/* What the operator cases cannot show of the CPU device's kernels: that the number of threads
 * changes no bit, and the ways that only large buffers take. */
#include "../support/scratch.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/random.h"
#include "device/cpu/kernels.h"

static _Alignas(64) float scratch[ZF_SCRATCH_FLOATS];
static zf_random draws;

static void execute(zf_work work, const void *arguments) {
    for (int64_t begin = 0, end; begin < work.items; begin = end) {
        end = begin + work.grain < work.items ? begin + work.grain : work.items;
        work.run(arguments, begin, end, scratch);
    }
}

static void run(zf_isa isa, const zf_op *op) {
    execute(ZF_SIMD_FOR(isa, zf_cpu_work)(op), &op->as);
}

static void *random_numbers(zf_dtype type, int64_t count) {
    float *numbers = ZF_NEW(float, count);
    for (int64_t i = 0; i < count; i++)
        numbers[i] = (float)(zf_random_below(&draws, 2001) - 1000) / 999;
    zf_from_floats(numbers, type, numbers, count);
    return numbers;
}

static void check_cuts(zf_isa isa, zf_dtype type, bool transpose_b) {
    enum { M = 70, N = 150, K = 501 };
    void *a = random_numbers(type, M * K), *b = random_numbers(type, K * N);
    void *whole = zf_calloc(M, sizeof(float[N])), *cut = zf_calloc(M, sizeof(float[N]));
    zf_op op = {ZF_OP_gemm, .as.gemm = {type, ZF_FP32, M, N, K, a, b, .transpose_b = transpose_b,
                                        .bias = b, .c = whole, .scale = 0.3F, .threads = 1}};
    run(isa, &op);
    op.as.gemm.c = cut;
    for (op.as.gemm.threads = 2; op.as.gemm.threads < 100; op.as.gemm.threads *= 3) {
        assert_true(ZF_SIMD_FOR(isa, zf_cpu_work)(&op).items > 1);
        run(isa, &op);
        assert_memory_equal(cut, whole, sizeof(float) * M * N);
        memset(cut, 0, sizeof(float) * M * N);
    }
    op.as.gemm.threads = 1;
    for (op.as.gemm.m = 1; op.as.gemm.m < M; op.as.gemm.m *= 3) {
        run(isa, &op);
        assert_memory_equal(cut, whole, sizeof(float[N]) * (size_t)op.as.gemm.m);
    }
    free(a), free(b), free(whole), free(cut);
}

static void a_product_is_the_same_for_any_number_of_threads_and_rows(void **state) {
    (void)state;
    for (zf_isa isa = ZF_BASELINE; isa <= zf_best_isa(); isa++)
        for (zf_dtype type = ZF_FP32; type <= ZF_BF16; type++)
            for (int transposed = 0; transposed < 2; transposed++)
                check_cuts(isa, type, transposed);
}

enum { COLUMNS = 261, LENGTH = 1040, COLUMN_BYTES = 4 * LENGTH, BYTES = COLUMNS * COLUMN_BYTES };

/* The test's own arrays, which each way of moving them must fill from `skew` bytes on. */
static _Alignas(64) char source[BYTES], target[BYTES + 128];
static int32_t reversed[COLUMNS];

static int fill_source(void **state) {
    (void)state;
    void *numbers = random_numbers(ZF_FP32, BYTES / 4);
    memcpy(source, numbers, BYTES);
    free(numbers);
    for (int32_t i = 0; i < COLUMNS; i++)
        reversed[i] = COLUMNS - 1 - i;
    return 0;
}

static void check_target(int64_t skew, const int32_t *order) {
    static const char untouched[128];
    for (int64_t i = 0; i < COLUMNS; i++)
        assert_int_equal(memcmp(target + skew + i * COLUMN_BYTES,
                                source + (order ? order[i] : i) * COLUMN_BYTES, COLUMN_BYTES),
                         0);
    assert_memory_equal(target, untouched, (size_t)skew);
    assert_memory_equal(target + skew + BYTES, untouched, sizeof untouched - (size_t)skew);
    memset(target, 0, sizeof target);
}

static void large_buffers_arrive_whole_however_they_are_aligned(void **state) {
    (void)state;
    float norms[COLUMNS];
    for (zf_isa isa = ZF_BASELINE; isa <= zf_best_isa(); isa++) {
        for (int64_t skew = 0; skew <= 20; skew += 20) {
            zf_cpu_copy copy = {target + skew, source, BYTES};
            execute(ZF_SIMD_FOR(isa, zf_cpu_copy_work)(&copy), &copy);
            check_target(skew, NULL);
            run(isa, &(zf_op){ZF_OP_move_columns, .as.move_columns = {.columns = COLUMNS,
                                                                      .column_bytes = COLUMN_BYTES,
                                                                      .from = source,
                                                                      .from_index = reversed,
                                                                      .to = copy.to}});
            check_target(skew, reversed);
            run(isa, &(zf_op){ZF_OP_split_columns, .as.split_columns = {.type = ZF_FP32,
                                                                        .columns = COLUMNS,
                                                                        .length = LENGTH,
                                                                        .gradient = (void *)source,
                                                                        .order = reversed,
                                                                        .norms = norms,
                                                                        .cold = copy.to}});
            check_target(skew, reversed);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_product_is_the_same_for_any_number_of_threads_and_rows),
        cmocka_unit_test(large_buffers_arrive_whole_however_they_are_aligned),
    };
    return cmocka_run_group_tests(tests, fill_source, NULL);
}

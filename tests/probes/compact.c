/* compact bf16|fp16 COLUMNS LENGTH INTERVAL STEPS RATE: optimizes one matrix, all of it cold, on
 * compact state, with the CPU device's split and the host's kernel. It reads the fp32 weights and
 * then each step's gradient from standard input. It writes the columns' headers, 16-bit weights,
 * remainders and both moments, and then the true weights. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/dither.h"
#include "base/memory.h"
#include "device/cpu/kernels.h"
#include "optim/window.h"

enum { FIRST_PLACE = 1000 };
static const float clip = 0.75F;

static void run(zf_work work, const void *arguments) {
    work.run(arguments, 0, work.items, NULL);
}

static zf_column_state column_state(const zf_host_adam_op *op, int64_t column) {
    int64_t at = column * op->length;
    return (zf_column_state){op->type,
                             op->length,
                             {(uint16_t *)op->state.master + at, op->state.remainders + at,
                              (uint8_t *)op->state.first_moments + at,
                              (uint8_t *)op->state.second_moments + at},
                             &op->headers[column]};
}

int main(int count, char **words) {
    ZF_REQUIRE(count == 7);
    int64_t columns = strtoll(words[2], NULL, 10), length = strtoll(words[3], NULL, 10);
    int64_t interval = strtoll(words[4], NULL, 10), steps = strtoll(words[5], NULL, 10);
    int64_t size = columns * length;
    zf_job job = {.seed = 7,
                  .adamw = {.beta1 = 0.9, .beta2 = 0.999, .epsilon = 1e-8, .weight_decay = 0.1},
                  .strategy.offload = ZF_OFFLOAD_ZENFLOW,
                  .zenflow = {.update_interval = interval, .overlap = true, .looks_ahead = true}};
    float *values = ZF_NEW(float, size + 4 * columns), *norms = values + size;
    float *window_norms = norms + columns, *scales = window_norms + columns;
    uint8_t *bytes = ZF_NEW(uint8_t, 7 * size);
    int32_t *order = ZF_NEW(int32_t, columns);
    zf_host_adam_op op = {
        .type = strcmp(words[1], "fp16") == 0 ? ZF_FP16 : ZF_BF16,
        .is_compact = true,
        .columns = columns,
        .length = length,
        .first_place = FIRST_PLACE,
        .column_of = order,
        .staging = bytes + 5 * size,
        .accumulator = bytes + 6 * size,
        .staged_scales = scales,
        .accumulated_scales = scales + columns,
        .squared_norms = window_norms,
        .headers = ZF_NEW(zf_column_header, columns),
        .state = {bytes, (int8_t *)bytes + 2 * size, bytes + 3 * size, bytes + 4 * size}};
    ZF_REQUIRE(fread(values, sizeof *values, (size_t)size, stdin) == (size_t)size);
    for (int64_t column = 0; column < columns; column++) {
        order[column] = (int32_t)(columns - 1 - column);
        zf_encode_plane(column_state(&op, column), ZF_MASTER_PLANE, values + column * length);
    }

    zf_unit_progress progress = {.has_gradient = true, .clip = clip};
    for (int64_t step = 1; step <= steps; step++) {
        ZF_REQUIRE(fread(values, sizeof *values, (size_t)size, stdin) == (size_t)size);
        zf_op split = {
            ZF_OP_split_columns,
            .as.split_columns = {op.type, columns, 0, length, values, order, norms,
                                 .cold = op.staging, .cold_scales = scales,
                                 .dither_key = zf_dither_key((uint64_t)job.seed, step, 0),
                                 .first_place = FIRST_PLACE}};
        run(ZF_SIMD_FOR(zf_best_isa(), zf_cpu_work)(&split), &split.as);
        for (int64_t column = 0; column < columns; column++)
            window_norms[column] = (progress.window.steps > 0 ? window_norms[column] : 0) +
                                   clip * clip * norms[column];
        progress.window.steps++;
        progress.window.rate_sum += strtod(words[6], NULL);
        progress.ends_window = progress.window.steps == interval;
        op.task = zf_window_task(&job, &progress, step, zf_extra_momentum_steps(&job, steps), true);
        run(ZF_SIMD_FOR(zf_best_isa(), zf_host_adam)(&op), &op);
        if (progress.ends_window)
            progress.window = (zf_window){0};
    }

    for (int64_t column = 0; column < columns; column++)
        zf_decode_plane(column_state(&op, column), ZF_MASTER_PLANE, (float)job.adamw.epsilon,
                        values + column * length);
    fwrite(op.headers, sizeof *op.headers, (size_t)columns, stdout);
    fwrite(bytes, 5, (size_t)size, stdout);
    fwrite(values, sizeof *values, (size_t)size, stdout);
    free(values), free(bytes), free(order), free(op.headers);
    return 0;
}

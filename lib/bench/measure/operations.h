/* Each operation of the device, in the shapes that one micro-batch of a model gives it. */
#ifndef ZF_BENCH_MEASURE_OPERATIONS_H
#define ZF_BENCH_MEASURE_OPERATIONS_H

#include "bench/measure/fixture.h"
#include "layout/layout.h"

typedef struct {
    const zf_job *job;
    const zf_layout *layout;
    int64_t tokens;
    int64_t sequences; /* those that one launch of attention takes, and their lengths */
    int32_t lengths[ZF_MOST_SEQUENCES];
    bool fuses_attention;
    const char *only; /* names, with commas between; NULL for all */
} zf_micro_batch;

/* Every operation's name, after a "|". */
#define ZF_BAR_AND_NAME(name) "|" #name
#define ZF_OP_NAMES ZF_OPS(ZF_BAR_AND_NAME)

/* Appends the rows of a "zf.kernels/1" document, without their rates. */
bool zf_time_operations(zf_fixture *fixture, const zf_micro_batch *batch, json_t *rows,
                        zf_error *error);

#endif

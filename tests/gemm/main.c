/* usage: gemm TOKENS INPUTS OUTPUTS
 *
 * Times a linear layer's three fp32 GEMMs on the CPU device and in OpenBLAS, in turn and on all
 * cores, and prints each turn's GFLOP/s as JSON. As in training, the weights come from memory. */
#include <cblas.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/integers.h"
#include "device/cpu/device.h"

enum { TURNS = 5, WEIGHT_FLOATS = 64 << 20, TURN_MEGA_MULTIPLY_ADDS = 12000 };

typedef struct {
    int64_t tokens, inputs, outputs;
    int64_t copies, next_copy; /* of the weights */
    float *weights, *d_weights, *in, *d_in, *out, *d_out;
} layer;

/* A NULL device stands for OpenBLAS. */
static void multiply(zf_device *device, zf_gemm_op op) {
    if (device) {
        device->launch(device, &(zf_op){ZF_OP_gemm, .as.gemm = op});
        return;
    }
    cblas_sgemm(CblasRowMajor, op.transpose_a ? CblasTrans : CblasNoTrans,
                op.transpose_b ? CblasTrans : CblasNoTrans, (blasint)op.m, (blasint)op.n,
                (blasint)op.k, 1, op.a, (blasint)zf_a_stride(&op), op.b,
                (blasint)(op.transpose_b ? op.k : op.n), 0, op.c, (blasint)op.n);
}

static const float *next_weights(layer *of) {
    return of->weights + of->next_copy++ % of->copies * of->inputs * of->outputs;
}

static double time_turn(zf_device *device, layer *of) {
    int64_t t = of->tokens, i = of->inputs, o = of->outputs;
    int64_t passes = zf_divide_up(TURN_MEGA_MULTIPLY_ADDS * INT64_C(1000000), 3 * t * i * o);
    usleep(100000); /* the other's threads spin for a while */
    double start = zf_clock_seconds();
    for (int64_t pass = 0; pass < passes; pass++) {
        multiply(
            device,
            (zf_gemm_op){.m = t, .n = o, .k = i, .a = of->in, .b = next_weights(of), .c = of->out});
        multiply(device, (zf_gemm_op){.m = i,
                                      .n = o,
                                      .k = t,
                                      .a = of->in,
                                      .transpose_a = true,
                                      .b = of->d_out,
                                      .c = of->d_weights});
        multiply(device, (zf_gemm_op){.m = t,
                                      .n = i,
                                      .k = o,
                                      .a = of->d_out,
                                      .b = next_weights(of),
                                      .transpose_b = true,
                                      .c = of->d_in});
    }
    if (device)
        device->drain(device, ZF_COMPUTE_STREAM);
    return 6e-9 * (double)(passes * t * i * o) / (zf_clock_seconds() - start);
}

static float *numbers(const zf_host *host, int64_t count) {
    float *made = zf_host_allocate(host, count * (int64_t)sizeof *made);
    ZF_REQUIRE(made);
    for (int64_t i = 0; i < count; i++)
        made[i] = (float)(i % 1021 - 510) / 509;
    return made;
}

static layer make_layer(const zf_host *host, int64_t tokens, int64_t inputs, int64_t outputs) {
    int64_t copies = zf_divide_up(WEIGHT_FLOATS, inputs * outputs);
    return (layer){tokens,
                   inputs,
                   outputs,
                   copies,
                   .weights = numbers(host, copies * inputs * outputs),
                   .d_weights = numbers(host, inputs * outputs),
                   .in = numbers(host, tokens * inputs),
                   .d_in = numbers(host, tokens * inputs),
                   .out = numbers(host, tokens * outputs),
                   .d_out = numbers(host, tokens * outputs)};
}

int main(int argc, char **argv) {
    int64_t sizes[3] = {0};
    for (int i = 0; i < 3 && argc == 4; i++)
        sizes[i] = strtol(argv[i + 1], NULL, 10);
    if (sizes[0] < 1 || sizes[1] < 1 || sizes[2] < 1) {
        fputs("usage: gemm TOKENS INPUTS OUTPUTS\n", stderr);
        return ZF_BAD_INPUT;
    }
    zf_error error;
    zf_host *host = zf_host_open(&error);
    zf_pool *pool = host ? zf_pool_start(host, openblas_get_num_threads(), 0, &error) : NULL;
    if (!pool) {
        fprintf(stderr, "gemm: %s\n", error.message);
        return ZF_FAILED;
    }
    zf_device *device = zf_cpu_device_open(host, pool, zf_best_isa());
    layer timed = make_layer(host, sizes[0], sizes[1], sizes[2]);
    for (int turn = 0; turn < TURNS; turn++) {
        double ours = time_turn(device, &timed), theirs = time_turn(NULL, &timed);
        printf("{\"zf\": %.1f, \"openblas\": %.1f}\n", ours, theirs);
    }
    device->close(device);
    zf_pool_stop(pool);
    zf_host_close(host);
    return ZF_OK;
}

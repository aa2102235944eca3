/* The measurement of zf-bench kernels. */
#ifndef ZF_BENCH_MEASURE_KERNELS_H
#define ZF_BENCH_MEASURE_KERNELS_H

#include "bench/measure/fixture.h"

/* The keys of a job whose operations this device gets through in under a minute. */
json_t *zf_suitable_job(zf_fixture *fixture, zf_error *error);

typedef struct {
    const zf_job *job;
    const char *only;  /* operations' names, with commas between; NULL for all */
    int64_t sequences; /* of these lengths; 0 for the job's micro-batch */
    int32_t lengths[ZF_MOST_SEQUENCES];
} zf_kernels_request;

/* Fill in a request from "attention,gemm" and from "2048,977,31". */
bool zf_read_operation_names(const char *text, zf_kernels_request *request, zf_error *error);
bool zf_read_lengths(const char *text, zf_kernels_request *request, zf_error *error);

json_t *zf_measure_kernels(zf_fixture *fixture, const zf_kernels_request *request, zf_error *error);
void zf_print_kernels(FILE *stream, const json_t *document);

#endif

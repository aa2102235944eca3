/* A run in the JSON Trace Event Format, which Perfetto opens, written as its events arrive. Its
 * clock is the sum of the steps and checkpoints so far. */
#ifndef ZF_BENCH_STALLS_PERFETTO_H
#define ZF_BENCH_STALLS_PERFETTO_H

#include "bench/stalls/events.h"

typedef struct {
    FILE *stream; /* whose owner finds any write error */
    double seconds;
} zf_perfetto;

zf_perfetto zf_perfetto_begin(FILE *stream, const zf_run_log *run);

/* A step or a checkpoint. `recorded` may be NULL. */
void zf_perfetto_add(zf_perfetto *trace, const zf_step_sums *latest,
                     const zf_recorded_step *recorded);

void zf_perfetto_end(zf_perfetto *trace);

#endif

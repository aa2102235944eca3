/* What to change about a run that waits. */
#ifndef ZF_BENCH_STALLS_ADVICE_H
#define ZF_BENCH_STALLS_ADVICE_H

#include "bench/stalls/events.h"

/* An array of sentences, the most promising first. */
json_t *zf_stalls_advice(const zf_run_log *run);

#endif

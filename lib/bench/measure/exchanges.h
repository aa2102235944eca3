/* Timed collectives, whose results are checked on every rank. */
#ifndef ZF_BENCH_MEASURE_EXCHANGES_H
#define ZF_BENCH_MEASURE_EXCHANGES_H

#include "bench/measure/rig.h"
#include "device/collectives.h"
#include "dist/group.h"

enum { ZF_COLLECTIVE_KINDS = 4 };

/* Adds a row for each collective and size. All ranks call it, and get the same rows or error. */
bool zf_time_exchanges(zf_rig *rig, zf_group *group, zf_collectives *collectives, zf_dtype type,
                       json_t *rows, zf_error *error);

#endif

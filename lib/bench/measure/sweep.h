/* A test of memory bandwidth: arrays are read, rewritten and written with next to no arithmetic. */
#ifndef ZF_BENCH_MEASURE_SWEEP_H
#define ZF_BENCH_MEASURE_SWEEP_H

#include "device/cpu/isa.h"
#include "device/pool.h"

/* How many arrays, all of one size, are used in each way. */
typedef struct {
    int64_t read, rewritten, written;
} zf_mix;

/* What is fastest differs among processors, so a measurement tries several. */
typedef struct {
    int64_t parts;       /* that each array is cut into, to be gone through side by side */
    int64_t ahead_bytes; /* how far to prefetch, or 0 */
    bool skips_cache;    /* the arrays that are only written are not read in first */
    bool interleaves;    /* the arrays of one use alternate by line, and so make one stream */
} zf_sweep_manner;

typedef struct {
    zf_mix mix;
    zf_sweep_manner manner;
    void *memory; /* page-aligned; the sweep stays within `bytes` of it */
    int64_t bytes;
} zf_sweep;

enum { ZF_SWEEP_ITEM_BYTES = 64 };

/* An item is ZF_SWEEP_ITEM_BYTES of each part of each array. */
typedef zf_work zf_sweep_kernel(const zf_sweep *sweep);
zf_sweep_kernel ZF_SIMD_ALL(zf_sweep_work);

/* The bytes that an item reads and writes. Those that a cache reads in unasked do not count. */
static inline int64_t zf_sweep_item_traffic(const zf_sweep *sweep) {
    zf_mix mix = sweep->mix;
    return ZF_SWEEP_ITEM_BYTES * sweep->manner.parts * (mix.read + 2 * mix.rewritten + mix.written);
}

#endif

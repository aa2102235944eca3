/* Timed copies between the host and the device, whose bytes are checked. */
#ifndef ZF_BENCH_MEASURE_COPIES_H
#define ZF_BENCH_MEASURE_COPIES_H

#include "bench/measure/rig.h"

/* Uploads go from `sent` to `arrived`, and downloads from `kept` to `received`. */
typedef struct {
    zf_rig *rig;
    void *sent, *received; /* on the host */
    void *arrived, *kept;  /* on the device */
    int64_t bytes;         /* of one copy: a multiple of 8 */
} zf_copies;

/* Gives the row the rates of each direction, and of both at once; or fails it. */
void zf_time_copies(const zf_copies *copies, json_t *row);

/* The same for the time from issuing one copy to knowing that it is over. */
void zf_time_round_trips(const zf_copies *copies, json_t *row);

#endif

/* Reads zf-train's events into totals, a line at a time, so a pipe may stay open for days. */
#ifndef ZF_BENCH_EVENTS_H
#define ZF_BENCH_EVENTS_H

#include <jansson.h>
#include <stdint.h>

#include "base/console.h"
#include "offload/stalls.h"

/* A report has one more cause: what a step's "stalls" does not account for. */
enum { ZF_CAUSE_UNATTRIBUTED = ZF_STALL_CAUSES, ZF_CAUSE_COUNT };

zf_stall_name zf_cause_name(int cause);

typedef enum { ZF_RUN_CUT_SHORT, ZF_RUN_ENDED, ZF_RUN_STOPPED, ZF_RUN_FAILED } zf_run_outcome;

/* Events that hold several runs, as a resumed one's do, are added together. */
typedef struct {
    json_t *job; /* of the last start, or NULL */
    zf_run_outcome outcome;
    char failure[512]; /* the message of a failed run */
    int64_t steps, dropped_steps;
    double seconds, stall_seconds, cause_seconds[ZF_CAUSE_COUNT];
    double warm_up_stall_seconds; /* in the rounds where ZenFlow runs as plain offload */
    double link_bytes, reselection_bytes;
} zf_run_totals;

/* `path` is a file, a run's output folder, or "-". A last line that is cut off gets a note and is
 * left out; any other line that is not an event is an error. */
bool zf_events_read(const char *path, zf_console *console, zf_run_totals *totals, zf_error *error);
void zf_run_totals_free(zf_run_totals *totals);

/* Whether the run's job had this offload mode. */
bool zf_run_offloads(const zf_run_totals *totals, const char *mode);

/* A setting under the job's "zenflow", or NULL if the run did not use ZenFlow. */
const json_t *zf_run_zenflow(const zf_run_totals *totals, const char *key);

#endif

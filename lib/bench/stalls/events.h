/* Reads zf-train's events, a line at a time and in bounded memory, so a pipe may stay open for
 * days. */
#ifndef ZF_BENCH_STALLS_EVENTS_H
#define ZF_BENCH_STALLS_EVENTS_H

#include <jansson.h>

#include "base/console.h"
#include "bench/stalls/history.h"

typedef enum { ZF_RUN_CUT_SHORT, ZF_RUN_ENDED, ZF_RUN_STOPPED, ZF_RUN_FAILED } zf_run_outcome;

/* Events that hold several runs, as a resumed one's do, are added together. */
typedef struct {
    json_t *start; /* the last such event, or NULL */
    zf_run_outcome outcome;
    char *failure; /* the message of the last error, or NULL */
    zf_step_sums total;
    zf_step_sums warm_up;   /* the rounds in which ZenFlow runs as plain offload */
    int64_t diverged_steps; /* dropped, and not for the sake of a loss scale */
    zf_history history;
} zf_run_log;

/* Called after each event is added to the log. `latest` is the step or checkpoint that it told of,
 * and `recorded` its timeline; either may be NULL. */
typedef struct {
    bool (*hear)(void *context, const zf_run_log *run, const zf_step_sums *latest,
                 const zf_recorded_step *recorded, zf_error *error);
    void *context;
} zf_events_listener;

/* The file that holds the events, given a file, a run's output folder, or "-". */
char *zf_events_path(const char *path);

/* A line that was cut off when the run died gets a note and is left out; any other line that is not
 * an event is an error. */
zf_run_log *zf_events_read(const char *file, zf_events_listener listener, zf_console *console,
                           zf_error *error);
void zf_run_log_free(zf_run_log *run);

/* A key of the job, or of its "zenflow" if the run used ZenFlow. NULL if there is none. */
const json_t *zf_logged_setting(const zf_run_log *run, const char *key);
const json_t *zf_logged_zenflow(const zf_run_log *run, const char *key);

/* The job's name, or else its model's; "zf-train" if it has neither. */
const char *zf_logged_title(const zf_run_log *run);

#endif

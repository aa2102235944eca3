/* The events of a zf-train that is stopped and resumed by its zf-plan. */
#ifndef ZF_SCHED_LOCAL_RUN_EVENTS_H
#define ZF_SCHED_LOCAL_RUN_EVENTS_H

#include <pthread.h>
#include <stdint.h>

#include "base/error.h"

typedef struct {
    int64_t step;      /* the last that is logged, or 0 */
    uint64_t identity; /* differs if the file is replaced; 0 if there is none */
} zf_logged_step;

/* Reads the end of an output folder's events.jsonl. */
zf_logged_step zf_last_logged_step(const char *folder);

/* Copies the events of a run's parts to standard output as those of one run: without each `stopped`
 * that a `start` follows, and without that `start`. */
typedef struct {
    int input; /* what each part gets as its standard output */
    int source, failure;
    pthread_t thread;
} zf_event_relay;

/* A terminal gets a table, and so needs no relay. Then `input` is standard output itself. */
bool zf_event_relay_open(zf_event_relay *relay, zf_error *error);

/* Returns when all that the parts wrote is copied. */
bool zf_event_relay_close(zf_event_relay *relay, zf_error *error);

#endif

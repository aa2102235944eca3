/* A config's csv_monitor and tensorboard: the events' numbers, under DeepSpeed's names. */
#ifndef ZF_TRAIN_LOG_MONITORS_H
#define ZF_TRAIN_LOG_MONITORS_H

#include "job/job.h"

typedef struct zf_monitors zf_monitors;

/* Checks, writing nothing, that their folders can be written in. */
bool zf_monitors_check(const zf_logging *logging, zf_error *error);

/* Makes their folders, and holds them from then on. */
zf_monitors *zf_monitors_open(const zf_logging *logging, zf_error *error);

/* For a resumed run: removes what was logged after `records` records. `events` is the number of
 * lines that zf_rewind_events cut, and so the most rows that can be this run's. */
bool zf_monitors_rewind(zf_monitors *monitors, int64_t records, int64_t events, zf_error *error);

/* Appends and flushes what an event has to plot, against the records trained on so far. */
bool zf_monitors_write(zf_monitors *monitors, const json_t *event, int64_t records,
                       zf_error *error);

/* A network file system may tell only now that a write failed; that sets `error`. */
void zf_monitors_close(zf_monitors *monitors, zf_error *error);

#endif

/* What a run reports: JSON events for programs, and a table and a progress bar for people. */
#ifndef ZF_TRAIN_LOG_EVENTS_H
#define ZF_TRAIN_LOG_EVENTS_H

#include "train/log/monitors.h"
#include "train/log/profile.h"
#include "train/step.h"

/* Sums over some steps. */
typedef struct {
    int64_t steps, dropped_steps, records, tokens;
    double seconds, stall_seconds;
    zf_score score;
} zf_tally;

static inline double zf_mean_loss(zf_score score) {
    return score.loss / (double)score.targets;
}

static inline int64_t zf_applied_steps(zf_tally tally) {
    return tally.steps - tally.dropped_steps;
}

/* The caller sets the fields before the gap, and `run` if it resumes one. */
typedef struct {
    FILE *stream; /* the events, or the table; NULL once it cannot be written */
    bool as_table;
    FILE *copy;            /* always the events; may be NULL */
    zf_monitors *monitors; /* or NULL */
    zf_console *console;
    const zf_logging *logging;
    int64_t steps;

    zf_tally run, row;  /* the row: since the table's last line */
    zf_profile profile; /* the caller begins each step in it */
    bool has_heading;
    zf_error failure; /* a failed write never stops training; it is reported at the end */
} zf_events;

typedef struct {
    const char *device, *card, *isa; /* the card may be NULL */
    const char *attention;           /* on a card, or NULL */
    int64_t threads, cores, records;
} zf_start_facts;

void zf_report_start(zf_events *events, const zf_job *job, zf_start_facts facts);
void zf_report_origins(zf_events *events, const zf_job *job); /* the start event has them too */
void zf_report_step(zf_events *events, const zf_step_result *result, double learning_rate,
                    double seconds);
void zf_report_evaluation(zf_events *events, zf_score score,
                          const zf_metrics *metrics); /* NULL for a language model */
void zf_report_checkpoint(zf_events *events, const char *path, double seconds);
void zf_report_error(zf_events *events, const zf_error *error);

/* `checkpoint` and `output` are NULL if the run has none. */
void zf_report_stop(zf_events *events, const char *signal_name, const char *checkpoint);
void zf_report_end(zf_events *events, const zf_engine *engine, const char *output,
                   json_t *facts); /* more members for the event, which it takes over */

/* What zf_report_evaluation emits. */
json_t *zf_evaluation_event(int64_t step, zf_score score, const zf_metrics *metrics);

/* Such an event's measures but the loss, in words. The caller frees it. */
char *zf_show_metrics(const json_t *event);

/* Closes the copy and the monitors. False if any event was lost, other than to a reader that had
 * gone. */
bool zf_events_close(zf_events *events, zf_error *error);

#endif

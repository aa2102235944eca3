/* The held-out records through the device's weights as they are. */
#ifndef ZF_TRAIN_EVALUATION_H
#define ZF_TRAIN_EVALUATION_H

#include "train/log/events.h"

typedef struct {
    zf_score score;
    zf_metrics metrics; /* unless it is a language model */
    bool is_cut_short;  /* the run was asked to stop, and nothing is reported */
} zf_evaluation;

/* Every rank calls it. `counts` has room for each of a classifier's classes, and starts as zeros.
 */
bool zf_score_records(zf_engine *engine, const zf_dataset *data, zf_console *console,
                      zf_class_count *counts, zf_evaluation *result, zf_error *error);

/* The same for a run, which reports the result. */
bool zf_evaluate(zf_engine *engine, const zf_dataset *held_out, zf_events *events,
                 zf_evaluation *result, zf_error *error);

#endif

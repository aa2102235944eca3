/* The held-out records through the device's weights as they are. */
#ifndef ZF_TRAIN_EVALUATION_H
#define ZF_TRAIN_EVALUATION_H

#include "train/log/events.h"

typedef struct {
    zf_score score;
    bool is_cut_short; /* the run was asked to stop, and nothing is reported */
} zf_evaluation;

/* Reports the result. */
bool zf_evaluate(zf_engine *engine, const zf_dataset *held_out, zf_events *events,
                 zf_evaluation *result, zf_error *error);

#endif

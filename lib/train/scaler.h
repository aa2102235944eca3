/* fp16's loss scale, which keeps small gradients from rounding to zero. It follows DeepSpeed's. */
#ifndef ZF_TRAIN_SCALER_H
#define ZF_TRAIN_SCALER_H

#include "job/job.h"

typedef struct {
    double scale; /* for the next step */
    bool is_dynamic;
    int64_t calm_steps; /* since the last overflow */
    int64_t patience;   /* counts overflows down; at 1, the next one halves the scale */
    bool is_exhausted;  /* a step overflowed though the scale was at its minimum */
} zf_scaler;

/* In any other precision the scale stays 1. */
zf_scaler zf_scaler_start(const zf_job *job);

/* Call it after every step, applied or not. */
void zf_scaler_update(zf_scaler *scaler, const zf_loss_scaling *rule, bool overflowed);

#endif

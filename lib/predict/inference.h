/* Fits a job that only runs its model forward to a machine. */
#ifndef ZF_PREDICT_INFERENCE_H
#define ZF_PREDICT_INFERENCE_H

#include "predict/fit.h"

/* Halves the batch until the job fits. If not even one record does, a card tries again with the
 * weights streamed from the host. Neither is changed where the job states it. The error is
 * ZF_NO_FIT. */
bool zf_fit_inference(zf_job *job, const zf_capacity *capacity, zf_error *error);

#endif

/* Sizes a job that only runs its model forward for a machine. */
#ifndef ZF_PREDICT_INFERENCE_H
#define ZF_PREDICT_INFERENCE_H

#include "predict/fit.h"

/* Halves the batch until the job fits. If not even one record does, a card tries again with the
 * weights streamed from the host. Neither is changed where the job states it. A job that cannot fit
 * is left at its smallest, for zf_fit_strategy to refuse. */
void zf_shrink_inference(zf_job *job, const zf_capacity *capacity);

#endif

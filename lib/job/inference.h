/* The sizes of a job that only runs its model forward. They change no result, so there is nothing
 * to search for: each follows from the number of records that are worked on together. */
#ifndef ZF_JOB_INFERENCE_H
#define ZF_JOB_INFERENCE_H

#include "job/job.h"

/* For a job that has just been resolved: gives it the defaults of inference, and closes its open
 * choices. */
bool zf_settle_inference(zf_job *job, zf_error *error);

/* How many records of the job's seq_len are worked on together unless it says otherwise. It is a
 * power of two. */
int64_t zf_usual_inference_batch(const zf_job *job);

/* Sets the global batch, and the micro-batch and passes that go with it. */
void zf_set_inference_batch(zf_job *job, int64_t records);

#endif

/* What zf-predict and the public zf_predict are asked: which ways to run a job fit a device. */
#ifndef ZF_PREDICT_QUESTION_H
#define ZF_PREDICT_QUESTION_H

#include "predict/candidates.h"

/* `device` is a size, a card of the catalog, or NULL for any. For a card without bf16, `job` may
 * be resolved again, with a note. The error is ZF_NO_FIT if there is no candidate. */
bool zf_answer_fit(const char *device, int64_t host_bytes, zf_console *console, zf_job *job,
                   zf_candidates *candidates, zf_error *error);

#endif

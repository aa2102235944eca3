/* The host memory of one DeepSpeed rank, modelled on the buffers that version 0.19 allocates.
 * scripts/accept/host-memory compares it with DeepSpeed on a CPU, which pins nothing: the rounding
 * of pinned blocks is read from the source alone, and CUDA's own host memory is left out. */
#ifndef ZF_PREDICT_ENGINES_DEEPSPEED_HOST_H
#define ZF_PREDICT_ENGINES_DEEPSPEED_HOST_H

#include "predict/engine.h"

/* The larger of loading and training, for any stage and offload. `trained` counts the whole model's
 * parameters that have gradients. Offloaded activations are the caller's to add; there is room for
 * that part. */
zf_host_estimate zf_deepspeed_host(const zf_job *job, const zf_strategy *strategy, int64_t trained);

#endif

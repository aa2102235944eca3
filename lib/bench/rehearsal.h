/* The real step loop and host optimizer, beside a GPU that is only modelled. */
#ifndef ZF_BENCH_REHEARSAL_H
#define ZF_BENCH_REHEARSAL_H

#include "device/modelled/device.h"
#include "machine/catalog.h"
#include "train/engine.h"

/* The card as zf-plan models it for this job, in the kind of server that it is usually in. */
zf_modelled_gpu zf_rehearsal_gpu(const zf_job *job, const zf_gpu *gpu);

/* In place of loading a model: gives the host weights, and the gradients and column norms that it
 * will find after every download. They stay sound only at a learning rate of 0. */
void zf_rehearsal_stage(zf_engine *engine);

#endif

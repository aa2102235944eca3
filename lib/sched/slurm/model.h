/* A model of a Slurm site on which every job comes from `submit --history`, for the simulator. The
 * calls are those of sched/queue.h. */
#ifndef ZF_SCHED_SLURM_MODEL_H
#define ZF_SCHED_SLURM_MODEL_H

#include "sched/queued_job.h"

typedef struct zf_slurm_model zf_slurm_model;

zf_slurm_model *zf_slurm_model_open(zf_cluster *cluster);
void zf_slurm_model_close(zf_slurm_model *model);

void zf_slurm_model_add(zf_slurm_model *model, zf_queued_job *job);
void zf_slurm_model_finish(zf_slurm_model *model, const zf_queued_job *job);
int64_t zf_slurm_model_decide(zf_slurm_model *model, double now_seconds,
                              zf_queued_job *const **started);

#endif

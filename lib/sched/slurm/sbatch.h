/* Handing a batch script to Slurm, and hearing its verdict. */
#ifndef ZF_SCHED_SLURM_SBATCH_H
#define ZF_SCHED_SLURM_SBATCH_H

#include "sched/slurm/batch.h"

/* Asks whether Slurm would take the job, and when it would start: from now, or NAN. */
bool zf_sbatch_check(const zf_sbatch *batch, double *start_seconds, zf_error *error);

/* Whether such a refusal, or that of zf_sbatch_withdraw_if_stuck, blames the time limit. */
bool zf_sbatch_blames_time(const zf_error *refusal);

/* What sbatch has to say besides the id is passed on as a note. */
bool zf_sbatch_submit(const zf_sbatch *batch, zf_console *console, int64_t *id, zf_error *error);

/* Cancels a job that Slurm has queued but would never start. It then fails with ZF_NO_FIT and
 * Slurm's reason, or with ZF_FAILED if the job is still there. */
bool zf_sbatch_withdraw_if_stuck(int64_t id, zf_console *console, zf_error *error);

/* Fails unless srun has the MPI plugin with which zf-train's ranks on several nodes are started. */
bool zf_srun_check_mpi(zf_error *error);

#endif

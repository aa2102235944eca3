/* The jobs that squeue lists, and when those that run give their GPUs back. */
#ifndef ZF_SCHED_SLURM_JOBS_H
#define ZF_SCHED_SLURM_JOBS_H

#include "plan/placement.h"

/* An item of a job's comment, after a comma if it is not the first: this and a whole number, which
 * is the modelled length of the run. */
#define ZF_SECONDS_COMMENT "zf-seconds-"

typedef struct {
    const char *id, *partitions, *hosts, *reservation, *comment; /* "" for none */
    bool is_own, is_pending;
    bool awaits_gpus;     /* it is not held, nor waiting for another job or for a limit */
    zf_run_option demand; /* of no GPUs if it names none; `seconds` is what it should still take */
    double limit_seconds; /* what is left of its limit */
    double age_seconds;
    int64_t cpus, nice;
} zf_slurm_job;

typedef struct {
    zf_slurm_job *items; /* the highest priority first */
    int64_t count, capacity;
    char *text; /* that they point into */
} zf_slurm_jobs;

/* The cluster's types are named as their GRES. The jobs are to be freed after a failure too. */
bool zf_slurm_jobs_read(const zf_cluster *cluster, zf_slurm_jobs *jobs, zf_error *error);
void zf_slurm_jobs_free(zf_slurm_jobs *jobs);

typedef enum { ZF_AS_EXPECTED, ZF_AT_THE_LIMIT } zf_job_end;

/* Sets the time until which each busy GPU is so. */
void zf_slurm_jobs_mark_running(const zf_slurm_jobs *jobs, zf_job_end end, zf_cluster *cluster);

#endif

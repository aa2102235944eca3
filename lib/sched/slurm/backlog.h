/* When a site's GPUs come free, going by the jobs that squeue lists. `sbatch --test-only` cannot
 * say: it charges every queued job of a partition to all of its GPUs, even to idle ones. */
#ifndef ZF_SCHED_SLURM_BACKLOG_H
#define ZF_SCHED_SLURM_BACKLOG_H

#include "sched/slurm/site.h"

/* Sets the time until which each GPU is busy, which starts as 0, and the site's `comments`. */
bool zf_backlog_read(zf_site *site, zf_error *error);

#endif

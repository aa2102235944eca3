/* Runs a task on several ranks, and makes their end look like that of one process. */
#ifndef ZF_DIST_RANKS_H
#define ZF_DIST_RANKS_H

#include "base/console.h"
#include "dist/group.h"

/* The console is NULL on all ranks but the first. */
typedef bool zf_rank_task(zf_group *group, void *context, zf_console *console, zf_error *error);

/* How many ranks mpirun or srun started, this process among them; 0 if neither did. */
int zf_launched_ranks(void);

/* From now on, this process counts as started by neither. */
void zf_ignore_launcher(void);

/* Joins the launched ranks if there are several, whatever `ranks` is. Otherwise it forks that many,
 * so the caller must have no other threads and no GPU yet; one rank is a plain call, without MPI.
 *
 * Like fork, it returns in each process, which is then to exit with the error's status. That is the
 * same in all. The message was told once, on the console, and is empty; but see zf_command_body.
 * Only here does the library end a process: a rank that is stuck when its group has failed. */
bool zf_run_ranks(int ranks, zf_rank_task *task, void *context, zf_console *console,
                  zf_error *error);

#endif

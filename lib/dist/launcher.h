/* Runs a task on several ranks, and makes their end look like that of one process. */
#ifndef ZF_DIST_LAUNCHER_H
#define ZF_DIST_LAUNCHER_H

#include "dist/group.h"

/* The console is NULL on all ranks but the first. */
typedef bool zf_rank_task(zf_group *group, void *context, zf_console *console, zf_error *error);

/* How many ranks mpirun or srun started, this process among them; 0 if neither did. */
int zf_launched_ranks(void);

/* From now on, this process counts as started by neither. */
void zf_ignore_launcher(void);

/* If mpirun or srun started several ranks, joins them through MPI, whatever `ranks` is. Otherwise
 * one rank is a plain call, and more are forked, so the caller must have no other threads and no
 * GPU yet. Their parent passes on the signals that stop a run, and kills the rest if one dies.
 *
 * Like fork, it returns in each process, which is then to exit with the error's status. That is the
 * same in all. The message is empty if a rank has printed it, as zf_command_body allows.
 * Only here does the library end a process: a rank that is stuck when its group has failed. */
bool zf_run_ranks(int ranks, zf_rank_task *task, void *context, zf_console *console,
                  zf_error *error);

#endif

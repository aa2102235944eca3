/* Putting a question to one of Slurm's commands. */
#ifndef ZF_SCHED_SLURM_COMMAND_H
#define ZF_SCHED_SLURM_COMMAND_H

#include "sched/program.h"

/* zf_program_run, with times shown as seconds of the epoch and none of the user's filters on the
 * queue. The environment is left as it was, since a job inherits it. */
bool zf_slurm_ask(const char *const *words, const char *input, zf_program_output *result,
                  zf_error *error);

#endif

/* Runs a task in a child process. A process can open only one GPU, and must not fork after that. */
#ifndef ZF_BENCH_MEASURE_SUBPROCESS_H
#define ZF_BENCH_MEASURE_SUBPROCESS_H

#include <jansson.h>

#include "base/error.h"

/* Returns an object, or NULL with an error. One that forks returns an object in one process only,
 * and in the others NULL with an empty message. */
typedef json_t *zf_subprocess_task(const void *context, zf_error *error);

/* Gives what the task returned in a child. The caller has no other threads at work. */
json_t *zf_run_in_subprocess(zf_subprocess_task *task, const void *context, zf_error *error);

#endif

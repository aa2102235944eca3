/* Measures in a process of its own. A process can open one GPU, and must not fork after that. */
#ifndef ZF_BENCH_MEASURE_APART_H
#define ZF_BENCH_MEASURE_APART_H

#include <jansson.h>

#include "base/error.h"

/* Returns an object, or NULL with an error. One that forks returns an object in one process only,
 * and in the others NULL with an empty message. */
typedef json_t *zf_apart_task(const void *context, zf_error *error);

/* Gives what the task returned in a child. The caller has no other threads at work. */
json_t *zf_measure_apart(zf_apart_task *task, const void *context, zf_error *error);

#endif

/* Who holds this machine's GPUs, and who waits for them. */
#ifndef ZF_SCHED_LOCAL_STATUS_H
#define ZF_SCHED_LOCAL_STATUS_H

#include <stdio.h>

#include "sched/local/here.h"

/* A zf.status/1 document. */
json_t *zf_status_describe(const zf_here *here);

/* The same as a table, for a page. */
void zf_status_print(FILE *stream, const zf_here *here);

#endif

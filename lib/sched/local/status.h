/* Who holds a machine's GPUs, who waits for them, and until when. */
#ifndef ZF_SCHED_LOCAL_STATUS_H
#define ZF_SCHED_LOCAL_STATUS_H

#include "sched/local/node.h"

/* A zf.status/1 document. */
json_t *zf_status_describe(const zf_local_node *local);

/* The same as a table, for a page. */
void zf_status_print(FILE *stream, const zf_local_node *local);

#endif

/* The collectives of the CPU device, over MPI. */
#ifndef ZF_DIST_CPU_COLLECTIVES_H
#define ZF_DIST_CPU_COLLECTIVES_H

#include "device/collectives.h"
#include "device/pool.h"
#include "dist/group.h"

/* For the CPU device on this pool, in a group of two or more; a failure is the group's. A sum is
 * taken in fp32, in the order of the ranks, and rounded once. Both must outlive the collectives. */
zf_collectives *zf_cpu_collectives_open(zf_pool *pool, zf_group *group);

#endif

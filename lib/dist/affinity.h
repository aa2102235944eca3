/* Which GPU and which cores a rank has, on a node that it shares with others. */
#ifndef ZF_DIST_AFFINITY_H
#define ZF_DIST_AFFINITY_H

#include "dist/group.h"
#include "machine/host.h"

/* All ranks call it, each with its open card. It fails on all if two have the same. */
bool zf_check_distinct_gpus(zf_group *group, zf_device *gpu, zf_error *error);

/* All ranks call it. Those that may run on the same cores divide them, each keeping to the NUMA
 * `node` of its card if all have room there. Returns how many this one may keep busy. */
int64_t zf_bind_to_cores(zf_group *group, zf_host *host, int node);

#endif

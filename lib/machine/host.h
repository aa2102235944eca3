/* This machine's cores and memory, as far as this process may use them. */
#ifndef ZF_MACHINE_HOST_H
#define ZF_MACHINE_HOST_H

#include <stdint.h>

#include "base/error.h"

typedef struct zf_host zf_host;

zf_host *zf_host_open(zf_error *error);
void zf_host_close(zf_host *host);

/* Physical cores, within the affinity mask, the cpuset and the CPU quota. At least 1. */
int64_t zf_host_cores(const zf_host *host);

/* What can be allocated now without swapping, within the cgroup's and the process's limits. */
int64_t zf_host_available_bytes(const zf_host *host);

/* Places the calling thread as number `index` of `count` busy threads. When they take every core,
 * each gets a core of its own. Fewer are left to the scheduler, so that two runs do not crowd onto
 * the same cores. */
void zf_host_place_thread(const zf_host *host, int64_t index, int64_t count);

/* Zeroed, page-aligned memory, spread over the NUMA nodes of this process's cores, in huge pages
 * where the kernel allows. NULL if it cannot be had. `bytes` is not 0. */
void *zf_host_allocate(const zf_host *host, int64_t bytes);
void zf_host_release(const zf_host *host, void *memory, int64_t bytes);

enum { ZF_ANY_NODE = -1 };

/* The NUMA node nearest to the PCI device at an address such as "0000:3b:00.0". ZF_ANY_NODE if
 * there is only one, or none is nearest. */
int zf_host_node_near(const zf_host *host, const char *pci_address);

/* Equal for two processes of a machine that may run on the same processors. */
int64_t zf_host_affinity(const zf_host *host);

/* Of zf_host_cores, those on a NUMA node. */
int64_t zf_host_cores_on(const zf_host *host, int node);

/* Narrows the host, the calling thread and those that it starts later to part `index` of `count`
 * of the cores on a NUMA node or, for ZF_ANY_NODE, of all. Cores that are fewer than the parts,
 * or under a quota, are left to the scheduler. Returns how many this part may keep busy. */
int64_t zf_host_take_cores(zf_host *host, int node, int64_t index, int64_t count);

/* As zf_host_allocate, but on that node for as long as it has room. */
void *zf_host_allocate_on(const zf_host *host, int node, int64_t bytes);

#endif

/* This machine's processors, NUMA nodes and PCI bus, as hwloc finds them. Reading the bus is slow,
 * so a zf_host does without. hwloc's own variables, such as HWLOC_XMLFILE, apply. */
#ifndef ZF_MACHINE_TOPOLOGY_H
#define ZF_MACHINE_TOPOLOGY_H

#include <jansson.h>

#include "machine/host.h"

typedef struct zf_topology zf_topology;

zf_topology *zf_topology_open(zf_error *error);
void zf_topology_close(zf_topology *topology);

/* {"cpu", "packages", "cores", "cache_bytes", "numa_nodes": [{"node", "memory_bytes", "cpus"}]} */
json_t *zf_topology_describe(const zf_topology *topology);

/* Of all last-level caches together; 0 if unknown. */
int64_t zf_topology_cache_bytes(const zf_topology *topology);

/* The system's number for the NUMA node at `index`, or ZF_ANY_NODE past the last. */
int zf_topology_node(const zf_topology *topology, int64_t index);

/* The one node that a PCI device is attached to, or ZF_ANY_NODE. */
int zf_topology_node_near(const zf_topology *topology, const char *pci_address);

/* Says whether this process may run on a core of that node. */
bool zf_topology_runs_on(const zf_topology *topology, int node);

/* Says whether memory that has been written is known to lie wholly on that node. */
bool zf_topology_holds(const zf_topology *topology, int node, const void *memory, int64_t bytes);

typedef struct {
    char text[16]; /* "0000:3b:00.0" */
} zf_pci_address;

/* The bridge that a device or a bridge hangs on. False at the top, or for an unknown address. */
bool zf_topology_bridge_above(const zf_topology *topology, zf_pci_address *address);

#endif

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

/* The PCIe link between a card and the host, from the driver and from sysfs */

/* What is not known is 0. */
typedef struct {
    int generation, lanes;
} zf_pcie_link;

typedef struct {
    zf_pcie_link now;       /* the slowest on the way to the host */
    zf_pci_address slowest; /* the card, or the bridge that has that link */
    zf_pcie_link slot;      /* the most that the card and its slot allow together */
    zf_pcie_link card;      /* the most that the card can do */
} zf_pcie;

/* An idle card lowers its link to save power, so call this while it copies. Like hwloc, it finds
 * sysfs under $HWLOC_FSROOT. */
zf_pcie zf_pcie_read(const zf_topology *topology, zf_pci_address card);

/* In one direction, before the packets' headers; 0 if unknown. */
double zf_pcie_bytes_per_second(zf_pcie_link link);

#endif

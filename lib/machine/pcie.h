/* The PCIe link between a card and the host, from the driver and from sysfs. */
#ifndef ZF_MACHINE_PCIE_H
#define ZF_MACHINE_PCIE_H

#include "machine/topology.h"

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

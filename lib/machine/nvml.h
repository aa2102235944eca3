/* The GPUs that NVIDIA's management library reports. It comes with the driver, and is opened while
 * running, so that zf starts without it. */
#ifndef ZF_MACHINE_NVML_H
#define ZF_MACHINE_NVML_H

#include "machine/machine.h"
#include "machine/topology.h"

/* Fills `gpus` with all of the machine's, in nvidia-smi's order, and counts them. One that cannot
 * be used whole keeps its place, with no memory. MIG slices follow the last card. */
int64_t zf_nvml_list(zf_machine_gpu gpus[ZF_MOST_CARDS], zf_console *console);

/* What the driver says of one card's own link, if anything. */
zf_pcie zf_nvml_read_pcie(zf_pci_address card);

#endif

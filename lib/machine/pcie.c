#include "machine/pcie.h"

#include <stdlib.h>

#include "base/integers.h"
#include "base/memory.h"
#include "base/text.h"
#include "machine/nvml.h"

enum { MOST_LANES = 32 };

/* By generation, from 1: a lane's billions of transfers a second, and the fraction that is data. */
static const struct {
    double transfers, efficiency;
} GENERATIONS[] = {{0, 0},           {2.5, 8.0 / 10},   {5, 8.0 / 10},
                   {8, 128.0 / 130}, {16, 128.0 / 130}, {32, 128.0 / 130},
                   {64, 242.0 / 256}};

double zf_pcie_bytes_per_second(zf_pcie_link link) {
    if (link.generation >= ZF_COUNT(GENERATIONS))
        return 0;
    return GENERATIONS[link.generation].transfers * GENERATIONS[link.generation].efficiency * 1e9 /
           8 * link.lanes;
}

/* The number that a file starts with, as "16.0 GT/s PCIe" does; 0 for "Unknown" or no file. */
static double read_number(zf_pci_address address, const char *which, const char *what) {
    char text[32] = "";
    char *path = zf_format("%s/sys/bus/pci/devices/%s/%s_link_%s", zf_getenv("HWLOC_FSROOT", ""),
                           address.text, which, what);
    FILE *file = fopen(path, "re");
    free(path);
    if (!file)
        return 0;
    double number = fgets(text, sizeof text, file) ? strtod(text, NULL) : 0;
    fclose(file);
    return number;
}

/* `which` is "current" or "max". */
static zf_pcie_link read_link(zf_pci_address address, const char *which) {
    double speed = read_number(address, which, "speed"),
           lanes = read_number(address, which, "width");
    zf_pcie_link link = {.lanes = lanes >= 1 && lanes <= MOST_LANES ? (int)lanes : 0};
    for (int generation = 1; generation < ZF_COUNT(GENERATIONS); generation++)
        if (speed == GENERATIONS[generation].transfers)
            link.generation = generation;
    return link;
}

static zf_pcie_link known_or(zf_pcie_link link, zf_pcie_link otherwise) {
    return (zf_pcie_link){link.generation ? link.generation : otherwise.generation,
                          link.lanes ? link.lanes : otherwise.lanes};
}

static zf_pcie_link allowed_by(zf_pcie_link card, zf_pcie_link port) {
    return (zf_pcie_link){(int)zf_min(card.generation, port.generation),
                          (int)zf_min(card.lanes, port.lanes)};
}

/* The driver asks the card itself, so it comes before sysfs, which a virtual machine makes up. */
zf_pcie zf_pcie_read(const zf_topology *topology, zf_pci_address card) {
    zf_pcie found = zf_nvml_read_pcie(card);
    zf_pci_address bridge = found.slowest = card;
    found.now = known_or(found.now, read_link(card, "current"));
    found.card = known_or(known_or(found.card, read_link(card, "max")), found.slot);
    for (bool is_port = true; zf_topology_bridge_above(topology, &bridge); is_port = false) {
        if (is_port)
            found.slot = known_or(found.slot, allowed_by(found.card, read_link(bridge, "max")));
        zf_pcie_link link = read_link(bridge, "current");
        double rate = zf_pcie_bytes_per_second(link);
        if (!is_port && rate > 0 && rate < zf_pcie_bytes_per_second(found.now)) {
            found.now = link;
            found.slowest = bridge;
        }
    }
    return found;
}

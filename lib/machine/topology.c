#include "machine/topology.h"

#include <hwloc.h>
#include <stdlib.h>
#include <string.h>

#include "base/integers.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "machine/nvml.h"

struct zf_topology {
    hwloc_topology_t tree;
    hwloc_cpuset_t usable; /* by this process */
};

/* hwloc reads the bus from sysfs. Its pci plugin would add only names, and leaks. */
static bool load(hwloc_topology_t tree) {
    hwloc_topology_set_components(tree, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "pci");
    enum hwloc_type_filter_e all = HWLOC_TYPE_FILTER_KEEP_ALL;
    return hwloc_topology_set_type_filter(tree, HWLOC_OBJ_PCI_DEVICE, all) == 0 &&
           hwloc_topology_set_type_filter(tree, HWLOC_OBJ_BRIDGE, all) == 0 &&
           hwloc_topology_load(tree) == 0;
}

zf_topology *zf_topology_open(zf_error *error) {
    zf_topology *topology = ZF_NEW(zf_topology, 1);
    if (hwloc_topology_init(&topology->tree) != 0 || !load(topology->tree)) {
        zf_error_set(error, ZF_FAILED, "cannot read this machine's PCI bus: %m");
        zf_topology_close(topology);
        return NULL;
    }
    topology->usable = hwloc_bitmap_alloc();
    if (hwloc_get_cpubind(topology->tree, topology->usable, HWLOC_CPUBIND_PROCESS) != 0)
        hwloc_bitmap_fill(topology->usable);
    return topology;
}

void zf_topology_close(zf_topology *topology) {
    if (!topology)
        return;
    hwloc_bitmap_free(topology->usable);
    if (topology->tree)
        hwloc_topology_destroy(topology->tree);
    free(topology);
}

#define FOR_EACH_OF(object, topology, type)                                                        \
    for (hwloc_obj_t object = NULL;                                                                \
         ((object) = hwloc_get_next_obj_by_type((topology)->tree, type, object));)

int64_t zf_topology_cache_bytes(const zf_topology *topology) {
    int64_t bytes = 0;
    for (hwloc_obj_type_t type = HWLOC_OBJ_L5CACHE; bytes == 0 && type >= HWLOC_OBJ_L1CACHE; type--)
        FOR_EACH_OF(cache, topology, type) {
            bytes += (int64_t)cache->attr->cache.size;
        }
    return bytes;
}

json_t *zf_topology_describe(const zf_topology *topology) {
    json_t *nodes = json_array();
    FOR_EACH_OF(node, topology, HWLOC_OBJ_NUMANODE) {
        char *cpus = NULL;
        hwloc_bitmap_list_asprintf(&cpus, node->cpuset);
        zf_add_item(nodes, "{si sI ss?}", "node", node->os_index, "memory_bytes",
                    node->attr->numanode.local_memory, "cpus", cpus);
        free(cpus);
    }
    hwloc_obj_t package = hwloc_get_obj_by_type(topology->tree, HWLOC_OBJ_PACKAGE, 0);
    return json_pack("{ss? si si sI so}", "cpu",
                     package ? hwloc_obj_get_info_by_name(package, "CPUModel") : NULL, "packages",
                     hwloc_get_nbobjs_by_type(topology->tree, HWLOC_OBJ_PACKAGE), "cores",
                     hwloc_get_nbobjs_by_type(topology->tree, HWLOC_OBJ_CORE), "cache_bytes",
                     zf_topology_cache_bytes(topology), "numa_nodes", nodes);
}

int zf_topology_node(const zf_topology *topology, int64_t index) {
    hwloc_obj_t node = hwloc_get_obj_by_type(topology->tree, HWLOC_OBJ_NUMANODE, (unsigned)index);
    return node ? (int)node->os_index : ZF_ANY_NODE;
}

int zf_topology_node_near(const zf_topology *topology, const char *pci_address) {
    hwloc_obj_t device = hwloc_get_pcidev_by_busidstring(topology->tree, pci_address);
    hwloc_obj_t place = device ? hwloc_get_non_io_ancestor_obj(topology->tree, device) : NULL;
    return place && hwloc_bitmap_weight(place->nodeset) == 1 ? hwloc_bitmap_first(place->nodeset)
                                                             : ZF_ANY_NODE;
}

bool zf_topology_runs_on(const zf_topology *topology, int node) {
    hwloc_obj_t found = hwloc_get_numanode_obj_by_os_index(topology->tree, (unsigned)node);
    return found && hwloc_bitmap_intersects(found->cpuset, topology->usable);
}

bool zf_topology_holds(const zf_topology *topology, int node, const void *memory, int64_t bytes) {
    if (zf_topology_node(topology, 1) == ZF_ANY_NODE)
        return node == zf_topology_node(topology, 0);
    hwloc_nodeset_t nodes = hwloc_bitmap_alloc();
    bool holds = hwloc_get_area_memlocation(topology->tree, memory, (size_t)bytes, nodes,
                                            HWLOC_MEMBIND_BYNODESET) == 0 &&
                 hwloc_bitmap_weight(nodes) == 1 && hwloc_bitmap_first(nodes) == node;
    hwloc_bitmap_free(nodes);
    return holds;
}

/* False for what has no address of its own, as a host bridge. */
static bool find_address(hwloc_obj_t object, zf_pci_address *address) {
    bool is_bridge = object->type == HWLOC_OBJ_BRIDGE &&
                     object->attr->bridge.upstream_type == HWLOC_OBJ_BRIDGE_PCI;
    if (!is_bridge && object->type != HWLOC_OBJ_PCI_DEVICE)
        return false;
    const struct hwloc_pcidev_attr_s *pci =
        is_bridge ? &object->attr->bridge.upstream.pci : &object->attr->pcidev;
    snprintf(address->text, sizeof address->text, "%04x:%02x:%02x.%x", pci->domain, pci->bus,
             pci->dev, pci->func);
    return true;
}

bool zf_topology_bridge_above(const zf_topology *topology, zf_pci_address *address) {
    static const hwloc_obj_type_t types[] = {HWLOC_OBJ_PCI_DEVICE, HWLOC_OBJ_BRIDGE};
    for (int64_t i = 0; i < ZF_COUNT(types); i++)
        FOR_EACH_OF(object, topology, types[i]) {
            zf_pci_address own;
            if (find_address(object, &own) && strcmp(own.text, address->text) == 0)
                return find_address(object->parent, address);
        }
    return false;
}

/* PCIe links */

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

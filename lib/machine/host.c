#include "machine/host.h"

#include <hwloc.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/integers.h"
#include "base/memory.h"
#include "machine/limits.h"
#include "machine/topology.h"

struct zf_host {
    hwloc_topology_t topology; /* only the processors that this process may run on */
    int core_depth;
    int64_t visible_cores, quota_cores;
    hwloc_nodeset_t nodes; /* the NUMA nodes beside those cores */
};

static bool load_topology(hwloc_topology_t topology) {
    unsigned long flags =
        HWLOC_TOPOLOGY_FLAG_IS_THISSYSTEM | HWLOC_TOPOLOGY_FLAG_RESTRICT_TO_CPUBINDING;
    return hwloc_topology_set_flags(topology, flags) == 0 && hwloc_topology_load(topology) == 0;
}

static void survey(zf_host *host) {
    host->core_depth = hwloc_get_type_or_below_depth(host->topology, HWLOC_OBJ_CORE);
    host->visible_cores = hwloc_get_nbobjs_by_depth(host->topology, host->core_depth);
    hwloc_cpuset_to_nodeset(host->topology, hwloc_topology_get_topology_cpuset(host->topology),
                            host->nodes);
}

zf_host *zf_host_open(zf_error *error) {
    zf_host *host = ZF_NEW(zf_host, 1);
    if (hwloc_topology_init(&host->topology) != 0 || !load_topology(host->topology)) {
        zf_error_set(error, ZF_FAILED, "cannot read this machine's topology: %m");
        zf_host_close(host);
        return NULL;
    }
    host->quota_cores = zf_limits_quota_cores("");
    host->nodes = hwloc_bitmap_alloc();
    survey(host);
    return host;
}

void zf_host_close(zf_host *host) {
    if (!host)
        return;
    hwloc_bitmap_free(host->nodes);
    if (host->topology)
        hwloc_topology_destroy(host->topology);
    free(host);
}

int64_t zf_host_cores(const zf_host *host) {
    return zf_max(zf_min(host->visible_cores, host->quota_cores), 1);
}

int64_t zf_host_available_bytes(const zf_host *host) {
    (void)host;
    return zf_limits_available_bytes("");
}

/* Under a quota the cores are shared with other containers, so what counts is the visible ones.
 * A thread that is not given a core gets them all: it may have inherited its creator's one. */
void zf_host_place_thread(const zf_host *host, int64_t index, int64_t count) {
    hwloc_obj_t place =
        count == host->visible_cores
            ? hwloc_get_obj_by_depth(host->topology, host->core_depth, (unsigned)index)
            : hwloc_get_root_obj(host->topology);
    if (place)
        hwloc_set_cpubind(host->topology, place->cpuset, HWLOC_CPUBIND_THREAD);
}

/* Walking the PCI bus is slow, so the host's own topology leaves it out. */
int zf_host_node_near(const zf_host *host, const char *pci_address) {
    if (hwloc_get_nbobjs_by_type(host->topology, HWLOC_OBJ_NUMANODE) < 2)
        return ZF_ANY_NODE;
    zf_error unused;
    zf_topology *topology = zf_topology_open(&unused);
    int node = topology ? zf_topology_node_near(topology, pci_address) : ZF_ANY_NODE;
    zf_topology_close(topology);
    return node;
}

int64_t zf_host_affinity(const zf_host *host) {
    hwloc_const_cpuset_t set = hwloc_topology_get_topology_cpuset(host->topology);
    return (int64_t)hwloc_bitmap_first(set) << 40 | (int64_t)hwloc_bitmap_last(set) << 20 |
           hwloc_bitmap_weight(set);
}

static hwloc_const_cpuset_t processors_on(const zf_host *host, int node) {
    hwloc_obj_t place = node == ZF_ANY_NODE
                            ? hwloc_get_root_obj(host->topology)
                            : hwloc_get_numanode_obj_by_os_index(host->topology, (unsigned)node);
    return place ? place->cpuset : NULL;
}

int64_t zf_host_cores_on(const zf_host *host, int node) {
    hwloc_const_cpuset_t set = processors_on(host, node);
    return set ? hwloc_get_nbobjs_inside_cpuset_by_depth(host->topology, set, host->core_depth) : 0;
}

int64_t zf_host_take_cores(zf_host *host, int node, int64_t index, int64_t count) {
    int64_t cores = zf_host_cores_on(host, node);
    if (cores < count || host->quota_cores < host->visible_cores)
        return zf_max(cores * zf_host_cores(host) / host->visible_cores / count, 1);
    hwloc_cpuset_t taken = hwloc_bitmap_alloc();
    int64_t first = index * cores / count, end = (index + 1) * cores / count;
    for (int64_t i = first; i < end; i++)
        hwloc_bitmap_or(taken, taken,
                        hwloc_get_obj_inside_cpuset_by_depth(host->topology,
                                                             processors_on(host, node),
                                                             host->core_depth, (unsigned)i)
                            ->cpuset);
    if (hwloc_topology_restrict(host->topology, taken, 0) == 0) {
        hwloc_set_cpubind(host->topology, taken, HWLOC_CPUBIND_THREAD);
        survey(host);
    }
    hwloc_bitmap_free(taken);
    return end - first;
}

/* Without HWLOC_MEMBIND_STRICT this is a preference. */
static void prefer_node(const zf_host *host, int node, void *memory, size_t size) {
    hwloc_nodeset_t nodes = hwloc_bitmap_alloc();
    hwloc_bitmap_only(nodes, (unsigned)node);
    hwloc_set_area_membind(host->topology, memory, size, nodes, HWLOC_MEMBIND_BIND,
                           HWLOC_MEMBIND_BYNODESET);
    hwloc_bitmap_free(nodes);
}

/* Huge pages and placement only add speed, so a kernel that refuses them is no failure. */
void *zf_host_allocate_on(const zf_host *host, int node, int64_t bytes) {
    size_t size = (size_t)bytes;
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return NULL;
    madvise(memory, size, MADV_HUGEPAGE);
    if (node != ZF_ANY_NODE)
        prefer_node(host, node, memory, size);
    else if (hwloc_bitmap_weight(host->nodes) > 1)
        hwloc_set_area_membind(host->topology, memory, size, host->nodes, HWLOC_MEMBIND_INTERLEAVE,
                               HWLOC_MEMBIND_BYNODESET);
    return memory;
}

void *zf_host_allocate(const zf_host *host, int64_t bytes) {
    return zf_host_allocate_on(host, ZF_ANY_NODE, bytes);
}

void zf_host_release(const zf_host *host, void *memory, int64_t bytes) {
    (void)host;
    if (memory)
        munmap(memory, (size_t)bytes);
}

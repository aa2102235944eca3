#include "predict/links.h"

#include <math.h>

#include "base/integers.h"

static const double pcie3_bytes_per_second = 12.5e9; /* doubles with each generation */
static const double host_bytes_per_second = 50e9;
static const double plain_network_bytes_per_second = 12.5e9; /* 100 Gb/s for a whole node */

/* What NCCL gets of a link's rate. Over PCIe, traffic crosses the host's bridges too. */
static const double nvlink_share = 0.6, pcie_share = 0.5, network_share = 0.9;

/* To start a collective and wait for the slowest rank; and for each node on a ring's way. */
static const double call_seconds = 30e-6, hop_seconds = 10e-6;

/* An NVLink board comes with a network adapter for each GPU, as fast as its PCIe slot. */
zf_node zf_usual_node(const zf_gpu *gpu) {
    enum { GPUS = 8 };
    double pcie = ldexp(pcie3_bytes_per_second, gpu->pcie_generation - 3);
    return (zf_node){
        gpu, GPUS, zf_measured_or(gpu->measured.link_bytes_per_second, pcie),
        gpu->nvlink_gpus == GPUS ? pcie : plain_network_bytes_per_second / GPUS,
        zf_measured_or(gpu->measured.optimizer_bytes_per_second, host_bytes_per_second)};
}

static int64_t members_on_a_node(const zf_node *node, zf_gpu_group group) {
    return zf_min(group.size, zf_max(node->gpus / group.stride, 1));
}

static double local_rate(const zf_node *node, zf_gpu_group group) {
    const zf_gpu *gpu = node->gpu;
    if (gpu->measured.peer_bytes_per_second > 0)
        return gpu->measured.peer_bytes_per_second;
    if (zf_min(group.size * group.stride, node->gpus) <= gpu->nvlink_gpus)
        return nvlink_share * gpu->nvlink_gb_per_second * 1e9 / 2;
    return pcie_share * node->pcie_bytes_per_second;
}

static double network_rate(const zf_node *node) {
    return network_share * node->network_bytes_per_second;
}

/* A ring leaves a node once, and may use the adapters of all its members there to do so. */
double zf_ring_seconds(const zf_node *node, zf_gpu_group group, double bytes, double calls) {
    if (group.size == 1)
        return 0;
    int64_t local = members_on_a_node(node, group), nodes = zf_divide_up(group.size, local);
    double rate = local_rate(node, group);
    if (nodes > 1)
        rate = fmin(rate, (double)local * network_rate(node));
    return bytes * (1 - 1 / (double)group.size) / rate +
           calls * (call_seconds + (double)(nodes - 1) * hop_seconds);
}

double zf_all_to_all_seconds(const zf_node *node, zf_gpu_group group, double bytes, double calls) {
    if (group.size == 1)
        return 0;
    double local = (double)members_on_a_node(node, group), each = bytes / (double)group.size;
    return fmax(each * (local - 1) / local_rate(node, group),
                each * ((double)group.size - local) / network_rate(node)) +
           calls * call_seconds;
}

double zf_send_seconds(const zf_node *node, zf_gpu_group group, double bytes, double calls) {
    if (group.size == 1)
        return 0;
    bool stays = members_on_a_node(node, group) == group.size;
    return bytes / (stays ? local_rate(node, group) : network_rate(node)) + calls * call_seconds;
}

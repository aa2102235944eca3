#include "dist/peers.h"

zf_peers zf_peers_of(zf_group *group, zf_collectives *collectives, zf_transfers *transfers) {
    return (zf_peers){group, collectives, transfers,
                      transfers->device->new_event(transfers->device)};
}

void zf_peers_start(zf_peers *peers, zf_collective collective, zf_event *done) {
    zf_transfers *transfers = peers->transfers;
    zf_device *device = transfers->device;
    zf_collectives *group = peers->collectives;
    bool is_dealt = collective.kind != ZF_ALL_REDUCE;
    device->record(device, ZF_COMPUTE_STREAM, peers->reached);
    device->wait(device, ZF_COLLECTIVE_STREAM, peers->reached);
    zf_open_span *span =
        zf_span_on_stream(&transfers->stalls.timeline, "collective", ZF_COLLECTIVE_STREAM);
    (!is_dealt                          ? group->all_reduce
     : collective.kind == ZF_ALL_GATHER ? group->all_gather
                                        : group->reduce_scatter)(group, ZF_COLLECTIVE_STREAM,
                                                                 collective.to, collective.from,
                                                                 collective.count, collective.type);
    zf_span_end(&transfers->stalls.timeline, span);
    device->record(device, ZF_COLLECTIVE_STREAM, done);
    transfers->traffic.collective_bytes +=
        (is_dealt ? group->ranks : 1) * collective.count * zf_dtype_bytes(collective.type);
}

void zf_peers_wait(zf_peers *peers, const zf_event *done) {
    zf_stall_until(peers->transfers, done, ZF_STALL_COLLECTIVES);
}

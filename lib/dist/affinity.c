#include "dist/affinity.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "device/cuda.h"

typedef struct {
    char text[32];
} bus_address;

/* How many different cards this node's ranks have. */
static int count_cards(const zf_group *group, const bus_address *cards) {
    int count = 0;
    for (int rank = 0; rank < zf_group_ranks(group); rank++) {
        bool is_new = zf_group_is_local(group, rank);
        for (int earlier = 0; is_new && earlier < rank; earlier++)
            is_new = !zf_group_is_local(group, earlier) ||
                     strcmp(cards[earlier].text, cards[rank].text) != 0;
        count += is_new;
    }
    return count;
}

bool zf_check_distinct_gpus(zf_group *group, zf_device *gpu, zf_error *error) {
    bus_address own = {0}, *cards = ZF_NEW(bus_address, zf_group_ranks(group));
    snprintf(own.text, sizeof own.text, "%s", zf_cuda_location_of(gpu).pci_address);
    zf_group_gather(group, cards, &own, sizeof own);
    int count = count_cards(group, cards), ranks = zf_group_local_ranks(group);
    free(cards);
    return zf_group_agree(group,
                          count == ranks ||
                              zf_fail(error, ZF_BAD_INPUT,
                                      "%d ranks on one node need a card each, and find %d; start "
                                      "fewer, as with --gpus, or name more in CUDA_VISIBLE_DEVICES",
                                      ranks, count),
                          error);
}

typedef struct {
    int64_t affinity, node;
} core_set;

typedef struct {
    int64_t index, count;
} position;

/* This rank's position among the ranks of its machine that want the same cores. */
static position position_among(zf_group *group, core_set own) {
    core_set *all = ZF_NEW(core_set, zf_group_ranks(group));
    zf_group_gather(group, all, &own, sizeof own);
    position found = {0, 0};
    for (int rank = 0; rank < zf_group_ranks(group); rank++) {
        bool is_same = zf_group_is_local(group, rank) && all[rank].affinity == own.affinity &&
                       all[rank].node == own.node;
        found.count += is_same;
        found.index += is_same && rank < zf_group_rank(group);
    }
    free(all);
    return found;
}

int64_t zf_bind_to_cores(zf_group *group, zf_host *host, int node) {
    position own = position_among(group, (core_set){zf_host_affinity(host), node});
    if (!zf_group_min(group, node != ZF_ANY_NODE && zf_host_cores_on(host, node) >= own.count)) {
        node = ZF_ANY_NODE;
        own = position_among(group, (core_set){zf_host_affinity(host), node});
    }
    return zf_host_take_cores(host, node, own.index, own.count);
}

#include "dist/affinity.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "device/cuda.h"

/* Names what a rank would use: a card, or a set of cores. */
typedef struct {
    char text[48];
} key;

typedef struct {
    int index, count; /* of this rank, among those of its node that have the same key */
    int distinct;     /* keys on the node */
} sharing;

static sharing compare_keys(zf_group *group, key own) {
    key *all = ZF_NEW(key, zf_group_ranks(group));
    zf_group_gather(group, all, &own, sizeof own);
    sharing found = {0};
    for (int rank = 0; rank < zf_group_ranks(group); rank++) {
        if (!zf_group_is_local(group, rank))
            continue;
        int first = 0;
        while (!zf_group_is_local(group, first) || strcmp(all[first].text, all[rank].text) != 0)
            first++;
        bool is_same = strcmp(all[rank].text, own.text) == 0;
        found.distinct += first == rank;
        found.count += is_same;
        found.index += is_same && rank < zf_group_rank(group);
    }
    free(all);
    return found;
}

bool zf_check_distinct_gpus(zf_group *group, zf_device *gpu, zf_error *error) {
    key own = {0};
    snprintf(own.text, sizeof own.text, "%s", zf_cuda_location_of(gpu).pci_address);
    int cards = compare_keys(group, own).distinct, ranks = zf_group_local_ranks(group);
    if (cards < ranks)
        zf_refuse(error,
                  "%d ranks on one node need a card each, and find %d; start fewer, as with "
                  "--gpus, or name more in CUDA_VISIBLE_DEVICES",
                  ranks, cards);
    return zf_group_agree(group, cards == ranks, error);
}

static sharing compare_cores(zf_group *group, const zf_host *host, int node) {
    key own = {0};
    snprintf(own.text, sizeof own.text, "%" PRId64 " %d", zf_host_affinity(host), node);
    return compare_keys(group, own);
}

int64_t zf_bind_to_cores(zf_group *group, zf_host *host, int node) {
    sharing own = compare_cores(group, host, node);
    if (!zf_group_min(group, node != ZF_ANY_NODE && zf_host_cores_on(host, node) >= own.count)) {
        node = ZF_ANY_NODE;
        own = compare_cores(group, host, node);
    }
    return zf_host_take_cores(host, node, own.index, own.count);
}

/* The device on an NVIDIA GPU. Its sources are in cuda/; see zf-cuda(7). */
#ifndef ZF_DEVICE_CUDA_H
#define ZF_DEVICE_CUDA_H

#include "base/console.h"
#include "device/collectives.h"
#include "machine/host.h"

typedef struct zf_group zf_group; /* the process group, which dist/ keeps */

/* Opens a card for the calling thread: number `index` of those that CUDA_VISIBLE_DEVICES leaves,
 * counting on from the first after the last. The others stay visible, since NCCL takes it on trust
 * that it can reach a hidden card's memory, and on most consumer cards it cannot.
 *
 * The error says what is missing: CUDA in this build, the driver, a newer driver, a card, cuBLAS,
 * or memory. The host and the console must outlive the device. */
zf_device *zf_cuda_device_open(const zf_host *host, int index, zf_console *console,
                               zf_error *error);

/* Whether the driver shows this process a card, usable or not. */
bool zf_cuda_finds_card(void);

/* Where a CUDA device's card sits. */
typedef struct {
    const char *pci_address;
    int node;        /* the NUMA node that gets its pinned memory, or ZF_ANY_NODE */
    bool pins;       /* no pinning has failed so far */
    bool is_unified; /* its memory is the host's */
} zf_cuda_seat;

zf_cuda_seat zf_cuda_seat_of(zf_device *device);

/* Puts later pinned memory on another node than the card's own. */
void zf_cuda_pin_on(zf_device *device, int node);

/* The NUMA node beside the card, or ZF_ANY_NODE. */
int zf_cuda_node(zf_device *device);

/* One rank makes the key, and passes it to the others by any means. */
bool zf_cuda_new_group_key(zf_group_key *key, zf_error *error);

/* Joins a CUDA device to a group, through NCCL. Blocks until all `ranks` have called it. */
zf_collectives *zf_cuda_collectives_open(zf_device *device, const zf_group_key *key, int rank,
                                         int ranks, zf_error *error);

/* Both, for every rank of a group, and a first collective of each kind, after which NCCL holds all
 * the card's memory that it needs. From then on NCCL's failures and hangs are the group's failure,
 * and the group's failure cancels the collectives that are queued.
 *
 * A device that is in a group already gets that one again. The group is closed once: by its user,
 * or else with the device. */
zf_collectives *zf_cuda_collectives_join(zf_device *device, zf_group *group, zf_error *error);

#endif

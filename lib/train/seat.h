/* What a rank takes of the node that it shares with others: a card, and cores. */
#ifndef ZF_TRAIN_SEAT_H
#define ZF_TRAIN_SEAT_H

#include "device/device.h"
#include "dist/group.h"
#include "machine/host.h"

/* All ranks call it, each with its open card. It fails on all if two have the same. */
bool zf_seat_check_cards(zf_group *group, zf_device *gpu, zf_error *error);

/* All ranks call it. Those that may run on the same cores share them out, each on the NUMA node of
 * its card if all have room there. Returns how many this one may keep busy. */
int64_t zf_seat_take_cores(zf_group *group, zf_host *host, int node);

#endif

/* What a rank takes of the node that it shares with others: a card, and cores. */
#ifndef ZF_TRAIN_SEAT_H
#define ZF_TRAIN_SEAT_H

#include "device/team.h"
#include "machine/host.h"

/* Before CUDA is used: narrows CUDA_VISIBLE_DEVICES to this rank's card. A node's ranks take the
 * visible cards in order, unless their launcher gave each a single one. */
bool zf_seat_choose_card(const zf_team *team, zf_error *error);

/* All ranks call it. Those that may run on the same cores share them out, each on the NUMA node of
 * its card if all have room there. Returns how many this one may keep busy. */
int64_t zf_seat_take_cores(zf_team *team, zf_host *host, int node);

#endif

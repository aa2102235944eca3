/* Jobs of the zf engine on the unlike cards of a single node. */
#ifndef ZF_PLAN_UNLIKE_H
#define ZF_PLAN_UNLIKE_H

#include "plan/choices.h"

/* `first` is the node's first pool in `cluster`. Finds the fastest way to run now on free cards of
 * more than one of `types`, and says whether there is one. The placement has a share for each GPU.
 */
bool zf_choose_unlike_cards(zf_chooser *chooser, const zf_cluster *cluster, int64_t first,
                            zf_set types, zf_choice *choice, zf_placement *placement);

#endif

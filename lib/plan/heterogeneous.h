/* The zf engine on GPUs of different speeds. The faster ones take more of the batch, so that they
 * do not wait. */
#ifndef ZF_PLAN_HETEROGENEOUS_H
#define ZF_PLAN_HETEROGENEOUS_H

#include "plan/planner.h"

/* Gives a plan for the zf engine the rank_batches, strategy and speed that suit the cards of
 * `placement`. It is left as it is unless its job allows that, all still fits, and it is faster. */
void zf_balance_plan(zf_plan *plan, const zf_cluster *cluster, const zf_placement *placement);

/* `first` is the node's first pool in `cluster`. Finds the fastest way to run now on free cards of
 * more than one of `types`, and says whether there is one. The placement has an allocation for each
 * GPU.
 */
bool zf_plan_heterogeneous_node(zf_planner *planner, const zf_cluster *cluster, int64_t first,
                                zf_set types, zf_plan *plan, zf_placement *placement);

#endif

/* Unequal shares of the batch, so that the faster cards of a mixed placement do not wait. */
#ifndef ZF_PLAN_BALANCE_H
#define ZF_PLAN_BALANCE_H

#include "plan/choices.h"
#include "plan/placement.h"

/* Gives a choice for the zf engine the shares, strategy and speed that suit the cards of
 * `placement`. It is left as it is unless its job allows that, all still fits, and it is faster. */
void zf_balance_choice(zf_choice *choice, const zf_cluster *cluster, const zf_placement *placement);

#endif

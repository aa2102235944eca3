/* What a job costs the others, and how long it yields to them: the part of the policy that is the
 * same on one machine and on Slurm.
 *
 * A type's price is what a second of one of its GPUs costs other jobs, in seconds of their delay.
 * It rises with the type's load, and the load is what recent jobs would put on it at these prices.
 * So the prices settle where each type goes to the jobs that gain most from it. */
#ifndef ZF_SCHED_SHADOW_PRICES_H
#define ZF_SCHED_SHADOW_PRICES_H

#include "plan/placement.h"

/* All that the prices need to know of a job. */
typedef struct {
    double arrival_seconds;
    const zf_run_option *options; /* with finite estimates */
    int64_t option_count;
} zf_arrival;

/* {0} stands for the prices of a quiet cluster. */
typedef struct {
    double of_type[ZF_SET_SIZE];
} zf_shadow_prices;

/* So many rounds bring any prices near their balance. */
enum { ZF_SETTLING_ROUNDS = 64 };

/* Moves the prices towards their balance under the `recent` jobs, which may be in any order. A
 * round weighs every option of those once. */
void zf_shadow_prices_adjust(zf_shadow_prices *prices, const zf_cluster *cluster,
                             const zf_arrival *recent, int64_t count, double now_seconds,
                             int64_t rounds);

/* An option's own run time, and the delay that it causes others. */
double zf_cost_seconds(const zf_shadow_prices *prices, const zf_run_option *option);

/* Jobs are served in order of their arrival plus this. So a job yields to smaller ones that come
 * later, but only for a while. After that it is first in line, and none starves. */
double zf_yield_seconds(const zf_arrival *job);

#endif

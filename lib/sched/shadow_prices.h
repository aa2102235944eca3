/* What a second of each type of GPU costs other jobs, in seconds of their delay. A type's price
 * rises with its load, and its load is what recent jobs would put on it at these prices. So the
 * prices settle where each type goes to the jobs that gain most from it. */
#ifndef ZF_SCHED_SHADOW_PRICES_H
#define ZF_SCHED_SHADOW_PRICES_H

#include "sched/queue.h"

typedef struct zf_shadow_prices zf_shadow_prices;

zf_shadow_prices *zf_shadow_prices_open(const zf_cluster *cluster);
void zf_shadow_prices_close(zf_shadow_prices *prices);

/* Takes in a job that has just arrived, and that must outlive `prices`. */
void zf_shadow_prices_observe(zf_shadow_prices *prices, const zf_queued_job *job);

/* Moves the prices towards their balance. It is called before each decision. */
void zf_shadow_prices_update(zf_shadow_prices *prices, double now_seconds);

/* An option's own run time, and the delay that it causes others. */
double zf_cost_seconds(const zf_shadow_prices *prices, const zf_run_option *option);

#endif

/* What a job asks of this machine's ledger: some claims, best first, of which it is to get one. */
#ifndef ZF_SCHED_LOCAL_BID_H
#define ZF_SCHED_LOCAL_BID_H

#include "plan/cluster_plans.h"
#include "sched/local/here.h"

/* Zeroed at first, but for `here`. */
typedef struct {
    zf_here *here;
    zf_entry entry;
    zf_plan plans[ZF_MOST_CLAIMS]; /* one for each claim; a bare command's have no job */
    int64_t pools[ZF_MOST_CLAIMS];
} zf_bid;

/* One of these makes the claims: each type's best offer; so many GPUs of any one type, for a
 * command of which nothing is known; or the CPU device, on a machine without a GPU. */
void zf_bid_for_offers(zf_bid *self, const zf_cluster_plans *offers, zf_set types,
                       bool wants_speed);
bool zf_bid_for_any(zf_bid *self, zf_set types, int64_t gpus, zf_error *error);
bool zf_bid_for_cpu(zf_bid *self, const zf_job *job, zf_error *error);

/* Waits until a claim can do without the GPUs that other programs fill, and keeps only such claims.
 * The ledger will never say when those come free, so this wait comes before the ledger's. */
bool zf_bid_avoid_foreign(zf_bid *self, zf_console *console, zf_error *error);

#endif

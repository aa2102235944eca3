#include "sched/local/claims.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "sched/shadow_prices.h"

/* A holder's work goes on after it last said how much is left. */
static double share_left(const zf_local_job *job, double now_seconds) {
    if (!zf_is_running(job) || now_seconds <= job->left_at_seconds)
        return job->left;
    return fmax(0, job->left -
                       (now_seconds - job->left_at_seconds) / job->claims[job->held.claim].seconds);
}

double zf_seconds_on(const zf_local_job *job, int64_t claim, double now_seconds) {
    double work = share_left(job, now_seconds) * job->claims[claim].seconds;
    if (zf_is_running(job) && claim == job->held.claim)
        return work + fmax(0, job->left_at_seconds - now_seconds);
    return work + (job->held.slots || job->has_stopped ? job->restart_seconds : 0);
}

double zf_least_seconds(const zf_local_job *job, double now_seconds) {
    double least = INFINITY;
    for (int64_t i = 0; i < job->claim_count; i++)
        if (zf_claim_slots(&job->claims[i]))
            least = fmin(least, job->claims[i].seconds);
    return least * share_left(job, now_seconds);
}

/* Choosing the claims */

typedef struct {
    zf_claim claim;
    int64_t origin;
} offer;

/* How many times faster an offer is than the best on fewer of the same GPUs. The smallest offer on
 * each type has no such rival, and is worth most. */
static double gain_of(const offer *offers, int64_t count, const zf_claim *own) {
    double gain = INFINITY;
    for (const offer *each = offers; each < offers + count; each++)
        if (each->claim.among == own->among && each->claim.gpus < own->gpus &&
            each->claim.host_bytes <= own->host_bytes)
            gain = fmin(gain, own->seconds > 0 ? each->claim.seconds / own->seconds : INFINITY);
    return gain;
}

/* Drops the offer that gains least, if it gains nothing or there are too many. */
static bool drop_one(offer *offers, int64_t *count) {
    int64_t worst = 0;
    double least = INFINITY;
    for (int64_t i = 0; i < *count; i++) {
        double gain = gain_of(offers, *count, &offers[i].claim);
        if (gain < least ||
            (gain == least && offers[i].claim.seconds >= offers[worst].claim.seconds)) {
            least = gain;
            worst = i;
        }
    }
    if (least > 1 && *count <= ZF_MOST_CLAIMS)
        return false;
    memmove(offers + worst, offers + worst + 1, (size_t)(--*count - worst) * sizeof *offers);
    return true;
}

/* Of two offers of the same GPUs, only the faster is kept. So there are at most ZF_SET_SIZE. */
static void add_offer(offer *offers, int64_t *count, offer next) {
    int64_t at = 0;
    while (at < *count &&
           (offers[at].claim.among != next.claim.among || offers[at].claim.gpus != next.claim.gpus))
        at++;
    if (at == *count || next.claim.seconds < offers[at].claim.seconds)
        offers[at] = next;
    *count += at == *count;
}

void zf_claim_options(zf_local_job *job, const zf_cluster *machine, const zf_run_option *options,
                      int64_t count, int64_t *origins) {
    offer offers[ZF_SET_SIZE];
    int64_t kept = 0;
    for (int64_t i = 0; i < count; i++) {
        const zf_run_option *option = &options[i];
        for (int64_t k = 0; k < machine->pool_count; k++) {
            const zf_gpu_pool *pool = &machine->pools[k];
            const zf_claim claim = {option->gpus, pool->gpus, option->gpus * option->host_bytes,
                                    .seconds = option->seconds};
            if (option->types & zf_set_of(pool->type) && option->gpus <= zf_set_count(pool->gpus))
                add_offer(offers, &kept, (offer){claim, i});
        }
    }
    while (drop_one(offers, &kept)) {
    }
    job->claim_count = kept;
    for (int64_t i = 0; i < kept; i++) {
        job->claims[i] = offers[i].claim;
        origins[i] = offers[i].origin;
    }
}

/* Pricing them */

/* Prices start from those that the last arrivals paid, so each moves them only a little. */
enum { ROUNDS_AN_ARRIVAL = 4 };

/* A claim may come from a user who sees other GPUs, and then has no type here. */
static zf_set type_of(const zf_cluster *machine, const zf_claim *claim) {
    for (int64_t i = 0; claim->gpus > 0 && i < machine->pool_count; i++)
        if (machine->pools[i].gpus & claim->among)
            return zf_set_of(machine->pools[i].type);
    return 0;
}

static zf_arrival arrival_of(const zf_local_job *job, const zf_cluster *machine,
                             zf_run_option *options) {
    zf_arrival arrival = {job->arrival_seconds, .options = options};
    for (const zf_claim *claim = job->claims; claim < job->claims + job->claim_count; claim++)
        options[arrival.option_count++] = (zf_run_option){
            type_of(machine, claim), .gpus = zf_claim_width(claim), .seconds = claim->seconds};
    return arrival;
}

void zf_admit(zf_local_job *job, const zf_cluster *machine, const zf_local_job *const *recent,
              int64_t count, double last_due_seconds, double now_seconds) {
    ZF_REQUIRE(count <= ZF_RECENT_JOBS);
    job->arrival_seconds = now_seconds;
    zf_run_option options[ZF_RECENT_JOBS + 1][ZF_MOST_CLAIMS];
    zf_arrival arrivals[ZF_RECENT_JOBS + 1];
    zf_shadow_prices prices = {0};
    int64_t timed = 0;
    for (int64_t i = 0; i < count; i++) {
        arrivals[timed] = arrival_of(recent[i], machine, options[timed]);
        for (int64_t k = 0; k < recent[i]->claim_count; k++)
            if (options[timed][k].types)
                prices.of_type[zf_set_first(options[timed][k].types)] = recent[i]->claims[k].price;
        timed += recent[i]->is_timed;
    }
    const zf_arrival own = arrivals[timed] = arrival_of(job, machine, options[timed]);
    zf_shadow_prices_adjust(&prices, machine, arrivals, timed + job->is_timed, now_seconds,
                            ROUNDS_AN_ARRIVAL);
    /* As with the prices, a burst does not count as a steady stream for all of a long run. */
    double span = count > 0 ? now_seconds - recent[0]->arrival_seconds : 0;
    span = fmax(span, 0) + 2 * zf_least_seconds(job, now_seconds);
    job->arrivals_per_second = span > 0 ? (double)count / span : 0;
    for (int64_t k = 0; k < job->claim_count; k++)
        if (own.options[k].types)
            job->claims[k].price = prices.of_type[zf_set_first(own.options[k].types)];
    /* A job of unknown size passes no waiter, and yields only as long as they do. */
    job->due_seconds = job->is_timed ? now_seconds + job->left * zf_yield_seconds(&own)
                                     : fmax(now_seconds, last_due_seconds);
}

/* A knapsack. Each entrant gets one of its claims or none, so that the sum of their values is
 * greatest. A value is weight * (least cost / cost)^0.8, where the weight falls slowly with the
 * time that the job has left. The power is below 1, so two jobs at half speed are worth more than
 * one at full speed, and the weights give the larger share to the job that will be gone sooner. */
#include "sched/local/resize.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"

void zf_contest_start(zf_contest *contest, zf_local_job *const *jobs, zf_period taken,
                      int64_t host_bytes, double now_seconds) {
    *contest = (zf_contest){jobs, taken, host_bytes, .now_seconds = now_seconds};
}

/* A move must gain this much, and more where the next arrival may soon undo it. */
static double least_gain(const zf_local_job *job) {
    return 1.15 + 1.5 * job->restart_seconds * job->arrivals_per_second;
}

/* No price is asked of an elastic job, since it gives its GPUs back when they are needed. */
static double elastic_cost(const zf_local_job *job, int64_t claim, double now_seconds) {
    bool stays = zf_is_running(job) && claim == job->held.claim;
    return zf_seconds_on(job, claim, now_seconds) / (stays ? least_gain(job) : 1);
}

void zf_contest_enter(zf_contest *contest, int64_t job, const double *costs) {
    const zf_local_job *own = contest->jobs[job];
    if (!costs && !zf_is_running(own) && contest->waiting++ >= ZF_MOST_WAITING_ENTRANTS)
        return;
    zf_entrant entrant = {job, .is_elastic = !costs};
    for (int64_t i = 0; i < own->claim_count; i++)
        entrant.costs[i] = costs ? costs[i] : elastic_cost(own, i, contest->now_seconds);
    contest->has_elastic |= entrant.is_elastic;
    contest->has_untimed |= !own->is_timed;
    ZF_APPEND(contest->entrants, contest->count, contest->capacity, entrant);
}

/* What each claim is worth */

static const double speed_power = 0.8, length_power = 0.1;

/* A job with no estimate is due at once, but pushes elastic jobs out only after this long. */
static const double untimed_patience_seconds = 3 * 3600;

/* Weights are under 2. A job with no estimate has more than any, so it shrinks an elastic job, but
 * less than what one that has begun is then worth merely for running, so it pauses none. */
static const double untimed_weight = 4, running_bonus = 8;

static double weight_of(const zf_local_job *job, double now_seconds) {
    return job->is_timed ? pow(fmax(zf_least_seconds(job, now_seconds), 1e-3), -length_power)
                         : untimed_weight;
}

/* `due_bonus` outweighs all that later entrants could add. A job that is due gets it for any claim,
 * so it runs if it can, and none starves. */
static void value_claims(const zf_contest *self, const zf_entrant *entrant, double *due_bonus,
                         double *values) {
    const zf_local_job *job = self->jobs[entrant->job];
    double least = entrant->is_elastic ? zf_least_seconds(job, self->now_seconds) : INFINITY;
    for (int64_t i = 0; !entrant->is_elastic && i < job->claim_count; i++)
        least = fmin(least, entrant->costs[i]);
    double bonus = self->has_untimed && (job->held.slots || job->has_stopped) ? running_bonus : 0;
    if (job->due_seconds + (job->is_timed ? 0 : untimed_patience_seconds) <= self->now_seconds)
        bonus += *due_bonus /= 2;
    double weight = weight_of(job, self->now_seconds);
    for (int64_t i = 0; i < job->claim_count; i++) {
        double cost = entrant->costs[i], speed = cost > 0 ? least / cost : 1;
        values[i] = isinf(cost) ? -INFINITY : bonus + weight * pow(speed, speed_power);
    }
}

/* The search. The slots fall into pools that no claim crosses. A state is how many of each pool are
 * given out, written as one number with a digit for each pool. */

enum { MOST_STATES = 512 };

typedef struct {
    zf_set slots[ZF_SET_SIZE];
    int64_t sizes[ZF_SET_SIZE], strides[ZF_SET_SIZE];
    int64_t count, states;
} pooling;

/* The best way found to reach a state, once some entrant has chosen. */
typedef struct {
    double value;
    int64_t host_bytes;
    int32_t claim, from; /* that entrant's choice, or -1, and the state before it */
} cell;

static void merge_pool(pooling *pools, zf_set slots) {
    for (int64_t i = pools->count - 1; i >= 0; i--) {
        if (pools->slots[i] & slots) {
            slots |= pools->slots[i];
            pools->slots[i] = pools->slots[--pools->count];
        }
    }
    if (slots)
        pools->slots[pools->count++] = slots;
}

static zf_set open_slots(const zf_contest *self, const zf_claim *claim) {
    return zf_claim_slots(claim) & ~self->taken.busy;
}

static bool find_pools(const zf_contest *self, pooling *pools) {
    for (int64_t i = 0; i < self->count; i++) {
        const zf_local_job *job = self->jobs[self->entrants[i].job];
        for (int64_t k = 0; k < job->claim_count; k++)
            merge_pool(pools, open_slots(self, &job->claims[k]));
    }
    pools->states = 1;
    for (int64_t i = 0; i < pools->count && pools->states <= MOST_STATES; i++) {
        pools->sizes[i] = zf_set_count(pools->slots[i]);
        pools->strides[i] = pools->states;
        pools->states *= pools->sizes[i] + 1;
    }
    return pools->states <= MOST_STATES;
}

static void try_claim(const zf_contest *self, const pooling *pools, const zf_claim *claim,
                      cell choice, const cell *before, cell *after) {
    zf_set slots = open_slots(self, claim);
    int64_t width = zf_claim_width(claim), pool = 0;
    if (zf_set_count(slots) < width)
        return;
    while (!(pools->slots[pool] & slots))
        pool++;
    int32_t stride = (int32_t)pools->strides[pool], digits = (int32_t)pools->sizes[pool] + 1;
    int64_t most_bytes =
        claim->host_bytes ? zf_max(0, self->host_bytes - claim->host_bytes) : INT64_MAX;
    for (int32_t block = 0; block < pools->states; block += stride * digits) {
        for (int32_t from = block; from < block + stride * (digits - width); from++) {
            cell *to = &after[from + width * stride];
            double value = before[from].value + choice.value;
            if (value > to->value && before[from].host_bytes <= most_bytes)
                *to = (cell){value, zf_add(before[from].host_bytes, claim->host_bytes),
                             choice.claim, from};
        }
    }
}

/* Gives each entrant's claim, or -1. */
static void search(const zf_contest *self, const pooling *pools, int64_t *claims) {
    int64_t states = pools->states;
    cell *cells = ZF_NEW(cell, (self->count + 1) * states), *row = cells;
    for (int64_t state = 0; state < states; state++)
        row[state] = (cell){state ? -INFINITY : 0, .host_bytes = self->taken.host_bytes};
    double due_bonus = 0x1p32, values[ZF_MOST_CLAIMS];
    for (int64_t i = 0; i < self->count; i++, row += states) {
        const zf_local_job *job = self->jobs[self->entrants[i].job];
        value_claims(self, &self->entrants[i], &due_bonus, values);
        for (int32_t state = 0; state < states; state++)
            row[states + state] = (cell){row[state].value, row[state].host_bytes, -1, state};
        for (int32_t k = 0; k < job->claim_count; k++)
            try_claim(self, pools, &job->claims[k], (cell){values[k], .claim = k}, row,
                      row + states);
    }
    int64_t best = 0;
    for (int64_t state = 1; state < states; state++)
        best = row[state].value > row[best].value ? state : best;
    for (int64_t i = self->count - 1; i >= 0; i--, row -= states) {
        claims[i] = row[best].claim;
        best = row[best].from;
    }
    free(cells);
}

/* Jobs that keep their claim keep their slots. A job that moves takes its own slots first, and a
 * newcomer those that nobody has to leave. */
static bool place(const zf_contest *self, const int64_t *claims, zf_grant *grants) {
    zf_set given = self->taken.busy, held = 0;
    for (int64_t i = 0; i < self->count; i++) {
        const zf_local_job *job = self->jobs[self->entrants[i].job];
        bool stays = zf_is_running(job) && claims[i] == job->held.claim;
        grants[self->entrants[i].job] = stays ? job->held : (zf_grant){0};
        given |= stays ? job->held.slots : 0;
        held |= job->held.slots;
    }
    for (int64_t i = 0; i < self->count; i++) {
        const zf_local_job *job = self->jobs[self->entrants[i].job];
        zf_grant *grant = &grants[self->entrants[i].job];
        if (claims[i] < 0 || grant->slots)
            continue;
        const zf_claim *claim = &job->claims[claims[i]];
        zf_set usable = zf_claim_slots(claim) & ~given;
        if (zf_set_count(usable) < zf_claim_width(claim))
            return false;
        *grant =
            (zf_grant){claims[i], zf_pick_slots(usable, job->held.slots ? job->held.slots : ~held,
                                                zf_claim_width(claim))};
        given |= grant->slots;
    }
    return true;
}

bool zf_contest_settle(zf_contest *contest, zf_grant *grants) {
    pooling pools = {0};
    bool settled = !contest->has_elastic;
    if (!settled && find_pools(contest, &pools)) {
        int64_t *claims = ZF_NEW(int64_t, contest->count);
        search(contest, &pools, claims);
        settled = place(contest, claims, grants);
        free(claims);
    }
    free(contest->entrants);
    return settled;
}

/* A decision has two parts. Waiters are booked in order, each on the claim that costs least with
 * its wait, and later ones backfill around those bookings. Elastic jobs can be moved out of
 * anyone's way, so the bookings ignore them; resize.c then divides what is free between them and
 * the waiters that were booked to start now. */
#include "sched/local/decide.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "sched/local/calendar.h"
#include "sched/local/resize.h"

/* A wait counts for more than a run, since it leaves other GPUs idle and lengthens the line. */
static const double wait_weight = 2;

/* Jobs further back in the line take what is free: their waits would be guesses. */
enum { MOST_BOOKINGS = 16 };

/* What a job with no estimate is booked for. */
static const double untimed_seconds = 3600;

typedef struct {
    const zf_local_state *state;
    double now_seconds;
    bool resizes;
    zf_calendar calendar;
    zf_set slots;     /* that any job could use */
    int64_t waiting;  /* jobs that have not had their turn */
    int64_t bookings; /* for later */
    zf_contest contest;
} decision;

/* A job that is nearly done is left alone. That starts sooner the more arrivals a restart would
 * span, and the more jobs are there to miss the GPU time that it wastes. */
static bool is_movable(const decision *self, const zf_local_job *job) {
    double crowding = fmax(1, 2 * (double)self->state->count / (double)zf_set_count(self->slots));
    double restarts = fmax(2, 1 + 20 * crowding * job->restart_seconds * job->arrivals_per_second);
    return self->resizes && job->is_elastic &&
           zf_least_seconds(job, self->now_seconds) > restarts * job->restart_seconds;
}

/* A job that is late is expected to take as long again, and so is one with no estimate. Once it has
 * had twice its time, its estimate says nothing. */
static double expected_end(const zf_local_job *holder, double now_seconds) {
    double end = zf_estimated_end(holder);
    if (holder->is_timed && now_seconds - end > end - holder->start_seconds)
        return INFINITY;
    return now_seconds + fabs(end - now_seconds);
}

static zf_set wanted_slots(const zf_local_state *state) {
    zf_set slots = 0;
    for (int64_t i = 0; i < state->count; i++)
        for (int64_t k = 0; k < state->jobs[i]->claim_count; k++)
            slots |= zf_claim_slots(&state->jobs[i]->claims[k]);
    return slots;
}

static void book_holders(decision *self, zf_grant *grants) {
    for (int64_t i = 0; i < self->state->count; i++) {
        const zf_local_job *job = self->state->jobs[i];
        grants[i] = zf_is_running(job) ? job->held : (zf_grant){0};
        self->waiting += !zf_is_running(job);
        if (zf_is_running(job) && !is_movable(self, job))
            zf_calendar_book(&self->calendar, (zf_opening){self->now_seconds, job->held.slots},
                             job->claims[job->held.claim].host_bytes,
                             expected_end(job, self->now_seconds));
    }
}

/* Booking a waiter */

typedef struct {
    int64_t claim;
    zf_opening opening;
} booking;

/* A run's own time, and the delay that it causes others. Its price stands for the jobs yet to come,
 * unless those that already wait behind it lose more. One machine is also small enough for a single
 * job to fill it, and then all who arrive meanwhile have to wait. */
static double cost_of(const decision *self, const zf_local_job *job, int64_t index) {
    const zf_claim *claim = &job->claims[index];
    double share = (double)claim->gpus / (double)zf_set_count(self->slots);
    double delay = fmax(claim->price * (double)claim->gpus, (double)self->waiting * share);
    double arrivals = job->arrivals_per_second * zf_least_seconds(job, self->now_seconds);
    return zf_seconds_on(job, index, self->now_seconds) *
           (1 + delay + 0.25 * arrivals * share * share);
}

/* A job with no estimate fits no gap. */
static zf_opening find_opening(const decision *self, const zf_local_job *job, int64_t claim,
                               double latest_seconds) {
    double seconds = job->is_timed ? zf_seconds_on(job, claim, self->now_seconds) : INFINITY;
    return zf_calendar_find(&self->calendar, &job->claims[claim], seconds, latest_seconds);
}

static booking choose(const decision *self, const zf_local_job *job) {
    double horizon = self->bookings < MOST_BOOKINGS && !job->is_ranked ? INFINITY : 0;
    double least = INFINITY;
    booking best = {.opening.start_seconds = INFINITY};
    for (int64_t i = 0; i < job->claim_count; i++) {
        double cost = job->is_ranked ? (double)i : cost_of(self, job, i);
        double latest = self->now_seconds + fmin(horizon, (least - cost) / wait_weight);
        zf_opening opening = find_opening(self, job, i, latest);
        cost += wait_weight * (opening.start_seconds - self->now_seconds);
        if (cost < least) {
            least = cost;
            best = (booking){i, opening};
        }
    }
    return best;
}

static void book(decision *self, const zf_local_job *job, booking chosen) {
    double seconds =
        job->is_timed ? zf_seconds_on(job, chosen.claim, self->now_seconds) : untimed_seconds;
    zf_calendar_book(&self->calendar, chosen.opening, job->claims[chosen.claim].host_bytes,
                     chosen.opening.start_seconds + seconds);
}

/* A waiter that needs what an overrunning job holds lets others by. If it did so for those that had
 * passed it too, they could keep it waiting for ever. */
static bool was_passed_by_overrunner(const decision *self, const zf_local_job *waiter) {
    for (int64_t i = 0; i < self->state->count; i++) {
        const zf_local_job *job = self->state->jobs[i];
        if (zf_is_running(job) && job->start_seconds > waiter->due_seconds &&
            isinf(expected_end(job, self->now_seconds)))
            return true;
    }
    return false;
}

/* For a job that cannot tell which of its claims will come free first. */
static void book_every_claim(decision *self, const zf_local_job *job) {
    for (int64_t i = 0; i < job->claim_count; i++) {
        booking next = {i, find_opening(self, job, i, INFINITY)};
        if (isinf(next.opening.start_seconds) && was_passed_by_overrunner(self, job))
            next.opening = (zf_opening){self->now_seconds, zf_claim_slots(&job->claims[i])};
        if (isfinite(next.opening.start_seconds))
            book(self, job, next);
    }
}

/* A job that is to start now may do so on another claim, if that can break no booking. */
static void enter_starter(decision *self, int64_t index, booking chosen) {
    const zf_local_job *job = self->state->jobs[index];
    double costs[ZF_MOST_CLAIMS];
    for (int64_t i = 0; i < job->claim_count; i++) {
        bool is_open = i == chosen.claim || self->bookings == 0;
        costs[i] = !is_open         ? INFINITY
                   : job->is_ranked ? 1 + 0.01 * (double)i
                                    : cost_of(self, job, i);
    }
    zf_contest_enter(&self->contest, index, costs);
}

/* Gives what a waiter can have now. */
static zf_grant serve(decision *self, int64_t index) {
    const zf_local_job *job = self->state->jobs[index];
    booking chosen = choose(self, job);
    if (chosen.opening.start_seconds == self->now_seconds) {
        if (self->resizes && !is_movable(self, job))
            enter_starter(self, index, chosen);
        book(self, job, chosen);
        return (zf_grant){chosen.claim, chosen.opening.slots};
    }
    if (self->bookings >= MOST_BOOKINGS)
        return (zf_grant){0};
    self->bookings++;
    if (isfinite(chosen.opening.start_seconds))
        book(self, job, chosen);
    else
        book_every_claim(self, job);
    return (zf_grant){0};
}

/* An elastic waiter needs a booking only once it is due, so that others cannot starve it. */
static void serve_all(decision *self, zf_grant *grants) {
    for (int64_t i = 0; i < self->state->count; i++) {
        const zf_local_job *job = self->state->jobs[i];
        bool moves = is_movable(self, job);
        if (moves)
            zf_contest_enter(&self->contest, i, NULL);
        if (zf_is_running(job))
            continue;
        self->waiting--;
        if (self->slots & ~self->calendar.periods[0].busy &&
            (!moves || job->due_seconds <= self->now_seconds))
            grants[i] = serve(self, i);
    }
}

static bool try_to_decide(const zf_local_state *state, double now_seconds, bool resizes,
                          zf_grant *grants) {
    decision self = {state, now_seconds, resizes, zf_calendar_start(state->host_bytes, now_seconds),
                     .slots = wanted_slots(state)};
    book_holders(&self, grants);
    zf_contest_start(&self.contest, state->jobs, self.calendar.periods[0], state->host_bytes,
                     now_seconds);
    serve_all(&self, grants);
    free(self.calendar.periods);
    return zf_contest_settle(&self.contest, grants);
}

void zf_decide(const zf_local_state *state, double now_seconds, zf_grant *grants) {
    if (!try_to_decide(state, now_seconds, true, grants))
        try_to_decide(state, now_seconds, false, grants);
}

bool zf_may_start(const zf_local_state *state, const zf_local_job *waiter, zf_grant grant) {
    zf_set held = 0;
    int64_t held_bytes = 0, bytes = waiter->claims[grant.claim].host_bytes;
    for (int64_t i = 0; grant.slots && i < state->count; i++) {
        const zf_local_job *job = state->jobs[i];
        held |= job->held.slots;
        if (job->held.slots)
            held_bytes = zf_add(held_bytes, job->claims[job->held.claim].host_bytes);
    }
    return grant.slots && !(grant.slots & held) &&
           (bytes == 0 || held_bytes <= zf_max(0, state->host_bytes - bytes));
}

void zf_start_job(zf_local_job *waiter, zf_grant grant, double now_seconds) {
    for (zf_claim *claim = waiter->claims; claim < waiter->claims + waiter->claim_count; claim++)
        if (claim->mode != waiter->claims[grant.claim].mode)
            claim->among = 0;
    waiter->held = grant;
    waiter->start_seconds = now_seconds;
    waiter->left_at_seconds = now_seconds + (waiter->has_stopped ? waiter->restart_seconds : 0);
}

void zf_stop_job(zf_local_job *holder, double left) {
    holder->held = (zf_grant){0};
    holder->left = left;
    holder->is_stopping = false;
    holder->has_stopped = true;
}

#include "sched/local/replay.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"

/* A replayed job begins with what the scheduler sees of it. */
static zf_replayed_job *job_at(const zf_replay *self, int64_t index) {
    return (zf_replayed_job *)self->state.jobs[index];
}

static zf_stint *last_stint(const zf_replayed_job *replayed) {
    return &replayed->stints[replayed->stint_count - 1];
}

static void begin_stint(zf_replayed_job *replayed) {
    zf_local_job *job = &replayed->job;
    double end = job->left_at_seconds + job->left * replayed->true_seconds[job->held.claim];
    ZF_APPEND(replayed->stints, replayed->stint_count, replayed->stint_capacity,
              (zf_stint){job->start_seconds, isnan(end) ? INFINITY : end, job->held});
}

void zf_replay_add(zf_replay *replay, zf_replayed_job *job) {
    zf_local_state *state = &replay->state;
    state->jobs = zf_grow(state->jobs, &replay->capacity, state->count + 1, sizeof(zf_local_job *));
    ZF_GROW(replay->grants, replay->grant_capacity, state->count + 1);
    int64_t at = state->count++;
    for (; at > 0 && job->job.due_seconds < state->jobs[at - 1]->due_seconds; at--)
        state->jobs[at] = state->jobs[at - 1];
    state->jobs[at] = &job->job;
    if (job->job.held.slots)
        begin_stint(job);
}

/* An elastic job counts its steps, so it knows what share is left even if its estimate is wrong. */
static void pass_time(zf_replay *self, double now_seconds) {
    int64_t kept = 0;
    for (int64_t i = 0; i < self->state.count; i++) {
        zf_replayed_job *replayed = job_at(self, i);
        zf_local_job *job = &replayed->job;
        double rest = job->held.slots ? last_stint(replayed)->end_seconds - now_seconds : INFINITY;
        if (rest <= 0)
            continue;
        if (job->is_elastic && isfinite(rest) && now_seconds > job->left_at_seconds) {
            job->left = rest / replayed->true_seconds[job->held.claim];
            job->left_at_seconds = now_seconds;
        }
        self->state.jobs[kept++] = job;
    }
    self->state.count = kept;
}

/* As in a real run, a job is stopped only once it has got going. A decision that comes sooner is
 * made again then. */
static double stoppable_seconds(const zf_local_job *job) {
    return job->start_seconds + (job->has_stopped ? 1.1 : 0.1) * job->restart_seconds;
}

static bool stop_jobs(zf_replay *self, double now_seconds) {
    bool any = false;
    for (int64_t i = 0; i < self->state.count; i++) {
        zf_local_job *job = self->state.jobs[i];
        if (!job->held.slots || !(job->is_stopping || zf_should_stop(job, self->grants[i])))
            continue;
        double from_seconds = fmax(stoppable_seconds(job), nextafter(job->start_seconds, INFINITY));
        if (now_seconds < from_seconds) {
            self->next_seconds = fmin(self->next_seconds, from_seconds);
            continue;
        }
        last_stint(job_at(self, i))->end_seconds = now_seconds;
        zf_stop_job(job, job->left);
        any = true;
    }
    return any;
}

/* Says whether the state has changed in a way that the decision did not foresee. */
static bool start_jobs(zf_replay *self, double now_seconds) {
    bool any = false;
    for (int64_t i = 0; i < self->state.count; i++) {
        zf_local_job *job = self->state.jobs[i];
        if (!job->held.slots && zf_may_start(&self->state, job, self->grants[i])) {
            zf_start_job(job, self->grants[i], now_seconds);
            begin_stint(job_at(self, i));
            any = true;
        }
    }
    return any;
}

/* Real waiters look all the time. Between arrivals and ends, what they see changes only as a holder
 * gets later, or as one of them falls due beside an elastic job. */
static void plan_next_step(zf_replay *self, double now_seconds) {
    double late = INFINITY, due = INFINITY;
    zf_set wanted = 0, held = 0;
    bool has_elastic = false;
    for (int64_t i = 0; i < self->state.count; i++) {
        const zf_local_job *job = self->state.jobs[i];
        has_elastic |= job->is_elastic;
        held |= job->held.slots;
        if (job->held.slots) {
            double end = zf_estimated_end(job), least = 0.02 * (end - job->start_seconds) + 0.1;
            late = fmin(late, fmax(end, now_seconds) + fmax(0.25 * (now_seconds - end), least));
            self->next_seconds = fmin(self->next_seconds, last_stint(job_at(self, i))->end_seconds);
            continue;
        }
        for (int64_t k = 0; k < job->claim_count; k++)
            wanted |= zf_claim_slots(&job->claims[k]);
        if (job->due_seconds > now_seconds)
            due = fmin(due, job->due_seconds);
    }
    if (wanted & ~held && late > now_seconds)
        self->next_seconds = fmin(self->next_seconds, late);
    if (has_elastic)
        self->next_seconds = fmin(self->next_seconds, due);
}

void zf_replay_step(zf_replay *replay, double now_seconds) {
    pass_time(replay, now_seconds);
    do {
        replay->next_seconds = INFINITY;
        zf_decide(&replay->state, now_seconds, replay->grants);
    } while (stop_jobs(replay, now_seconds) || start_jobs(replay, now_seconds));
    plan_next_step(replay, now_seconds);
}

void zf_replay_close(zf_replay *replay) {
    free(replay->state.jobs);
    free(replay->grants);
}

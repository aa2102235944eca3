#include "sched/local/elastic.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <time.h>

#include "sched/local/decide.h"
#include "sched/local/run_events.h"

/* Guesses that stand until the run has shown its own. */
static const double starting_seconds = 30, saved_parameters_a_second = 1e8;

/* Asking the driver is slow, so it is done this often, and again before a move. */
static const double survey_seconds = 30;

static zf_local_job *job_of(const zf_elastic *self) {
    return &self->request->entry.job;
}

void zf_elastic_begin(zf_elastic *self) {
    zf_local_job *job = job_of(self);
    const zf_shape *shape = &self->request->plans[0].job->model.shape;
    self->saving_seconds = (double)zf_shape_parameters(shape) / saved_parameters_a_second;
    self->first_foreign = self->request->local->foreign;
    job->is_elastic = true;
    job->restart_seconds = starting_seconds + self->saving_seconds;
}

/* The first start has withdrawn the claims that could not resume it. */
void zf_elastic_start_part(zf_elastic *self) {
    if (!job_of(self)->has_stopped) {
        self->first = *job_of(self);
        self->first_inputs = self->inputs_state(self->request->plans[0].job);
    }
    memset(&self->part, 0, sizeof self->part);
    self->part.step = zf_last_logged_step(self->output).step;
}

/* The run's progress */

static double share_after(const zf_elastic *self, int64_t step) {
    return fmax(0, 1 - (double)step / (double)self->steps);
}

/* The pace on these GPUs is measured, and that on the others keeps its modelled ratio to it. Every
 * write makes all waiters look, so small corrections are saved up. */
static void correct_estimates(zf_elastic *self) {
    zf_local_job *job = job_of(self), better = *job;
    double pace = (self->part.seconds - self->part.first_seconds) /
                  (double)(self->part.step - self->part.first_step);
    double scale =
        pace * (double)self->steps / fmax(self->first.claims[job->held.claim].seconds, 1e-9);
    for (int64_t i = 0; i < job->claim_count; i++)
        better.claims[i].seconds = fmin(scale * self->first.claims[i].seconds, ZF_LONGEST_SECONDS);
    better.due_seconds =
        job->arrival_seconds + scale * (self->first.due_seconds - job->arrival_seconds);
    better.left = share_after(self, self->part.step);
    better.left_at_seconds = self->part.seconds;
    better.restart_seconds = self->part.first_seconds - job->start_seconds + self->saving_seconds;
    double end = zf_estimated_end(&better);
    if (self->part.is_measured &&
        fabs(end - zf_estimated_end(job)) < 0.05 * (end - self->part.seconds) + 1)
        return;
    *job = better;
    self->part.is_measured = self->member->has_news = true;
}

/* Says whether zf-train is known to be taking steps, and so to answer a signal with a checkpoint. A
 * resumed run first cuts its log back, so only a step that has risen shows that. */
static bool follow(zf_elastic *self, zf_logged_step logged, double now_seconds) {
    if (logged.step > self->part.step) {
        self->log_identity = logged.identity;
        self->part.seconds = now_seconds;
        if (self->part.first_step == 0) {
            self->part.first_step = logged.step;
            self->part.first_seconds = now_seconds;
        }
    }
    if (logged.step > 0)
        self->part.step = logged.step;
    if (self->part.first_step == 0 || self->part.seconds - self->part.first_seconds < 1)
        return false;
    correct_estimates(self);
    return true;
}

/* A run follows its folder if that is moved, but a resumed one would start afresh at the old path.
 */
static bool has_moved(const zf_elastic *self, zf_logged_step logged) {
    return self->log_identity != 0 && logged.identity != self->log_identity;
}

/* A run reads its files only as it starts. A resumed one would refuse other data, and would take up
 * the rate of a config that was meanwhile edited for the next experiment. */
static bool has_other_inputs(const zf_elastic *self) {
    const zf_digest inputs = self->inputs_state(self->request->plans[0].job);
    return strcmp(inputs.text, self->first_inputs.text) != 0;
}

#define OTHER_INPUTS "its config, data or model has changed on disk"

static void stay_put(zf_elastic *self, const char *reason) {
    zf_console_note(self->supervisor->console, "the job keeps its GPUs to the end, since %s",
                    reason);
    job_of(self)->is_elastic = false;
    self->member->has_news = true;
}

/* The queue */

/* Keeps the claims off GPUs that other programs have taken since the job arrived. */
static bool survey(zf_elastic *self, double oldest_seconds, zf_error *error) {
    zf_local_node *local = self->request->local;
    zf_local_job *job = job_of(self);
    if (!local->machine || fabs(zf_epoch_seconds() - self->surveyed_seconds) < oldest_seconds)
        return true;
    self->surveyed_seconds = zf_epoch_seconds();
    if (!zf_local_node_refresh(local, error))
        return false;
    local->foreign &= ~job->held.slots;
    zf_set taken = local->foreign & ~self->first_foreign;
    for (int64_t i = 0; i < job->claim_count; i++) {
        zf_set among = self->first.claims[i].among & ~taken;
        self->member->has_news |= among != job->claims[i].among;
        job->claims[i].among = among;
    }
    return true;
}

/* Signals wait while this process waits for the ledger, so it does not queue for the lock. */
static bool look(zf_elastic *self, bool *should_stop, zf_error *error) {
    *should_stop = false;
    if (!zf_queue_is_worth_a_look(self->member) || zf_ledger_is_busy(self->member->ledger))
        return true;
    return survey(self, survey_seconds, error) && zf_queue_look(self->member, should_stop, error);
}

/* The decision is made again on what the driver says now, and then the others are told. */
static bool begin_to_stop(zf_elastic *self, bool *stops, zf_error *error) {
    if (has_other_inputs(self))
        stay_put(self, OTHER_INPUTS);
    if (!survey(self, 0, error) || !zf_queue_look(self->member, stops, error))
        return false;
    if (!*stops)
        return true;
    zf_local_job *job = job_of(self);
    job->left = share_after(self, self->part.step);
    job->is_stopping = self->member->has_news = true;
    bool ignored;
    job->is_stopping = zf_queue_look(self->member, &ignored, error);
    return job->is_stopping;
}

bool zf_elastic_should_stop(void *context) {
    zf_elastic *self = context;
    zf_local_job *job = job_of(self);
    double now_seconds = zf_epoch_seconds();
    const zf_logged_step logged = zf_last_logged_step(self->output);
    if (job->is_elastic && has_moved(self, logged))
        stay_put(self, "its output folder has moved");
    bool can_stop =
        job->is_elastic && follow(self, logged, now_seconds) && logged.step < self->steps;
    if (!can_stop && !self->member->has_news)
        return false;
    bool stops;
    zf_error error;
    if (!look(self, &stops, &error) ||
        (can_stop && stops && !begin_to_stop(self, &stops, &error))) {
        if (!self->has_warned)
            zf_console_note(self->supervisor->console, "the job goes on as it is: %s",
                            error.message);
        self->has_warned = true;
    }
    if (job->is_stopping) {
        zf_console_note(self->supervisor->console, "moving the job, which will resume by itself");
        self->stopped_seconds = now_seconds;
    }
    return job->is_stopping;
}

/* A process that outlived zf-train may still be on the GPUs. */
bool zf_elastic_goes_on(const zf_elastic *self, int status) {
    return status == ZF_STOPPED && job_of(self)->is_stopping && self->supervisor->signal == 0 &&
           self->request->entry.process_count == 0;
}

int zf_elastic_status(const zf_elastic *self, int status) {
    int number = self->supervisor->signal;
    bool asks_to_stop =
        number == SIGTERM || number == SIGINT || number == SIGUSR1 || number == SIGHUP;
    bool was_resuming = job_of(self)->has_stopped && self->part.first_step == 0;
    return asks_to_stop && was_resuming && status == 128 + number ? ZF_STOPPED : status;
}

bool zf_elastic_wait(zf_elastic *self, zf_error *error) {
    zf_local_job *job = job_of(self);
    int64_t step = zf_last_logged_step(self->output).step;
    self->saving_seconds = fmax(0, zf_epoch_seconds() - self->stopped_seconds);
    zf_stop_job(job, share_after(self, step));
    self->request->entry.since_seconds = time(NULL);
    self->member->has_news = true;
    bool waits = true, ignored;
    while (waits && !job->held.slots) {
        double pause = self->member->has_news ? 0.001 : zf_queue_pause_seconds(self->member);
        waits = (zf_supervisor_sleep(self->supervisor, pause) ||
                 zf_fail(error, ZF_STOPPED, "stopped by a signal")) &&
                look(self, &ignored, error);
    }
    if (waits && has_moved(self, zf_last_logged_step(self->output)))
        waits = zf_fail(error, ZF_STOPPED, "%s has moved", self->output);
    if (waits && has_other_inputs(self))
        waits = zf_fail(error, ZF_STOPPED, "the job is not resumed, since " OTHER_INPUTS);
    if (!waits)
        zf_error_set(error, error->status == ZF_STOPPED ? ZF_STOPPED : ZF_FAILED,
                     "%s; step %" PRId64 " is saved, so go on with --resume", error->message, step);
    return waits;
}

#include "sched/local/queue.h"

#include <inttypes.h>
#include <math.h>
#include <poll.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/order.h"
#include "sched/local/replay.h"

/* From the ledger to the scheduler's state */

typedef struct {
    zf_replayed_job replayed; /* only a forecast uses more than its job */
    int64_t ticket, index;    /* the second is in the ledger's entries, or -1 for this process's */
} member;

typedef struct {
    member *items; /* in the order of service */
    int64_t count;
    bool has_version_1; /* among the waiters */
} members;

/* A suspended waiter keeps its place and holds nobody up. A job can be moved only by its owner. */
static void add_member(members *list, const zf_ledger_entry *entry, int64_t index) {
    zf_local_job job = entry->job;
    bool is_suspended =
        (!job.held.slots || job.is_elastic) && zf_process_is_suspended(entry->owner);
    if (is_suspended && !job.held.slots)
        return;
    if (job.is_elastic && (is_suspended || !zf_process_runs(entry->owner)))
        job.is_elastic = job.is_stopping = false;
    list->has_version_1 |= entry->is_version_1 && !job.held.slots;
    list->items[list->count++] = (member){{.job = job}, entry->ticket, index};
}

static int by_turn(const void *left, const void *right) {
    const member *a = left, *b = right;
    int order = zf_compare_reals(&a->replayed.job.due_seconds, &b->replayed.job.due_seconds);
    return order ? order : (a->ticket > b->ticket) - (a->ticket < b->ticket);
}

/* `own` may be NULL. A waiter of version 1 gives way to every earlier ticket. If one of those gave
 * way to it in turn, both would wait for ever, so while there is one, all go by ticket. */
static members list_members(const zf_ledger *ledger, const zf_ledger_entry *own) {
    members list = {.items = ZF_NEW(member, ledger->entries.count + 1)};
    for (int64_t i = 0; i < ledger->entries.count; i++)
        add_member(&list, &ledger->entries.items[i], i);
    if (own)
        list.items[list.count++] = (member){{.job = own->job}, own->ticket, -1};
    for (int64_t i = 0; list.has_version_1 && i < list.count; i++)
        list.items[i].replayed.job.due_seconds = 0;
    qsort(list.items, (size_t)list.count, sizeof(member), by_turn);
    return list;
}

/* Joining */

static int by_arrival(const void *left, const void *right) {
    return zf_compare_reals(&(*(const zf_local_job *const *)left)->arrival_seconds,
                            &(*(const zf_local_job *const *)right)->arrival_seconds);
}

static void admit(zf_queue_member *self, double now_seconds) {
    const zf_ledger_entries *live = &self->ledger->entries, *ended = &self->ledger->ended;
    const zf_local_job **known = ZF_NEW(const zf_local_job *, live->count + ended->count);
    int64_t count = 0;
    double last_due_seconds = 0;
    for (int64_t i = 0; i < live->count; i++) {
        const zf_local_job *job = known[count++] = &live->items[i].job;
        last_due_seconds = fmax(last_due_seconds, job->held.slots ? 0 : job->due_seconds);
    }
    for (int64_t i = 0; i < ended->count; i++)
        known[count++] = &ended->items[i].job;
    qsort(known, (size_t)count, sizeof(const zf_local_job *), by_arrival);
    int64_t recent = zf_min(count, ZF_RECENT_JOBS);
    zf_admit(&self->entry->job, self->machine, known + count - recent, recent, last_due_seconds,
             now_seconds);
    free(known);
}

static void join(zf_queue_member *self, double now_seconds) {
    const zf_ledger_entries *live = &self->ledger->entries;
    zf_ledger_entry *entry = self->entry;
    int64_t last_ticket = live->count ? live->items[live->count - 1].ticket : 0;
    entry->ticket = zf_min(last_ticket + 1, ZF_LEDGER_COUNT_LIMIT - 1);
    entry->uid = getuid();
    entry->since_seconds = time(NULL);
    entry->boot = zf_this_boot();
    entry->owner = zf_process_of(getpid());
    admit(self, now_seconds);
    self->has_news = true;
}

/* Deciding */

/* If a process saw its own numbers more exactly than the others do, two could each leave a tie to
 * the other. */
static zf_ledger_entry as_others_see(const zf_ledger_entry *entry) {
    json_t *described = zf_ledger_entry_describe(entry);
    zf_ledger_entry seen;
    bool is_valid = zf_ledger_entry_parse(described, &seen);
    json_decref(described);
    return is_valid ? seen : *entry;
}

static void decide(zf_queue_member *self, double now_seconds, bool *should_stop) {
    const zf_ledger_entry seen = as_others_see(self->entry);
    members list = list_members(self->ledger, &seen);
    const zf_local_state state = {self->machine->nodes[0].host_bytes,
                                  ZF_NEW(zf_local_job *, list.count), list.count};
    int64_t own = 0;
    for (int64_t i = 0; i < list.count; i++) {
        state.jobs[i] = &list.items[i].replayed.job;
        own = list.items[i].index < 0 ? i : own;
    }
    self->ahead = 0;
    for (int64_t i = 0; i < own; i++)
        self->ahead += !state.jobs[i]->held.slots;
    zf_grant *grants = ZF_NEW(zf_grant, list.count);
    zf_decide(&state, now_seconds, grants);
    zf_local_job *job = &self->entry->job;
    *should_stop = job->is_elastic && zf_is_running(job) && zf_should_stop(job, grants[own]);
    if (!job->held.slots && zf_may_start(&state, job, grants[own])) {
        zf_start_job(job, grants[own], now_seconds);
        self->entry->since_seconds = time(NULL);
        self->has_news = true;
    }
    free(grants);
    free(state.jobs);
    free(list.items);
}

bool zf_queue_look(zf_queue_member *self, bool *should_stop, zf_error *error) {
    self->looked_seconds = zf_epoch_seconds();
    if (!zf_ledger_lock(self->ledger, error))
        return false;
    double now_seconds = zf_epoch_seconds();
    if (self->entry->ticket == 0)
        join(self, now_seconds);
    decide(self, now_seconds, should_stop);
    bool recorded = !self->has_news || zf_ledger_write(self->ledger, self->entry, error);
    zf_ledger_unlock(self->ledger);
    self->has_news &= !recorded;
    return recorded;
}

/* Waiting. A look reads every entry, so those far back in a long queue look less often. */

/* A file's times come from a clock that moves in ticks. */
static const double tick_seconds = 0.01, longest_seconds = 2;

double zf_queue_pause_seconds(const zf_queue_member *self) {
    return fmin(0.02 + 0.002 * (double)self->ahead, longest_seconds);
}

/* A killed job leaves no mark on the file, and neither does one that overruns. */
bool zf_queue_is_worth_a_look(const zf_queue_member *self) {
    return self->has_news ||
           zf_ledger_changed_seconds(self->ledger) > self->looked_seconds - tick_seconds ||
           fabs(zf_epoch_seconds() - self->looked_seconds) >
               fmin(10 * zf_queue_pause_seconds(self), longest_seconds);
}

bool zf_queue_wait(zf_queue_member *self, zf_console *console, zf_error *error) {
    bool should_stop;
    if (!zf_queue_look(self, &should_stop, error))
        return false;
    if (!self->entry->job.held.slots)
        zf_console_note(console, "waiting at place %" PRId64 " of the queue; see zf-plan status",
                        self->ahead + 1);
    while (!self->entry->job.held.slots) {
        poll(NULL, 0, (int)(1000 * zf_queue_pause_seconds(self)));
        if (zf_queue_is_worth_a_look(self) && !zf_queue_look(self, &should_stop, error))
            return false;
    }
    return true;
}

/* The forecast */

enum { MOST_FORECAST_STEPS = 1000 };

/* Nothing says when a job will end that has no estimate, or is past it. */
static void take_estimates_as_true(zf_replayed_job *replayed, double now_seconds) {
    const zf_local_job *job = &replayed->job;
    bool is_known = job->is_timed && !(zf_is_running(job) && zf_estimated_end(job) <= now_seconds);
    for (int64_t i = 0; i < job->claim_count; i++)
        replayed->true_seconds[i] = is_known ? job->claims[i].seconds : INFINITY;
}

static zf_forecast forecast_of(const zf_replayed_job *replayed, double now_seconds) {
    const zf_stint *first = replayed->stints, *last = first + replayed->stint_count - 1;
    return (zf_forecast){fmax(0, first->start_seconds - now_seconds),
                         replayed->job.held.slots ? fmax(0, last->end_seconds - now_seconds)
                                                  : INFINITY,
                         first->grant.claim};
}

zf_forecast *zf_queue_forecast(const zf_ledger *ledger, int64_t host_bytes) {
    members list = list_members(ledger, NULL);
    const double now_seconds = zf_epoch_seconds();
    zf_replay replay = {.state.host_bytes = host_bytes, .next_seconds = now_seconds};
    for (int64_t i = 0; i < list.count; i++) {
        take_estimates_as_true(&list.items[i].replayed, now_seconds);
        zf_replay_add(&replay, &list.items[i].replayed);
    }
    for (int step = 0; step < MOST_FORECAST_STEPS && replay.next_seconds < ZF_LONGEST_SECONDS;
         step++)
        zf_replay_step(&replay, replay.next_seconds);
    zf_replay_close(&replay);
    zf_forecast *forecasts = ZF_NEW(zf_forecast, ledger->entries.count);
    for (int64_t i = 0; i < ledger->entries.count; i++)
        forecasts[i] = (zf_forecast){INFINITY, .end_seconds = INFINITY};
    for (member *each = list.items; each < list.items + list.count; each++) {
        if (each->replayed.stint_count > 0)
            forecasts[each->index] = forecast_of(&each->replayed, now_seconds);
        free(each->replayed.stints);
    }
    free(list.items);
    return forecasts;
}

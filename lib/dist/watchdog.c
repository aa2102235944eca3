/* Ranks send each other their whole state whenever it changes, so nothing needs a queue.
 *
 * Rank 0 gives the verdict when all have finished, or some seconds after a failure. It prints the
 * message first, because a launcher kills the rest as soon as one rank exits. A lost rank cannot
 * report anything, so each rank also sends its state to the next as a heartbeat, and one that
 * hears none gives the verdict itself. */
#include "dist/watchdog.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"

/* Time is counted in the thread's ticks, so that none passes while the job is suspended. */
enum { TICKS_PER_SECOND = 20, HEARTBEAT_TICKS = 5, GRACE_TICKS = 5 * TICKS_PER_SECOND };

typedef struct {
    int64_t progress;
    bool is_finished, has_verdict;
    zf_status verdict;
    zf_error failure; /* the first that this rank met or heard of */
} rank_state;

typedef struct {
    int64_t progress;
    bool is_finished;
    bool is_due; /* it is yet to be sent this rank's state */
} peer;

struct zf_watchdog {
    zf_transport *transport;
    double timeout_seconds;
    zf_console *console;
    pthread_t thread;

    pthread_mutex_t lock; /* guards the watchdog's channel, and all below */
    pthread_cond_t ended;
    rank_state own;
    peer *peers; /* [ranks]; this rank's own entry has the progress that it last published */
    int finished_peers;
    int64_t ticks, silent_ticks, failed_ticks;
};

static int neighbour(const zf_watchdog *self, int offset) {
    return (self->transport->rank + self->transport->ranks + offset) % self->transport->ranks;
}

/* True if nothing is left to send. */
static bool send_due(zf_watchdog *self) {
    zf_transport *transport = self->transport;
    bool is_done = true;
    for (int rank = 0; rank < transport->ranks; rank++) {
        peer *to = &self->peers[rank];
        if (to->is_due &&
            transport->send(transport, ZF_WATCHDOG_CHANNEL, rank, &self->own, sizeof self->own))
            to->is_due = false;
        is_done &= !to->is_due;
    }
    return transport->flush(transport, ZF_WATCHDOG_CHANNEL) && is_done;
}

static void publish(zf_watchdog *self) {
    self->peers[self->transport->rank].progress = self->own.progress;
    for (int offset = 1; offset < self->transport->ranks; offset++)
        self->peers[neighbour(self, offset)].is_due = true;
    send_due(self);
}

/* A forked rank that was suspended for longer than give_verdict waits may have missed its message,
 * and may have no timeout to end it. It still finds the verdict in `announced`. */
static void receive_all(zf_watchdog *self) {
    int announced = *self->transport->announced;
    zf_transport *transport = self->transport;
    rank_state heard;
    for (int offset = 1; offset < transport->ranks; offset++) {
        int rank = neighbour(self, offset);
        while (!self->own.has_verdict &&
               transport->receive(transport, ZF_WATCHDOG_CHANNEL, rank, &heard, sizeof heard)) {
            self->peers[rank].progress = heard.progress;
            self->finished_peers += heard.is_finished && !self->peers[rank].is_finished;
            self->peers[rank].is_finished = heard.is_finished;
            self->own.has_verdict = heard.has_verdict;
            self->own.verdict = heard.verdict;
            if (self->own.failure.status == ZF_OK)
                self->own.failure = heard.failure;
            if (rank == neighbour(self, -1))
                self->silent_ticks = 0;
        }
    }
    if (announced != ZF_NOT_ANNOUNCED && !self->own.has_verdict) {
        self->own.has_verdict = true;
        self->own.verdict = (zf_status)announced;
    }
}

/* A lost rank never takes its message, so the wait has a limit. */
static void give_verdict(zf_watchdog *self, const zf_error *outcome) {
    if (outcome->status != ZF_OK && *outcome->message)
        zf_console_note(self->console, "%s", outcome->message);
    *self->transport->announced = (int)outcome->status;
    self->own.has_verdict = true;
    self->own.verdict = outcome->status;
    publish(self);
    for (double since = zf_clock_seconds(); !send_due(self) && zf_clock_seconds() - since < 2;)
        zf_back_off(since);
}

static void check_heartbeat(zf_watchdog *self) {
    if (self->ticks % HEARTBEAT_TICKS == 0)
        self->peers[neighbour(self, 1)].is_due = true;
    if ((double)self->silent_ticks++ <= self->timeout_seconds * TICKS_PER_SECOND)
        return;
    zf_error lost;
    zf_error_set(&lost, ZF_FAILED,
                 "rank %d has not been heard from for %g s: it died, or its node or its network "
                 "did. If it is only slow, raise ZF_RANK_TIMEOUT",
                 neighbour(self, -1), self->timeout_seconds);
    give_verdict(self, &lost);
}

/* A rank may be deep in work that does not check the group, or inside NCCL. After a failure it gets
 * some seconds to come out and tidy up; nothing that it writes suffers by being cut short. */
static void tick(zf_watchdog *self) {
    rank_state *own = &self->own;
    int rank = self->transport->rank;
    receive_all(self);
    if (!own->has_verdict && self->timeout_seconds > 0)
        check_heartbeat(self);
    if (!own->has_verdict && rank == 0 && own->failure.status != ZF_OK &&
        self->failed_ticks++ == GRACE_TICKS)
        give_verdict(self, &own->failure);
    if (own->has_verdict && !own->is_finished)
        _exit((int)own->verdict);
    if (own->has_verdict)
        return;
    if (self->ticks++ % HEARTBEAT_TICKS == 0 && own->progress != self->peers[rank].progress)
        publish(self);
    send_due(self);
}

static void *run_thread(void *argument) {
    zf_watchdog *self = argument;
    pthread_mutex_lock(&self->lock);
    while (!self->own.has_verdict || !self->own.is_finished) {
        struct timespec until;
        clock_gettime(CLOCK_MONOTONIC, &until);
        until.tv_nsec += 1000000000 / TICKS_PER_SECOND;
        until.tv_sec += until.tv_nsec / 1000000000;
        until.tv_nsec %= 1000000000;
        pthread_cond_clockwait(&self->ended, &self->lock, CLOCK_MONOTONIC, &until);
        tick(self);
    }
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

zf_watchdog *zf_watchdog_start(zf_transport *transport, double timeout_seconds, zf_console *console,
                               zf_error *error) {
    zf_watchdog *self = ZF_NEW(zf_watchdog, 1);
    *self = (zf_watchdog){.transport = transport,
                          .timeout_seconds = timeout_seconds,
                          .console = console,
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .ended = PTHREAD_COND_INITIALIZER,
                          .peers = ZF_NEW(peer, transport->ranks)};
    int cause = pthread_create(&self->thread, NULL, run_thread, self);
    if (cause == 0)
        return self;
    zf_error_set(error, ZF_FAILED, "cannot start a thread: %s", strerror(cause));
    free(self->peers);
    free(self);
    return NULL;
}

/* A failure that has already come from another rank is the likely cause of this one. */
void zf_watchdog_fail(zf_watchdog *self, const zf_error *error) {
    pthread_mutex_lock(&self->lock);
    receive_all(self);
    if (self->own.failure.status == ZF_OK && !self->own.has_verdict) {
        self->own.failure = *error;
        publish(self);
    }
    pthread_mutex_unlock(&self->lock);
}

bool zf_watchdog_check(zf_watchdog *self, zf_error *error) {
    pthread_mutex_lock(&self->lock);
    bool is_well = self->own.failure.status == ZF_OK;
    if (!is_well)
        *error = self->own.failure;
    pthread_mutex_unlock(&self->lock);
    return is_well;
}

int64_t zf_watchdog_share_progress(zf_watchdog *self, int64_t count) {
    pthread_mutex_lock(&self->lock);
    self->own.progress = count;
    for (int offset = 1; offset < self->transport->ranks; offset++)
        count = zf_min(count, self->peers[neighbour(self, offset)].progress);
    pthread_mutex_unlock(&self->lock);
    return count;
}

zf_status zf_watchdog_finish(zf_watchdog *self, const zf_error *outcome) {
    rank_state *own = &self->own;
    bool is_first = self->transport->rank == 0;
    pthread_mutex_lock(&self->lock);
    own->is_finished = true;
    self->peers[0].is_due = !is_first;
    for (double since = zf_clock_seconds(); !own->has_verdict;) {
        send_due(self);
        pthread_mutex_unlock(&self->lock);
        zf_back_off(since);
        pthread_mutex_lock(&self->lock);
        receive_all(self);
        if (is_first && !own->has_verdict && self->finished_peers == self->transport->ranks - 1)
            give_verdict(self, own->failure.status != ZF_OK ? &own->failure : outcome);
    }
    zf_status verdict = own->verdict;
    pthread_cond_signal(&self->ended);
    pthread_mutex_unlock(&self->lock);
    pthread_join(self->thread, NULL);
    free(self->peers);
    free(self);
    return verdict;
}

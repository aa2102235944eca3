/* How ranks learn of each other's failures, and how they end.
 *
 * A rank that fails sends an alarm to all. Each rank that has ended its task tells rank 0, which
 * prints the first error and only then sends the verdict, because a launcher kills the rest as soon
 * as one exits. A rank that is lost cannot send an alarm, so each also sends a pulse to the next.
 */
#include <stddef.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/integers.h"
#include "dist/state.h"

/* Time is counted in the watcher's ticks, so that none passes while the job is suspended. */
enum { TICKS_PER_SECOND = 20, PULSE_TICKS = 5, GRACE_TICKS = 5 * TICKS_PER_SECOND };

typedef enum { PULSE, PROGRESS, ALARM, FINISHED, VERDICT } letter_kind;

typedef struct {
    letter_kind kind;
    int sender;
    int64_t progress;
    zf_error error;
} letter;

static void send_to(const zf_group *group, int rank, letter_kind kind, const zf_error *error) {
    letter sent = {kind, group->rank, group->progress[group->rank], *error};
    zf_wire_send(rank, &sent,
                 (int64_t)(offsetof(letter, error.message) + strlen(error->message) + 1));
}

static void send_to_all(const zf_group *group, letter_kind kind, const zf_error *error) {
    for (int rank = 0; rank < group->ranks; rank++)
        if (rank != group->rank)
            send_to(group, rank, kind, error);
}

static void take_verdict(zf_group *group, zf_status status) {
    group->has_verdict = true;
    group->verdict = status;
    if (group->told)
        *group->told = (int)status;
}

static void read_letters(zf_group *group) {
    for (letter read; !group->has_verdict && zf_wire_receive(&read, sizeof read);) {
        if (read.kind == PULSE)
            group->silent_ticks = 0;
        else if (read.kind == PROGRESS)
            group->progress[read.sender] = read.progress;
        else if (read.kind == FINISHED)
            group->finished_ranks++;
        else if (read.kind == VERDICT)
            take_verdict(group, read.error.status);
        else if (group->failure.status == ZF_OK)
            group->failure = read.error;
    }
    zf_wire_has_sent_all();
}

/* A letter to a lost rank never goes. */
static void give_verdict(zf_group *group, const zf_error *error) {
    if (error->status != ZF_OK && *error->message)
        zf_console_note(group->console, "%s", error->message);
    take_verdict(group, error->status);
    send_to_all(group, VERDICT, error);
    for (double since = zf_clock_seconds(); !zf_wire_has_sent_all(); zf_group_doze(since))
        if (zf_clock_seconds() - since > 2)
            return;
}

void zf_group_sign(const zf_group *group, zf_error *error) {
    if (group->rank == 0 || !*error->message)
        return;
    char node[256] = "";
    if (!zf_group_is_local(group, 0))
        gethostname(node, sizeof node - 1);
    zf_error_prefix(error, "rank %d%s%s", group->rank, *node ? " on " : "", node);
}

void zf_group_fail(zf_group *group, const zf_error *error) {
    if (!group)
        return;
    pthread_mutex_lock(&group->lock);
    read_letters(group);
    if (group->failure.status == ZF_OK && !group->has_verdict) {
        group->failure = *error;
        if (strcmp(error->message, group->agreed.message) != 0)
            zf_group_sign(group, &group->failure);
        send_to_all(group, ALARM, &group->failure);
    }
    pthread_mutex_unlock(&group->lock);
}

bool zf_group_check(zf_group *group, zf_error *error) {
    if (!group)
        return true;
    pthread_mutex_lock(&group->lock);
    bool is_well = group->failure.status == ZF_OK;
    if (!is_well)
        *error = group->failure;
    pthread_mutex_unlock(&group->lock);
    return is_well;
}

int64_t zf_group_share_progress(zf_group *group, int64_t count) {
    if (!group)
        return count;
    pthread_mutex_lock(&group->lock);
    group->progress[group->rank] = count;
    for (int rank = 0; rank < group->ranks; rank++)
        count = zf_min(count, group->progress[rank]);
    pthread_mutex_unlock(&group->lock);
    return count;
}

static void tell_progress(zf_group *group) {
    if (group->ticks % PULSE_TICKS != 0 || group->progress[group->rank] == group->told_progress)
        return;
    group->told_progress = group->progress[group->rank];
    send_to_all(group, PROGRESS, &(zf_error){0});
}

static void feel_pulse(zf_group *group) {
    if (group->ticks % PULSE_TICKS == 0)
        send_to(group, (group->rank + 1) % group->ranks, PULSE, &(zf_error){0});
    if ((double)group->silent_ticks++ <= group->timeout_seconds * TICKS_PER_SECOND)
        return;
    zf_error lost;
    zf_error_set(&lost, ZF_FAILED,
                 "rank %d has not been heard from for %g s: it died, or its node or its network "
                 "did. If it is only slow, raise ZF_RANK_TIMEOUT",
                 (group->rank + group->ranks - 1) % group->ranks, group->timeout_seconds);
    give_verdict(group, &lost);
}

/* A rank may be deep in work that does not ask about the group, or inside NCCL. It gets some
 * seconds to come out and tidy up; nothing that it writes suffers by being cut short. */
static void tick(zf_group *group) {
    read_letters(group);
    if (!group->has_verdict && group->timeout_seconds > 0)
        feel_pulse(group);
    if (!group->has_verdict && !group->is_finishing)
        tell_progress(group);
    group->ticks++;
    if (!group->has_verdict && group->rank == 0 && group->failure.status != ZF_OK &&
        group->failed_ticks++ == GRACE_TICKS)
        give_verdict(group, &group->failure);
    if (group->has_verdict && !group->is_finishing)
        _exit((int)group->verdict);
}

static void *watch(void *argument) {
    zf_group *group = argument;
    pthread_mutex_lock(&group->lock);
    while (!group->has_verdict) {
        struct timespec until;
        clock_gettime(CLOCK_MONOTONIC, &until);
        until.tv_nsec += 1000000000 / TICKS_PER_SECOND;
        until.tv_sec += until.tv_nsec / 1000000000;
        until.tv_nsec %= 1000000000;
        pthread_cond_timedwait(&group->ending, &group->lock, &until);
        tick(group);
    }
    pthread_mutex_unlock(&group->lock);
    return NULL;
}

bool zf_group_watch(zf_group *group, zf_error *error) {
    pthread_condattr_t steady;
    pthread_condattr_init(&steady);
    pthread_condattr_setclock(&steady, CLOCK_MONOTONIC);
    pthread_cond_init(&group->ending, &steady);
    pthread_condattr_destroy(&steady);
    pthread_mutex_init(&group->lock, NULL);
    int cause = pthread_create(&group->watcher, NULL, watch, group);
    return cause == 0 || zf_fail(error, ZF_FAILED, "cannot start a thread: %s", strerror(cause));
}

/* A stop is no failure: all ranks agreed on it, and some may still be in their last exchange. */
zf_status zf_group_finish(zf_group *group, const zf_error *own) {
    if (own->status != ZF_OK && own->status != ZF_STOPPED)
        zf_group_fail(group, own);
    pthread_mutex_lock(&group->lock);
    group->is_finishing = true;
    if (group->rank > 0)
        send_to(group, 0, FINISHED, &(zf_error){0});
    for (double since = zf_clock_seconds(); !group->has_verdict;) {
        pthread_mutex_unlock(&group->lock);
        zf_group_doze(since);
        pthread_mutex_lock(&group->lock);
        read_letters(group);
        if (!group->has_verdict && group->finished_ranks == group->ranks - 1)
            give_verdict(group, group->failure.status != ZF_OK ? &group->failure : own);
    }
    pthread_cond_signal(&group->ending);
    pthread_mutex_unlock(&group->lock);
    pthread_join(group->watcher, NULL);
    return group->verdict;
}

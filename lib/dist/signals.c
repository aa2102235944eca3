#include "dist/signals.h"

#include <stdatomic.h>

#include "base/memory.h"

static const struct {
    int number;
    const char *name;
} signals[] = {{SIGTERM, "SIGTERM"}, {SIGINT, "SIGINT"}, {SIGUSR1, "SIGUSR1"}, {SIGHUP, "SIGHUP"}};

static atomic_int first_signal;
static atomic_llong interrupted_milliseconds;

/* Ctrl-C reaches a process from the terminal and again from its parent, so two close together
 * count as one. */
static bool is_second_interrupt(void) {
    long long now = (long long)(1000 * zf_clock_seconds()), first = 0;
    return !atomic_compare_exchange_strong(&interrupted_milliseconds, &first, now) &&
           now - first > 1000;
}

static void catch_signal(int number) {
    atomic_compare_exchange_strong(&first_signal, &(int){0}, number);
    if (number == SIGINT && is_second_interrupt()) {
        signal(SIGINT, SIG_DFL);
        raise(SIGINT);
    }
}

void zf_stop_signals(sigset_t *set) {
    sigemptyset(set);
    for (int64_t i = 0; i < ZF_COUNT(signals); i++)
        sigaddset(set, signals[i].number);
}

void zf_stop_listen(void) {
    struct sigaction action = {.sa_handler = catch_signal, .sa_flags = SA_RESTART};
    struct sigaction hangup;
    sigaction(SIGHUP, NULL, &hangup);
    for (int64_t i = 0; i < ZF_COUNT(signals); i++)
        if (signals[i].number != SIGHUP || hangup.sa_handler != SIG_IGN)
            sigaction(signals[i].number, &action, NULL);
}

const char *zf_stop_signal(zf_group *group) {
    int64_t number = zf_group_max(group, first_signal);
    for (int64_t i = 0; i < ZF_COUNT(signals); i++)
        if (signals[i].number == number)
            return signals[i].name;
    return NULL;
}

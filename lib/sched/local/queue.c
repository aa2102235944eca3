#include "sched/local/queue.h"

#include <inttypes.h>
#include <poll.h>
#include <time.h>
#include <unistd.h>

#include "plan/placement.h"

/* A killed job notifies nobody, so waiters poll; those far back in the queue, less often. */
enum { POLL_MILLISECONDS = 40, MILLISECONDS_A_PLACE = 20, LONGEST_MILLISECONDS = 2000 };

typedef struct {
    zf_set gpus;
    bool has_cpu;
    int64_t host_bytes;
    int64_t promised_bytes; /* reserved for the largest earlier waiter */
} availability;

static zf_ledger_turn first_met(const availability *left, const zf_ledger_entry *entry) {
    for (int64_t i = 0; i < entry->claim_count; i++) {
        const zf_ledger_claim *claim = &entry->claims[i];
        zf_set usable = claim->among & left->gpus;
        bool has_device = claim->gpus ? zf_set_count(usable) >= claim->gpus : left->has_cpu;
        bool has_host = claim->host_bytes <= zf_max(0, left->host_bytes - left->promised_bytes);
        if (has_device && has_host)
            return (zf_ledger_turn){.claim = i, .gpus = zf_pick_gpus(usable, claim->gpus)};
    }
    return (zf_ledger_turn){.claim = -1};
}

static void withdraw(availability *left, const zf_ledger_claim *claim, zf_set gpus) {
    left->gpus &= ~gpus;
    left->has_cpu &= claim->gpus > 0;
}

static void grant(availability *left, const zf_ledger_claim *claim, zf_set gpus) {
    withdraw(left, claim, gpus);
    left->host_bytes = zf_max(0, left->host_bytes - claim->host_bytes);
}

static void serve(availability *left, const zf_ledger_entry *waiter) {
    zf_ledger_turn turn = first_met(left, waiter);
    if (turn.claim >= 0) {
        grant(left, &waiter->claims[turn.claim], turn.gpus);
        return;
    }
    for (int64_t i = 0; i < waiter->claim_count; i++)
        withdraw(left, &waiter->claims[i], waiter->claims[i].among);
    left->promised_bytes = zf_max(left->promised_bytes, waiter->claims[0].host_bytes);
}

zf_ledger_turn zf_ledger_turn_of(const zf_ledger_entry *entries, int64_t count,
                                 const zf_ledger_entry *own, int64_t host_bytes) {
    availability left = {.gpus = ~(zf_set)0, .has_cpu = true, .host_bytes = host_bytes};
    for (int64_t i = 0; i < count; i++)
        if (entries[i].holds)
            grant(&left, &entries[i].claims[0], entries[i].claims[0].among);
    int64_t ahead = 0;
    for (int64_t i = 0; i < count && entries[i].ticket < own->ticket; i++) {
        if (entries[i].holds)
            continue;
        ahead++;
        bool matters = first_met(&left, own).claim >= 0; /* saves asking the kernel */
        if (matters && !zf_process_is_suspended(entries[i].owner))
            serve(&left, &entries[i]);
    }
    zf_ledger_turn turn = first_met(&left, own);
    turn.ahead = ahead;
    return turn;
}

static void take_ticket(const zf_ledger *ledger, zf_ledger_entry *entry) {
    entry->ticket = ledger->entry_count ? ledger->entries[ledger->entry_count - 1].ticket + 1 : 1;
    entry->uid = getuid();
    entry->since_seconds = time(NULL);
    entry->boot = zf_this_boot();
    entry->owner = zf_process_of(getpid());
}

static void become_holder(zf_ledger_entry *entry, zf_ledger_turn turn) {
    entry->claims[0] = entry->claims[turn.claim];
    entry->claims[0].among = turn.gpus;
    entry->claim_count = 1;
    entry->holds = true;
    entry->since_seconds = time(NULL);
}

static bool poll_ledger(zf_ledger *ledger, zf_ledger_entry *entry, int64_t host_bytes,
                        zf_ledger_turn *turn, zf_error *error) {
    if (!zf_ledger_lock(ledger, error))
        return false;
    bool is_new = entry->ticket == 0;
    if (is_new)
        take_ticket(ledger, entry);
    *turn = zf_ledger_turn_of(ledger->entries, ledger->entry_count, entry, host_bytes);
    if (turn->claim >= 0)
        become_holder(entry, *turn);
    bool recorded = !(is_new || entry->holds) || zf_ledger_write(ledger, entry, error);
    zf_ledger_unlock(ledger);
    return recorded;
}

bool zf_ledger_wait(zf_ledger *ledger, zf_ledger_entry *entry, int64_t host_bytes,
                    zf_console *console, int64_t *claim, zf_error *error) {
    zf_ledger_turn turn;
    for (bool has_told = false; poll_ledger(ledger, entry, host_bytes, &turn, error);
         has_told = true) {
        *claim = turn.claim;
        if (entry->holds)
            return true;
        if (!has_told)
            zf_console_note(console,
                            "waiting at place %" PRId64 " of the queue; see zf-plan status",
                            turn.ahead + 1);
        poll(NULL, 0,
             (int)zf_min(POLL_MILLISECONDS + turn.ahead * MILLISECONDS_A_PLACE,
                         LONGEST_MILLISECONDS));
    }
    return false;
}

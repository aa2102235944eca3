/* Whose turn it is on one machine, and what the ledger keeps. */
#include <string.h>
#include <unistd.h>

#include "../support/scratch.h"
#include "base/random.h"
#include "sched/local/queue.h"

enum { HOST_BYTES = 100, JOBS = 12 };

static zf_ledger_entry entry_of(int64_t ticket, bool holds, zf_ledger_claim claim) {
    return (zf_ledger_entry){.ticket = ticket, .holds = holds, .claims = {claim}, .claim_count = 1};
}

static void a_job_overtakes_only_on_gpus_that_no_earlier_one_could_use(void **state) {
    (void)state;
    zf_ledger_entry entries[] = {entry_of(1, true, (zf_ledger_claim){1, 0x1, 0}),
                                 entry_of(2, false, (zf_ledger_claim){2, 0x3, 0}),
                                 entry_of(3, false, (zf_ledger_claim){1, 0x3, 0})};
    assert_int_equal(zf_ledger_turn_of(entries, 3, &entries[2], HOST_BYTES).claim, -1);
    entries[2].claims[entries[2].claim_count++] = (zf_ledger_claim){1, 0xc, 0};
    zf_ledger_turn turn = zf_ledger_turn_of(entries, 3, &entries[2], HOST_BYTES);
    assert_int_equal(turn.claim, 1);
    assert_int_equal(turn.gpus, 0x4);
    assert_int_equal(turn.ahead, 1);
}

static void the_cpu_device_takes_one_job_and_no_gpu(void **state) {
    (void)state;
    const zf_ledger_entry entries[] = {entry_of(1, true, (zf_ledger_claim){0, 0, 10}),
                                       entry_of(2, false, (zf_ledger_claim){0, 0, 10}),
                                       entry_of(3, false, (zf_ledger_claim){1, 0x1, 10})};
    assert_int_equal(zf_ledger_turn_of(entries, 3, &entries[1], HOST_BYTES).claim, -1);
    assert_int_equal(zf_ledger_turn_of(entries, 3, &entries[2], HOST_BYTES).claim, 0);
}

static void check_holders(const zf_ledger_entry *entries, int64_t count) {
    zf_set held = 0;
    int64_t bytes = 0;
    for (const zf_ledger_entry *entry = entries; entry < entries + count; entry++) {
        if (!entry->holds)
            continue;
        assert_int_equal(held & entry->claims[0].among, 0);
        assert_int_equal(zf_set_count(entry->claims[0].among), entry->claims[0].gpus);
        held |= entry->claims[0].among;
        bytes += entry->claims[0].host_bytes;
    }
    assert_true(bytes <= HOST_BYTES);
}

/* New jobs keep coming, so a queue that lets one starve shows as an old ticket. */
static void in_any_order_of_looks_nothing_is_shared_and_nobody_starves(void **state) {
    (void)state;
    zf_random random = zf_random_start(1, 0);
    zf_ledger_entry entries[JOBS];
    int64_t count = 0, tickets = 0;
    for (int round = 0; round < 50000; round++) {
        for (; count < JOBS; count++)
            entries[count] =
                entry_of(++tickets, false,
                         (zf_ledger_claim){1 + zf_random_below(&random, 4),
                                           zf_random_below(&random, 2) ? 0x0f : 0xf0,
                                           zf_random_below(&random, HOST_BYTES * 2 / 3)});
        zf_ledger_entry *own = &entries[zf_random_below(&random, count)];
        zf_ledger_turn turn = zf_ledger_turn_of(entries, count, own, HOST_BYTES);
        if (own->holds) {
            memmove(own, own + 1, (size_t)(entries + --count - own) * sizeof *own);
        } else if (turn.claim == 0) {
            assert_int_equal(turn.gpus & ~own->claims[0].among, 0);
            own->holds = true;
            own->claims[0].among = turn.gpus;
        }
        check_holders(entries, count);
        assert_true(tickets - entries[0].ticket < 10 * JOBS);
    }
}

static void write_entry(zf_ledger *ledger, const char *path, const zf_ledger_entry *entry) {
    zf_error error;
    assert_true(zf_ledger_open(ledger, path, true, &error) && zf_ledger_lock(ledger, &error) &&
                zf_ledger_write(ledger, entry, &error));
    zf_ledger_unlock(ledger);
}

static int64_t count_entries(const char *path) {
    zf_ledger ledger;
    zf_error error;
    assert_true(zf_ledger_open(&ledger, path, false, &error) && zf_ledger_lock(&ledger, &error));
    zf_ledger_unlock(&ledger);
    zf_ledger_close(&ledger);
    return ledger.entry_count;
}

static void the_largest_entry_fits_its_line(void **state) {
    (void)state;
    const int64_t most = ((int64_t)1 << 50) - 1;
    zf_ledger_entry entry = {most,
                             .uid = most,
                             .since_seconds = most,
                             .boot = zf_this_boot(),
                             .owner = {most, most},
                             .claim_count = ZF_MOST_CLAIMS,
                             .process_count = ZF_MOST_PROCESSES};
    memset(entry.name.text, '"', sizeof entry.name.text - 1);
    for (int i = 0; i < ZF_MOST_CLAIMS; i++)
        entry.claims[i] = (zf_ledger_claim){ZF_SET_SIZE, ~(zf_set)0, most};
    for (int i = 0; i < ZF_MOST_PROCESSES; i++)
        entry.processes[i] = entry.owner;
    zf_ledger ledger;
    write_entry(&ledger, scratch_path("largest"), &entry);
    assert_int_equal(count_entries(ledger.path), 1);
    zf_ledger_close(&ledger);
}

static void an_unlocked_entry_counts_only_for_the_very_process_that_it_names(void **state) {
    (void)state;
    zf_ledger_entry living = entry_of(1, true, (zf_ledger_claim){1, 0x1, 0});
    living.boot = zf_this_boot();
    living.processes[living.process_count++] = zf_process_of(getpid());
    zf_ledger_entry reused = living, rebooted = living;
    reused.processes[0].start_ticks++;
    rebooted.boot = (zf_boot_id){"another"};
    const zf_ledger_entry *entries[] = {&reused, &rebooted, &living};
    for (int i = 0; i < 3; i++) {
        zf_ledger ledger;
        write_entry(&ledger, scratch_path("unlocked"), entries[i]);
        assert_int_equal(ledger.own_line, 1);
        zf_ledger_close(&ledger);
        assert_int_equal(count_entries(ledger.path), entries[i] == &living);
    }
}

static void a_damaged_line_stops_the_queue_only_while_its_job_lives(void **state) {
    (void)state;
    zf_ledger holder, other;
    zf_error error;
    const zf_ledger_entry entry = entry_of(1, true, (zf_ledger_claim){1, 0x1, 0});
    write_entry(&holder, scratch_path("damaged"), &entry);
    assert_int_equal(pwrite(holder.file, "?", 1, 4096), 1);
    assert_true(zf_ledger_open(&other, holder.path, true, &error));
    assert_false(zf_ledger_lock(&other, &error));
    assert_error(&error, ZF_FAILED, "line 2 is damaged");
    zf_ledger_close(&other);
    zf_ledger_close(&holder);
    assert_int_equal(count_entries(holder.path), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_job_overtakes_only_on_gpus_that_no_earlier_one_could_use),
        cmocka_unit_test(the_cpu_device_takes_one_job_and_no_gpu),
        cmocka_unit_test(in_any_order_of_looks_nothing_is_shared_and_nobody_starves),
        cmocka_unit_test(the_largest_entry_fits_its_line),
        cmocka_unit_test(an_unlocked_entry_counts_only_for_the_very_process_that_it_names),
        cmocka_unit_test(a_damaged_line_stops_the_queue_only_while_its_job_lives),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

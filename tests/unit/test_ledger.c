/* What the ledger keeps, and how it passes from version 1 to version 2. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "../support/scratch.h"
#include "base/file.h"
#include "sched/local/queue.h"

enum { LINE_BYTES = 4096 };

static zf_ledger_entry holder_of(zf_set gpus) {
    return (zf_ledger_entry){.ticket = 1,
                             .job = {.claims = {{.gpus = zf_set_count(gpus), .among = gpus}},
                                     .claim_count = 1,
                                     .held.slots = gpus}};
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
    return ledger.entries.count;
}

/* Linux's ids have at most 7 digits, and its ticks have 12 after 300 years. */
static void the_largest_entry_fits_its_line(void **state) {
    (void)state;
    const int64_t most = ZF_LEDGER_COUNT_LIMIT - 1;
    const double time = 123456789012345, small = 1.23456789e-100;
    zf_ledger_entry entry = {most,
                             .uid = UINT32_MAX,
                             .since_seconds = most,
                             .boot = zf_this_boot(),
                             .owner = {9999999, 999999999999},
                             .job = {.claim_count = ZF_MOST_CLAIMS,
                                     .is_timed = true,
                                     .arrival_seconds = time,
                                     .arrivals_per_second = small,
                                     .due_seconds = time,
                                     .held.slots = ~(zf_set)0,
                                     .start_seconds = time,
                                     .left = small,
                                     .left_at_seconds = time,
                                     .is_elastic = true,
                                     .is_stopping = true,
                                     .has_stopped = true,
                                     .restart_seconds = time},
                             .process_count = ZF_MOST_PROCESSES};
    memset(entry.name.text, '"', sizeof entry.name.text - 1);
    for (int i = 0; i < ZF_MOST_CLAIMS; i++)
        entry.job.claims[i] =
            (zf_claim){ZF_SET_SIZE, ~(zf_set)0, most, ZF_LONGEST_SECONDS, .price = small};
    for (int i = 0; i < ZF_MOST_PROCESSES; i++)
        entry.processes[i] = entry.owner;
    zf_ledger ledger;
    write_entry(&ledger, scratch_path("largest"), &entry);
    assert_int_equal(count_entries(ledger.path), 1);
    zf_ledger_close(&ledger);
}

static void an_unlocked_entry_counts_only_for_the_very_process_that_it_names(void **state) {
    (void)state;
    zf_ledger_entry living = holder_of(0x1);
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
    const zf_ledger_entry entry = holder_of(0x1);
    write_entry(&holder, scratch_path("damaged"), &entry);
    assert_int_equal(pwrite(holder.file, "?", 1, 4096), 1);
    assert_true(zf_ledger_open(&other, holder.path, true, &error));
    assert_false(zf_ledger_lock(&other, &error));
    assert_error(&error, ZF_FAILED, "line 2 is damaged");
    zf_ledger_close(&other);
    zf_ledger_close(&holder);
    assert_int_equal(count_entries(holder.path), 0);
}

/* A process that has joined the queue of a machine with four GPUs. */
typedef struct {
    zf_cluster machine;
    zf_ledger ledger;
    zf_ledger_entry entry;
    zf_queue_member member;
} joiner;

/* Gives the GPUs that it holds afterwards. */
static zf_set look(joiner *self) {
    bool should_stop;
    zf_error error;
    assert_true(zf_queue_look(&self->member, &should_stop, &error));
    return self->entry.job.held.slots;
}

static zf_set join(joiner *self, const char *path, int64_t gpus, double seconds) {
    *self = (joiner){.entry.job = {.claims = {{gpus, 0xf, .seconds = seconds}},
                                   .claim_count = 1,
                                   .is_timed = true,
                                   .left = 1},
                     .member = {&self->ledger, &self->entry, .machine = &self->machine}};
    zf_error error;
    zf_cluster_add_node(&self->machine, "box", ZF_UNSTATED, ZF_UNSTATED);
    assert_true(zf_cluster_add_gpus(&self->machine, &(zf_gpu_type){.name = "card"}, 0xf, &error) &&
                zf_ledger_open(&self->ledger, path, true, &error));
    return look(self);
}

static void leave(joiner *self) {
    zf_ledger_close(&self->ledger);
    zf_cluster_free(&self->machine);
}

static void ended_jobs_are_kept_as_history_but_only_so_many(void **state) {
    (void)state;
    const char *path = scratch_path("history");
    joiner job;
    for (int i = 0; i < 3 * ZF_RECENT_JOBS; i++) {
        assert_int_equal(join(&job, path, 4, 1000), 0xf);
        assert_true(job.ledger.own_line <= ZF_RECENT_JOBS);
        leave(&job);
    }
    assert_true(job.entry.job.claims[0].price > 1); /* it began at 0.02 */
}

static void set_lock(int file, int64_t line, short type) {
    struct flock lock = {.l_type = type, .l_start = line * LINE_BYTES, .l_len = LINE_BYTES};
    assert_int_equal(fcntl(file, F_OFD_SETLK, &lock), 0);
}

/* A copy of a fixture, in which the jobs of the first `lines` live for as long as the descriptor
 * that this returns keeps their locks. */
static int revive(const char *fixture, const char *path, int64_t lines) {
    zf_bytes saved;
    zf_error error;
    assert_true(zf_file_read(fixture, &saved, &error));
    int file = open(path, O_RDWR | O_CREAT, 0600);
    assert_int_equal(write(file, saved.data, (size_t)saved.size), saved.size);
    free(saved.data);
    for (int64_t line = 1; line <= lines; line++)
        set_lock(file, line, F_RDLCK);
    return file;
}

static bool has_header(int file, const char *schema) {
    char text[64] = "";
    return pread(file, text, sizeof text - 1, 0) > 0 && strstr(text, schema);
}

/* The first release made the fixture. Its first job holds GPUs 0 and 1, and its second waits for 4.
 */
static void version_2_takes_over_once_the_jobs_of_version_1_have_ended(void **state) {
    (void)state;
    const char *path = scratch_path("version-1");
    int file = revive("tests/fixtures/ledger-1/ledger", path, 2);
    joiner large, small;
    assert_int_equal(join(&large, path, 2, 1e12), 0);
    assert_int_equal(large.entry.ticket, 3);
    set_lock(file, 1, F_UNLCK);
    assert_int_equal(join(&small, path, 1, 1), 0); /* version 1 lets no small job go first */
    set_lock(file, 2, F_UNLCK);
    assert_true(has_header(file, "zf.ledger/1"));
    assert_int_equal(zf_set_count(look(&large)), 2);
    assert_int_equal(zf_set_count(look(&small) & ~large.entry.job.held.slots), 1);
    assert_true(has_header(file, "zf.ledger/2"));
    leave(&large);
    leave(&small);
    close(file);
}

/* Its first job is elastic and holds all four GPUs, and its second waits for 2 for an hour. */
static void a_ledger_of_version_2_is_read_whole(void **state) {
    (void)state;
    const char *path = scratch_path("version-2");
    int file = revive("tests/fixtures/ledger-2/ledger", path, 2);
    zf_ledger ledger;
    zf_error error;
    assert_true(zf_ledger_open(&ledger, path, false, &error) && zf_ledger_lock(&ledger, &error));
    zf_ledger_unlock(&ledger);
    assert_int_equal(ledger.entries.count, 2);
    const zf_local_job *holder = &ledger.entries.items[0].job,
                       *waiter = &ledger.entries.items[1].job;
    assert_true(holder->is_elastic && holder->held.slots == 0xf && holder->claim_count == 3);
    assert_true(holder->claims[holder->held.claim].gpus == 4 && holder->claims[0].gpus == 1);
    assert_true(waiter->is_timed && !waiter->held.slots && waiter->claims[0].seconds == 3600);
    assert_true(fabs(waiter->due_seconds - waiter->arrival_seconds - 3 * 2 * 3600) < 0.01);
    zf_ledger_close(&ledger);
    close(file);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_largest_entry_fits_its_line),
        cmocka_unit_test(an_unlocked_entry_counts_only_for_the_very_process_that_it_names),
        cmocka_unit_test(a_damaged_line_stops_the_queue_only_while_its_job_lives),
        cmocka_unit_test(ended_jobs_are_kept_as_history_but_only_so_many),
        cmocka_unit_test(version_2_takes_over_once_the_jobs_of_version_1_have_ended),
        cmocka_unit_test(a_ledger_of_version_2_is_read_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

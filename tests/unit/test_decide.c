/* The scheduler of one machine, on states that a trace cannot make: jobs with no estimate, jobs
 * that overrun, and the CPU device. tests/cli/simulate.bats has the rest. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "../support/scratch.h"
#include "base/memory.h"
#include "base/random.h"
#include "sched/local/replay.h"

enum { HOST_BYTES = 100, MOST_JOBS = 12, UNTIMED = -1 };

static zf_local_job waiter(int64_t gpus, zf_set among, double seconds) {
    return (zf_local_job){.claims = {{gpus, among, .seconds = fmax(seconds, 0)}},
                          .claim_count = 1,
                          .is_timed = seconds != UNTIMED,
                          .is_ranked = seconds == UNTIMED,
                          .left = 1};
}

/* It started at time 0. */
static zf_local_job holder(zf_set gpus, double seconds) {
    zf_local_job job = waiter(zf_set_count(gpus), gpus, seconds);
    job.held.slots = gpus;
    return job;
}

/* It holds all of GPUs 0 to 3, and is a little less than twice as fast for each doubling. */
static zf_local_job elastic_holder(double seconds) {
    return (zf_local_job){.claims = {{1, 0xf, .seconds = 3.2 * seconds},
                                     {2, 0xf, .seconds = 1.8 * seconds},
                                     {4, 0xf, .seconds = seconds}},
                          .claim_count = 3,
                          .is_timed = true,
                          .due_seconds = 10 * seconds,
                          .held = {2, 0xf},
                          .left = 1,
                          .is_elastic = true,
                          .restart_seconds = 60};
}

/* The slots that job `index` should hold. */
static zf_set granted(zf_local_job *jobs, int64_t count, double now_seconds, int64_t index) {
    zf_local_job *order[MOST_JOBS];
    zf_grant grants[MOST_JOBS];
    for (int64_t i = 0; i < count; i++)
        order[i] = &jobs[i];
    zf_decide(&(zf_local_state){HOST_BYTES, order, count}, now_seconds, grants);
    return grants[index].slots;
}

static void with_no_estimate_a_job_overtakes_only_on_gpus_that_no_earlier_one_needs(void **state) {
    (void)state;
    zf_local_job jobs[] = {holder(0x1, 1e6), waiter(2, 0x3, UNTIMED), waiter(1, 0x3, UNTIMED)};
    assert_int_equal(granted(jobs, 3, 1, 2), 0);
    jobs[2].claims[jobs[2].claim_count++] = (zf_claim){1, .among = 0xc};
    assert_int_equal(granted(jobs, 3, 1, 2), 0x4);
}

static void the_cpu_device_takes_one_job_and_no_gpu(void **state) {
    (void)state;
    zf_local_job jobs[] = {waiter(0, 0, UNTIMED), waiter(0, 0, UNTIMED), waiter(1, 0x1, UNTIMED)};
    assert_int_equal(granted(jobs, 3, 0, 0), ZF_CPU_SLOT);
    assert_int_equal(granted(jobs, 3, 0, 1), 0);
    assert_int_equal(granted(jobs, 3, 0, 2), 0x1);
}

static void backfill_leaves_the_memory_that_a_booked_job_will_need(void **state) {
    (void)state;
    zf_local_job jobs[] = {holder(0x1, 100), waiter(1, 0x7, 10), waiter(1, 0x7, 200)};
    jobs[0].claims[0].host_bytes = 50;
    jobs[1].claims[0].host_bytes = 80;
    jobs[2].claims[0].host_bytes = 30;
    assert_int_equal(granted(jobs, 3, 0, 2), 0);
    jobs[2].claims[0].seconds = 99;
    assert_int_not_equal(granted(jobs, 3, 0, 2), 0);
}

static void a_job_that_overruns_keeps_its_gpus_and_holds_up_only_what_needs_them(void **state) {
    (void)state;
    zf_local_job jobs[] = {holder(0x1, 100), waiter(2, 0x3, 10), waiter(1, 0x3, UNTIMED)};
    jobs[1].due_seconds = 60;
    assert_int_equal(granted(jobs, 3, 110, 2), 0);
    assert_int_equal(granted(jobs, 3, 201, 0), 0x1);
    assert_int_equal(granted(jobs, 3, 201, 2), 0x2);
}

static void jobs_that_all_overrun_cannot_pass_a_waiter_for_ever(void **state) {
    (void)state;
    zf_local_job jobs[] = {holder(0x1, 1), waiter(2, 0x3, 10), waiter(1, 0x3, 1)};
    jobs[0].start_seconds = jobs[0].left_at_seconds = 100;
    jobs[1].due_seconds = 60;
    assert_int_equal(granted(jobs, 3, 200, 2), 0);
}

static void a_job_with_no_estimate_shrinks_an_elastic_one_but_does_not_pause_it(void **state) {
    (void)state;
    zf_local_job jobs[] = {waiter(3, 0xf, UNTIMED), elastic_holder(1e6)};
    assert_int_equal(zf_set_count(granted(jobs, 2, 1, 0)), 3);
    assert_int_equal(zf_set_count(granted(jobs, 2, 1, 1)), 1);
    jobs[0].claims[0].gpus = 4;
    assert_int_equal(granted(jobs, 2, 1, 1), 0xf);
    assert_int_equal(granted(jobs, 2, 4 * 3600, 0), 0xf); /* until it has waited for hours */
}

static void an_elastic_job_is_not_moved_to_a_plan_that_could_not_resume_it(void **state) {
    (void)state;
    zf_local_job jobs[] = {elastic_holder(1e6)};
    jobs[0].claims[2].mode = 1;
    zf_start_job(&jobs[0], (zf_grant){0, 0x1}, 0);
    assert_int_equal(granted(jobs, 1, 1, 0), 0x3);
}

static zf_replayed_job draw_job(zf_random *random, double now_seconds) {
    zf_replayed_job drawn = {
        .job = {.arrival_seconds = now_seconds, .left = 1, .restart_seconds = 1}};
    zf_local_job *job = &drawn.job;
    int64_t kind = zf_random_below(random, 3);
    job->is_timed = kind > 0;
    job->is_ranked = kind == 0;
    job->is_elastic = kind == 2;
    job->claim_count = 1 + zf_random_below(random, 3);
    for (int64_t i = 0; i < job->claim_count; i++) {
        drawn.true_seconds[i] = (double)(1 + zf_random_below(random, 30));
        job->claims[i] =
            (zf_claim){1 + zf_random_below(random, 4), zf_random_below(random, 2) ? 0x0f : 0xf0,
                       zf_random_below(random, HOST_BYTES * 2 / 3),
                       .seconds = (double)(1 + zf_random_below(random, 30))};
    }
    job->due_seconds = now_seconds + (double)zf_random_below(random, 100);
    return drawn;
}

static void check_holders(const zf_local_state *state) {
    zf_set held = 0;
    int64_t bytes = 0;
    for (int64_t i = 0; i < state->count; i++) {
        const zf_local_job *job = state->jobs[i];
        const zf_claim *claim = &job->claims[job->held.claim];
        if (!job->held.slots)
            continue;
        assert_int_equal(job->held.slots & (held | ~claim->among), 0);
        assert_int_equal(zf_set_count(job->held.slots), claim->gpus);
        held |= job->held.slots;
        bytes += claim->host_bytes;
    }
    assert_true(held && bytes <= HOST_BYTES);
}

/* The queue is kept full, and estimates have nothing to do with the truth. A job with no estimate
 * may be left to wait beside elastic ones for three hours, and the rest for no more than minutes.
 */
static void whatever_the_estimates_nothing_is_shared_and_nobody_starves(void **state) {
    (void)state;
    enum { ARRIVALS = 5000 };
    zf_random random = zf_random_start(1, 0);
    zf_replayed_job *jobs = ZF_NEW(zf_replayed_job, ARRIVALS);
    zf_replay replay = {.state.host_bytes = HOST_BYTES};
    int64_t count = 0;
    while (count + MOST_JOBS < ARRIVALS) {
        double now_seconds = replay.next_seconds;
        assert_true(isfinite(now_seconds));
        for (; replay.state.count < MOST_JOBS; count++) {
            jobs[count] = draw_job(&random, now_seconds);
            zf_replay_add(&replay, &jobs[count]);
        }
        zf_replay_step(&replay, now_seconds);
        check_holders(&replay.state);
        for (int64_t i = 0; i < replay.state.count; i++) {
            const zf_local_job *job = replay.state.jobs[i];
            assert_true(now_seconds - job->arrival_seconds < 900 + (job->is_timed ? 0 : 3 * 3600));
        }
    }
    assert_true(replay.next_seconds > 2 * 3 * 3600);
    zf_replay_close(&replay);
    for (int64_t i = 0; i < count; i++)
        free(jobs[i].stints);
    free(jobs);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(with_no_estimate_a_job_overtakes_only_on_gpus_that_no_earlier_one_needs),
        cmocka_unit_test(the_cpu_device_takes_one_job_and_no_gpu),
        cmocka_unit_test(backfill_leaves_the_memory_that_a_booked_job_will_need),
        cmocka_unit_test(a_job_that_overruns_keeps_its_gpus_and_holds_up_only_what_needs_them),
        cmocka_unit_test(jobs_that_all_overrun_cannot_pass_a_waiter_for_ever),
        cmocka_unit_test(a_job_with_no_estimate_shrinks_an_elastic_one_but_does_not_pause_it),
        cmocka_unit_test(an_elastic_job_is_not_moved_to_a_plan_that_could_not_resume_it),
        cmocka_unit_test(whatever_the_estimates_nothing_is_shared_and_nobody_starves),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

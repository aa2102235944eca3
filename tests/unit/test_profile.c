#include "../support/scratch.h"

#include <stdio.h>

#include "train/log/profile.h"

/* In place, since the meter keeps the file open. */
static void set_pressure(const char *name, int microseconds) {
    FILE *file = fopen(scratch_path(name), "we");
    if (!file)
        file = fopen(scratch_text(name, ""), "we");
    assert_non_null(file);
    fprintf(file,
            "some avg10=0.00 avg60=0.00 avg300=0.00 total=%d\n"
            "full avg10=0.00 avg60=0.00 avg300=0.00 total=7\n",
            microseconds);
    fclose(file);
}

/* The kernel's count of faults cannot be set, so the one before is. */
static void pretend_faults(zf_paging_meter *meter, int64_t faults) {
    meter->before.major_faults -= faults;
}

static void paging_is_timed_by_the_cgroup_and_only_if_this_process_faulted(void **state) {
    (void)state;
    static const char group[] = "job/sys/fs/cgroup/slurm/7/memory.pressure";
    scratch_text("job/proc/self/cgroup", "0::/slurm/7\n");
    set_pressure("job/proc/pressure/memory", 0);
    set_pressure(group, 1000000);
    zf_paging_meter meter;
    zf_paging_open(&meter, scratch_path("job"));
    set_pressure(group, 1250000);
    pretend_faults(&meter, 1000);
    assert_true(zf_paging_read(&meter).seconds == 0.25);
    pretend_faults(&meter, -2000);
    assert_true(zf_paging_read(&meter).seconds == 0);
    zf_paging_close(&meter);
}

static void a_kernel_that_does_not_time_paging_still_counts_faults(void **state) {
    (void)state;
    zf_paging_meter meter;
    zf_paging_open(&meter, scratch_path("bare"));
    pretend_faults(&meter, 1000);
    zf_paging paging = zf_paging_read(&meter);
    assert_true(paging.major_faults >= 1000 && paging.seconds == 0);
    zf_paging_close(&meter);
}

static double number_at(const json_t *event, const char *object, const char *key) {
    return json_number_value(json_object_get(json_object_get(event, object), key));
}

static void paging_takes_the_blame_from_the_hosts_waits_alone(void **state) {
    (void)state;
    static const char machine[] = "machine/proc/pressure/memory";
    zf_profile profile = {0};
    set_pressure(machine, 0);
    zf_paging_open(&profile.paging, scratch_path("machine"));
    set_pressure(machine, 625000);
    pretend_faults(&profile.paging, 1000);
    const double stalls[ZF_STALL_CAUSES] = {
        [ZF_STALL_HOST_UPDATE] = 0.5, [ZF_STALL_DATA] = 0.25, [ZF_STALL_UPLOAD] = 1};
    json_t *event = json_object();
    zf_profile_end_step(&profile, stalls, 2, event);
    assert_true(number_at(event, "stalls", "swapping_seconds") == 0.625);
    assert_true(number_at(event, "stalls", "host_update_seconds") == 0);
    assert_true(number_at(event, "stalls", "data_seconds") == 0.125);
    assert_true(number_at(event, "stalls", "upload_seconds") == 1);
    assert_true(number_at(event, "paging", "seconds") == 0.625);
    json_decref(event);
    zf_profile_close(&profile);
}

static void a_million_steps_have_under_a_hundred_timelines(void **state) {
    (void)state;
    int64_t count = 0;
    for (int64_t step = 1; step <= 1000000; step++)
        count += zf_step_has_timeline(step, 1, 1000000);
    assert_int_equal(count, 11 + 16 * 4 + 4);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(paging_is_timed_by_the_cgroup_and_only_if_this_process_faulted),
        cmocka_unit_test(a_kernel_that_does_not_time_paging_still_counts_faults),
        cmocka_unit_test(paging_takes_the_blame_from_the_hosts_waits_alone),
        cmocka_unit_test(a_million_steps_have_under_a_hundred_timelines),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

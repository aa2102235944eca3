#include "../support/scratch.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "layout/stripes.h"
#include "optim/checked_file.h"
#include "resolving.h"
#include "train/preflight.h"

static const int64_t BLOCK = ZF_BLOCK_BYTES;
static _Alignas(ZF_BLOCK_BYTES) char pattern[ZF_BLOCK_BYTES], found[3 * ZF_BLOCK_BYTES];

static zf_direct_file three_blocks(void) {
    zf_direct_file file;
    zf_error error;
    if (!zf_direct_file_open(&file, scratch_path("drive"), 3 * BLOCK, &error))
        fail_msg("%s", error.message);
    return file;
}

static void what_was_not_written_reads_as_zeros_with_or_without_direct_io(void **state) {
    (void)state;
    static const char zeros[ZF_BLOCK_BYTES];
    for (int is_cached = 0; is_cached < 2; is_cached++) {
        zf_direct_file file = three_blocks();
        if (is_cached)
            file.is_direct = fcntl(file.descriptor, F_SETFL, 0) != 0;
        memset(pattern, 'a' + is_cached, sizeof pattern);
        memset(found, '?', sizeof found);
        assert_int_equal(zf_direct_transfer(&file, ZF_WRITE, pattern, BLOCK, BLOCK), 0);
        assert_int_equal(zf_direct_transfer(&file, ZF_READ, found, 0, 3 * BLOCK), 0);
        assert_memory_equal(found, zeros, sizeof zeros);
        assert_memory_equal(found + BLOCK, pattern, sizeof pattern);
        assert_memory_equal(found + 2 * BLOCK, zeros, sizeof zeros);
        zf_direct_file_close(&file);
    }
}

static void a_read_that_ends_early_is_a_fault(void **state) {
    (void)state;
    zf_direct_file file = three_blocks();
    assert_int_equal(ftruncate(file.descriptor, 2 * BLOCK), 0);
    assert_int_equal(zf_direct_transfer(&file, ZF_READ, found, 0, 3 * BLOCK), ENODATA);
    zf_direct_file_close(&file);
}

static void a_flipped_bit_or_a_lost_write_fails_its_own_block(void **state) {
    (void)state;
    zf_checked_file file;
    zf_error error;
    assert_true(
        zf_checked_file_open(&file, scratch_path("drive"), 3 * BLOCK, (uint32_t[3]){0}, &error));
    assert_int_equal(zf_checked_transfer(&file, ZF_READ, found, 0, 3 * BLOCK), 0);
    memset(pattern, 'a', sizeof pattern);
    assert_int_equal(zf_checked_transfer(&file, ZF_WRITE, pattern, BLOCK, BLOCK), 0);
    assert_int_equal(zf_checked_transfer(&file, ZF_READ, found, 0, 3 * BLOCK), 0);

    pattern[BLOCK - 1] ^= 1;
    assert_int_equal(zf_direct_transfer(&file.direct, ZF_WRITE, pattern, BLOCK, BLOCK), 0);
    assert_int_equal(zf_checked_transfer(&file, ZF_READ, found, 0, 3 * BLOCK), EBADMSG);
    assert_int_equal(zf_checked_transfer(&file, ZF_READ, found, 2 * BLOCK, BLOCK), 0);

    assert_int_equal(zf_checked_transfer(&file, ZF_WRITE, pattern, 0, BLOCK), 0);
    memset(pattern, 0, sizeof pattern); /* what was there before */
    assert_int_equal(zf_direct_transfer(&file.direct, ZF_WRITE, pattern, 0, BLOCK), 0);
    assert_int_equal(zf_checked_transfer(&file, ZF_READ, found, 0, BLOCK), EBADMSG);
    zf_checked_file_close(&file);
}

static void more_than_the_drive_has_is_refused_with_both_sizes(void **state) {
    (void)state;
    zf_direct_file file;
    zf_error error;
    assert_false(zf_direct_file_open(&file, scratch_path("drive"), INT64_C(1) << 60, &error));
    assert_error(&error, ZF_NO_FIT, ", and there is room for ");
}

static void the_drive_needs_room_for_every_rank_of_the_node(void **state) {
    (void)state;
    outcome made = resolve((written){.job = "model: zf-demo\noffload: nvme\nnvme_path: drive"});
    zf_console console = zf_console_on(stderr, "zf");
    assert_true(made.resolved && zf_check_drive(&made.job, 1, &console, &made.error));
    assert_false(zf_check_drive(&made.job, INT32_MAX, &console, &made.error));
    assert_error(&made.error, ZF_NO_FIT, ", and there is room for ");
    zf_job_free(&made.job);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_was_not_written_reads_as_zeros_with_or_without_direct_io),
        cmocka_unit_test(a_read_that_ends_early_is_a_fault),
        cmocka_unit_test(a_flipped_bit_or_a_lost_write_fails_its_own_block),
        cmocka_unit_test(more_than_the_drive_has_is_refused_with_both_sizes),
        cmocka_unit_test(the_drive_needs_room_for_every_rank_of_the_node),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

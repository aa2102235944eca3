#include "resolving.h"

#include <math.h>

#include "base/memory.h"
#include "base/random.h"
#include "runtime/batch.h"

enum { LONGEST = 2048, MOST_RECORDS = 64 };

/* Record r's tokens count up from r x LONGEST, and those from its middle on are labelled. */
static zf_record records[MOST_RECORDS];

static void set_length(int64_t r, int64_t length) {
    static int32_t ids[MOST_RECORDS][LONGEST], labels[MOST_RECORDS][LONGEST];
    for (int32_t i = 0; i < length; i++) {
        ids[r][i] = (int32_t)r * LONGEST + i;
        labels[r][i] = i < length / 2 ? ZF_NO_LABEL : ids[r][i];
    }
    records[r] = (zf_record){ids[r], labels[r], length, .class_index = 0};
}

typedef struct {
    zf_job job;
    zf_layout layout;
    int32_t *fields;
} packing;

static packing prepare(int64_t seq_len, int64_t micro_batch, int64_t grad_accum, int64_t passes,
                       int64_t ranks) {
    char keys[256];
    snprintf(keys, sizeof keys,
             "model: llama-2-7b\nengine: zf\nseq_len: %d\nmicro_batch: %d\ngrad_accum: %d\n"
             "passes: %d\ndp: %d",
             (int)seq_len, (int)micro_batch, (int)grad_accum, (int)passes, (int)ranks);
    outcome result = resolve((written){.job = keys});
    if (!result.resolved)
        fail_msg("%s", result.error.message);
    packing made = {.job = result.job};
    assert_true(zf_layout_make(&made.job, &made.job.strategy, &made.layout, &result.error));
    made.fields = ZF_NEW(int32_t, ZF_TOKEN_FIELDS * made.layout.step_tokens);
    return made;
}

static void finish(packing *made) {
    free(made->fields);
    zf_layout_free(&made->layout);
    zf_job_free(&made->job);
}

static zf_batch pack(packing *made, int64_t count, int rank) {
    return zf_batch_pack(&made->job, &made->layout, records, count, rank, made->fields);
}

/* Counts each record that the pass holds in `seen`. */
static void check_pass(const packing *made, const zf_batch *batch, zf_batch_part pass, int *seen) {
    int64_t step = made->layout.step_tokens, targets = 0;
    const int32_t *ids = made->fields + ZF_IDS * step + pass.tokens.first;
    const int32_t *positions = made->fields + ZF_POSITIONS * step + pass.tokens.first;
    assert_true(pass.tokens.count <= made->layout.pass_tokens);
    for (int64_t m = 0, row = 0; m < pass.micro_batches.count; m++) {
        zf_batch_part micro = batch->micro_batches[pass.micro_batches.first + m];
        assert_true(micro.tokens.count <= made->layout.micro_batch.tokens);
        assert_int_equal(micro.tokens.first, pass.tokens.first + row);
        for (int64_t r = micro.records.first; r < micro.records.first + micro.records.count; r++) {
            int32_t own = ids[row] / LONGEST;
            seen[own]++;
            assert_int_equal(batch->lengths[r], records[own].length);
            targets += records[own].length - records[own].length / 2;
            for (int32_t i = 0; i < batch->lengths[r]; i++, row++)
                assert_true(ids[row] == own * LONGEST + i && positions[row] == i);
        }
    }
    assert_int_equal(pass.targets.count, targets);
    for (int64_t t = pass.targets.first; t < pass.targets.first + targets; t++) {
        int32_t row = made->fields[ZF_TARGET_ROWS * step + t];
        assert_int_equal(made->fields[ZF_TARGETS * step + t], ids[row] + 1);
        assert_true(positions[row] + 1 >= records[ids[row] / LONGEST].length / 2);
    }
}

static void each_record_is_packed_once_within_the_strategys_room(void **state) {
    (void)state;
    zf_random random = zf_random_start(1, 0);
    for (int trial = 0; trial < 300; trial++) {
        int64_t micro = 1 + zf_random_below(&random, 3), accum = 1 + zf_random_below(&random, 7);
        int64_t passes = 1 + zf_random_below(&random, accum), ranks = 1 + trial % 3;
        int64_t count = 1 + zf_random_below(&random, micro * accum * ranks);
        int64_t shortest = 2 + zf_random_below(&random, 29);
        for (int64_t r = 0; r < count; r++)
            set_length(r, shortest + zf_random_below(&random, 31 - shortest));
        packing made = prepare(30, micro, accum, passes, ranks);
        int seen[MOST_RECORDS] = {0};
        int64_t agreed_passes = 0;
        for (int rank = 0; rank < ranks; rank++) {
            zf_batch batch = pack(&made, count, rank);
            agreed_passes = rank == 0 ? batch.pass_count : agreed_passes;
            assert_true(batch.pass_count == agreed_passes && batch.pass_count <= passes);
            assert_true(batch.micro_batch_count <= accum);
            for (int64_t pass = 0; pass < batch.pass_count; pass++)
                check_pass(&made, &batch, batch.passes[pass], seen);
            zf_batch_free(&batch);
        }
        for (int64_t r = 0; r < count; r++)
            assert_int_equal(seen[r], 1);
        finish(&made);
    }
}

static void full_length_records_keep_their_order_and_the_strategys_counts(void **state) {
    (void)state;
    packing made = prepare(30, 2, 6, 3, 1);
    for (int64_t r = 0; r < 12; r++)
        set_length(r, 30);
    zf_batch batch = pack(&made, 12, 0);
    assert_true(batch.micro_batch_count == 6 && batch.pass_count == 3);
    for (int64_t r = 0; r < 12; r++)
        assert_ptr_equal(batch.records[r].ids, records[r].ids);
    zf_batch_free(&batch);
    finish(&made);
}

/* 64 chats at seq_len 2048, with lognormal lengths that add up to about 42,000 tokens. A pass has
 * room for half of what full-length records would take. */
static void chats_take_one_pass_in_micro_batches_that_are_nearly_full(void **state) {
    (void)state;
    for (int64_t micro = 1; micro <= 2; micro++) {
        packing made = prepare(LONGEST, micro, 64 / micro, 2, 1);
        for (uint64_t seed = 0; seed < 20; seed++) {
            zf_random random = zf_random_start(seed, 0);
            for (int64_t r = 0; r < 64; r++)
                set_length(r,
                           (int64_t)fmin(2 + 500 * exp(0.8 * zf_random_normal(&random)), LONGEST));
            zf_batch batch = pack(&made, 64, 0);
            assert_in_range(batch.all_tokens, 30000, 55000);
            assert_int_equal(batch.pass_count, 1);
            assert_true(100 * batch.all_tokens >= 85 * batch.micro_batch_count * micro * LONGEST);
            zf_batch_free(&batch);
        }
        finish(&made);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_record_is_packed_once_within_the_strategys_room),
        cmocka_unit_test(full_length_records_keep_their_order_and_the_strategys_counts),
        cmocka_unit_test(chats_take_one_pass_in_micro_batches_that_are_nearly_full),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

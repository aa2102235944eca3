#include "../support/scratch.h"

#include <stdio.h>

#include "../support/dataset.h"
#include "data/sampler.h"

enum { RECORDS = 23, TWO_EPOCHS = 2 * RECORDS };

/* Record i begins with the id i, and has 2 to 4 tokens. */
static int read_dataset(void **state) {
    static const char *const TAILS[] = {"0", "0, 0", "0, 0, 0"};
    const char *path = scratch_path("records.jsonl");
    FILE *file = fopen(path, "we");
    for (int i = 0; i < RECORDS; i++)
        fprintf(file, "{\"input_ids\": [%d, %s]}\n", i, TAILS[i % 3]);
    fclose(file);
    zf_error error;
    zf_read_options reading = {.model = &(zf_model){.shape.vocab = RECORDS}, .seq_len = 8};
    *state = dataset_of(path, &reading, NULL, &error);
    return *state ? 0 : -1;
}

static int free_dataset(void **state) {
    zf_dataset_free(*state);
    return 0;
}

typedef struct {
    int32_t records[TWO_EPOCHS];
} order;

static order draw(const zf_dataset *dataset, int64_t batch_size, bool shuffle, uint64_t seed) {
    zf_sampler *sampler = zf_sampler_new(dataset, batch_size, shuffle, seed);
    order drawn = {0};
    int64_t total = 0;
    for (int64_t step = 1; step <= 2 * zf_sampler_steps_per_epoch(sampler); step++) {
        zf_record batch[RECORDS];
        int64_t count = zf_sampler_batch(sampler, step, batch);
        for (int64_t i = 0; i < count; i++)
            drawn.records[total++] = batch[i].ids[0];
    }
    assert_int_equal(total, TWO_EPOCHS);
    zf_sampler_free(sampler);
    return drawn;
}

static void without_shuffling_the_order_is_the_files(void **state) {
    order drawn = draw(*state, 5, false, 1);
    for (int i = 0; i < TWO_EPOCHS; i++)
        assert_int_equal(drawn.records[i], i % RECORDS);
}

static void each_epoch_holds_every_record_once_in_a_new_order(void **state) {
    order drawn = draw(*state, 5, true, 1);
    bool seen[2][RECORDS] = {0};
    for (int i = 0; i < TWO_EPOCHS; i++) {
        assert_false(seen[i / RECORDS][drawn.records[i]]);
        seen[i / RECORDS][drawn.records[i]] = true;
    }
    assert_memory_not_equal(drawn.records, drawn.records + RECORDS, RECORDS * sizeof(int32_t));
}

static void the_order_depends_on_the_seed_and_not_on_the_batch_size(void **state) {
    order first = draw(*state, 5, true, 1);
    order same_seed = draw(*state, 100, true, 1), other_seed = draw(*state, 5, true, 2);
    assert_memory_equal(&first, &same_seed, sizeof first);
    assert_memory_not_equal(&first, &other_seed, sizeof first);
}

/* Pearson's statistic over all ordered pairs has a mean of 505 and a deviation of 32. */
static void any_two_records_are_equally_likely_to_come_first(void **state) {
    enum { PAIRS = RECORDS * (RECORDS - 1), EXPECTED = 20 };
    int counts[RECORDS][RECORDS] = {0};
    for (int seed = 0; seed < PAIRS * EXPECTED; seed++) {
        zf_sampler *sampler = zf_sampler_new(*state, 2, true, (uint64_t)seed);
        zf_record pair[2];
        zf_sampler_batch(sampler, 1, pair);
        counts[pair[0].ids[0]][pair[1].ids[0]]++;
        zf_sampler_free(sampler);
    }
    int squares = 0;
    for (int i = 0; i < RECORDS; i++)
        for (int j = 0; j < RECORDS; j++)
            squares += i == j ? 0 : (counts[i][j] - EXPECTED) * (counts[i][j] - EXPECTED);
    assert_in_range(squares / EXPECTED, 505 - 4 * 32, 505 + 4 * 32);
}

static void steps_can_be_asked_for_in_any_order(void **state) {
    order drawn = draw(*state, 1, true, 1);
    zf_sampler *sampler = zf_sampler_new(*state, 1, true, 1);
    for (int64_t step = TWO_EPOCHS; step > 0; step--) {
        zf_record record;
        assert_int_equal(zf_sampler_batch(sampler, step, &record), 1);
        assert_int_equal(record.ids[0], drawn.records[step - 1]);
    }
    zf_sampler_free(sampler);
}

static void a_token_budget_takes_the_fewest_steps_that_hold_it(void **state) {
    zf_sampler *sampler = zf_sampler_new(*state, 5, true, 1);
    for (int64_t step = 1, tokens = 0; step <= 16; step++) {
        assert_int_equal(zf_sampler_steps_for_tokens(sampler, tokens + 1), step);
        zf_record batch[5];
        for (int64_t i = zf_sampler_batch(sampler, step, batch); i-- > 0;)
            tokens += batch[i].length;
        assert_int_equal(zf_sampler_steps_for_tokens(sampler, tokens), step);
    }
    zf_sampler_free(sampler);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(without_shuffling_the_order_is_the_files),
        cmocka_unit_test(each_epoch_holds_every_record_once_in_a_new_order),
        cmocka_unit_test(the_order_depends_on_the_seed_and_not_on_the_batch_size),
        cmocka_unit_test(any_two_records_are_equally_likely_to_come_first),
        cmocka_unit_test(steps_can_be_asked_for_in_any_order),
        cmocka_unit_test(a_token_budget_takes_the_fewest_steps_that_hold_it),
    };
    return cmocka_run_group_tests(tests, read_dataset, free_dataset);
}

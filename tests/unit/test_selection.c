#include "../support/scratch.h"

#include <math.h>

#include "base/random.h"
#include "optim/selection.h"
#include "optim/window.h"

enum { COLUMNS = 700 };

/* By the definition: fewer than `hot_columns` others beat it. */
static bool is_best(const float *scores, int64_t hot_columns, int64_t column) {
    int64_t better = 0;
    for (int64_t other = 0; other < COLUMNS; other++)
        better +=
            scores[other] > scores[column] || (scores[other] == scores[column] && other < column);
    return better < hot_columns;
}

static void assert_best_are_hot(zf_selection selection, const float *scores) {
    bool seen[COLUMNS] = {0};
    for (int64_t position = 0; position < COLUMNS; position++) {
        int32_t column = selection.order[position];
        assert_false(seen[column]);
        seen[column] = true;
        assert_int_equal(is_best(scores, selection.hot_columns, column),
                         position < selection.hot_columns);
    }
}

/* With few levels there are many ties, zeros among them. */
static void draw_scores(zf_random *random, int64_t levels, float *scores) {
    for (int64_t column = 0; column < COLUMNS; column++)
        scores[column] = (float)zf_random_below(random, levels) * 1e-7F;
}

static void the_best_columns_are_hot_and_the_fewest_move(void **state) {
    (void)state;
    const int64_t hot_counts[] = {0, 1, 35, 300, COLUMNS - 1, COLUMNS}, levels[] = {1, 3, 1000000};
    zf_random random = zf_random_start(1, 0);
    for (int i = 0; i < 6 * 3; i++) {
        int32_t order[COLUMNS], slots[COLUMNS], partners[COLUMNS];
        float before[COLUMNS], after[COLUMNS];
        zf_selection selection = {order, COLUMNS, hot_counts[i / 3]};
        draw_scores(&random, levels[i % 3], before);
        draw_scores(&random, levels[i % 3], after);
        zf_select_afresh(selection, before);
        assert_best_are_hot(selection, before);

        int64_t leaving = 0;
        for (int64_t slot = 0; slot < selection.hot_columns; slot++)
            leaving += !is_best(after, selection.hot_columns, order[slot]);
        zf_swaps swaps = {slots, partners, 0};
        zf_find_swaps(selection, after, &swaps);
        assert_int_equal(swaps.count, leaving);
        double promised = zf_score_of(selection, after, 0, selection.hot_columns) +
                          zf_gain_of(selection, after, &swaps);
        zf_apply_swaps(selection, &swaps);
        assert_best_are_hot(selection, after);
        assert_true(fabs(zf_score_of(selection, after, 0, selection.hot_columns) - promised) <
                    1e-9);
    }
}

static void scores_that_are_not_finite_still_give_a_whole_order(void **state) {
    (void)state;
    int32_t order[4];
    zf_select_afresh((zf_selection){order, 4, 2}, (float[]){1, -NAN, 0, INFINITY});
    assert_memory_equal(order, ((int32_t[]){1, 3, 0, 2}), sizeof order);
}

static void units_end_their_windows_in_turn(void **state) {
    (void)state;
    assert_true(zf_window_ends((zf_window){.steps = 1}, 1, 3, 4));
    assert_false(zf_window_ends((zf_window){.steps = 3}, 3, 0, 4));
    assert_true(zf_window_ends((zf_window){.steps = 3}, 3, 0, 2)); /* the interval has shrunk */
}

static void the_automatic_interval_is_the_ratio_of_mean_squared_norms(void **state) {
    (void)state;
    zf_column_norms cold = {.sum = 90, .columns = 90};
    assert_int_equal(zf_automatic_interval((zf_column_norms){11, 10}, cold), 2);
    assert_int_equal(zf_automatic_interval((zf_column_norms){26, 10}, cold), 3);
    assert_int_equal(zf_automatic_interval((zf_column_norms){1e30, 10}, cold), 4);
    assert_int_equal(zf_automatic_interval((zf_column_norms){0, 0}, cold), 2);
    assert_int_equal(zf_automatic_interval((zf_column_norms){5, 10}, (zf_column_norms){0, 0}), 4);
}

static void a_score_does_not_depend_on_the_order_of_the_slots(void **state) {
    (void)state;
    const float scores[] = {1, 0x1p-53F, 0x1p-53F};
    int32_t large_first[] = {0, 1, 2}, large_last[] = {2, 1, 0};
    assert_true(zf_score_of((zf_selection){large_first, 3, 3}, scores, 0, 3) == 1 + 0x1p-52);
    assert_true(zf_score_of((zf_selection){large_last, 3, 3}, scores, 0, 3) == 1 + 0x1p-52);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_best_columns_are_hot_and_the_fewest_move),
        cmocka_unit_test(scores_that_are_not_finite_still_give_a_whole_order),
        cmocka_unit_test(a_score_does_not_depend_on_the_order_of_the_slots),
        cmocka_unit_test(units_end_their_windows_in_turn),
        cmocka_unit_test(the_automatic_interval_is_the_ratio_of_mean_squared_norms),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

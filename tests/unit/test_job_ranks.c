#include "resolving.h"

#define TRIPLE                                                                                     \
    "train_batch_size: 16, train_micro_batch_size_per_gpu: 2, gradient_accumulation_steps: 4\n"
#define FACTORS "train_micro_batch_size_per_gpu: 2, gradient_accumulation_steps: 4\n"
#define UNEQUAL "{dp: 2, rank_batches: [6, 2], micro_batch: 3, grad_accum: 2}"

static void gpus_and_dp_both_count_ranks(void **state) {
    (void)state;
    GIVES("{dp: 1, zero_stage: 0}", .job = "");
    GIVES("{dp: 2, zero_stage: 2, global_batch: 8, micro_batch: 4}", .job = "dp: 2");
    GIVES("{dp: 3, global_batch: 9}", .flags = "gpus: 3");
    GIVES("dp: 4", .job = "dp: 2", .flags = "gpus: 4");
    GIVES("{dp: 2, zero_stage: 0}", .job = "gpus: 2", .config = "zero_optimization: {stage: 0}");
    REFUSES("dp: 2 contradicts gpus 4", .job = "gpus: 4\ndp: 2");
}

static void batch_sizes_are_held_to_the_ranks_as_in_deepspeed(void **state) {
    (void)state;
    assert_silent(GIVES("{global_batch: 16, grad_accum: 4}", .config = TRIPLE, .flags = "gpus: 2"));
    GIVES("dp: 2", .config = TRIPLE "zf: {gpus: 2}");
    GIVES("global_batch: 24", .config = FACTORS, .flags = "gpus: 3");
    GIVES("grad_accum: 2", .config = "train_batch_size: 16, train_micro_batch_size_per_gpu: 2",
          .flags = "gpus: 4");
    REFUSES("with dp 1", .config = TRIPLE);
    REFUSES("with dp 4", .config = TRIPLE, .flags = "gpus: 4");
    REFUSES("found 16, which is no multiple of dp 3", .config = "train_batch_size: 16",
            .flags = "gpus: 3");
}

static void a_sizing_tool_takes_the_ranks_from_a_config_that_implies_them(void **state) {
    (void)state;
    outcome result =
        resolve_sources(&(zf_job_sources){.job_path = "zf-demo",
                                          .config_path = scratch_text("ds.json", TRIPLE),
                                          .infers_ranks = true});
    assert_int_equal(json_integer_value(json_object_get(result.job.stated, "dp")), 2);
    assert_noted(assert_job(result, "dp: 2"), "its batch sizes are those of 2 GPUs");
}

static void a_plans_ranks_outlast_the_rest_of_it_but_yield_to_a_flag(void **state) {
    (void)state;
    const char *plan = "{dp: 2, micro_batch: 4, grad_accum: 1}";
    assert_silent(GIVES("{dp: 2, global_batch: 8}", .plan = plan));
    assert_noted(GIVES("{dp: 2, micro_batch: 2}", .plan = plan, .config = TRIPLE), "made anew");
    GIVES("{dp: 1, global_batch: 8}", .plan = plan, .flags = "gpus: 1");
    GIVES("{dp: 2, global_batch: 8}", .plan = "{micro_batch: 8, grad_accum: 1}",
          .flags = "gpus: 2");
}

static void unequal_shares_follow_one_another_through_the_batch(void **state) {
    (void)state;
    outcome result = resolve((written){.job = "rank_batches: [6, 2, 3]\nmicro_batch: 2"});
    assert_int_equal(zf_job_share(&result.job, 2).first, 8);
    assert_int_equal(zf_job_share(&result.job, 2).count, 3);
    assert_job(result, "{dp: 3, global_batch: 11, grad_accum: 3}");
    assert_silent(GIVES(UNEQUAL, .job = "global_batch: 8", .plan = UNEQUAL, .flags = "gpus: 2"));
}

static void shares_yield_to_other_ranks_or_another_batch(void **state) {
    (void)state;
    GIVES("{dp: 4, rank_batches: null}", .job = "rank_batches: [6, 2]", .flags = "gpus: 4");
    GIVES("{dp: 2, rank_batches: null, micro_batch: 6}", .plan = UNEQUAL,
          .flags = "global_batch: 12");
}

static void shares_that_do_not_add_up_are_refused(void **state) {
    (void)state;
    REFUSES("must add up", .job = "rank_batches: [6, 2]\nglobal_batch: 10");
    REFUSES("must add up", .job = "rank_batches: [6, 2]\nmicro_batch: 4");
    REFUSES("one share a rank", .job = "rank_batches: [6, 2]\ndp: 3");
    REFUSES("rank_batches: found 0", .job = "rank_batches: [6, 0]");
    REFUSES("expected a list", .job = "rank_batches: 6");
    REFUSES("only the zf engine", .job = "engine: fsdp\nrank_batches: [6, 2]");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gpus_and_dp_both_count_ranks),
        cmocka_unit_test(batch_sizes_are_held_to_the_ranks_as_in_deepspeed),
        cmocka_unit_test(a_sizing_tool_takes_the_ranks_from_a_config_that_implies_them),
        cmocka_unit_test(a_plans_ranks_outlast_the_rest_of_it_but_yield_to_a_flag),
        cmocka_unit_test(unequal_shares_follow_one_another_through_the_batch),
        cmocka_unit_test(shares_yield_to_other_ranks_or_another_batch),
        cmocka_unit_test(shares_that_do_not_add_up_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

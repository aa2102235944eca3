#include "resolving.h"

#define RATE "optimizer: {params: {lr: 0.3}}\n"
#define PLAN "{offload: optimizer, micro_batch: 2, grad_accum: 4, passes: 2, recompute: full}"

static void each_source_wins_over_the_weaker_ones(void **state) {
    (void)state;
    GIVES("lr: 0.1", .config = "zf: {lr: 0.1}");
    assert_silent(GIVES("lr: 0.2", .job = "lr: 0.2", .config = "zf: {lr: 0.1}"));
    assert_noted(GIVES("lr: 0.3", .job = "lr: 0.2", .config = RATE), "job.yaml: lr 0.2 yields to ");
    assert_noted(GIVES("lr: 0.4", .config = RATE, .flags = "lr: 0.4"),
                 "optimizer.params.lr 0.3 yields to command line: lr 0.4");
    assert_silent(GIVES("lr: 0.4", .job = "lr: 0.2", .flags = "lr: 0.4"));
    assert_silent(GIVES("lr: 0.3", .job = "lr: 0.3", .config = RATE));
}

static void the_jobs_offload_settings_win_over_the_config(void **state) {
    (void)state;
    GIVES("{offload: optimizer, zero_stage: 1}", .job = "offload: optimizer\nzero_stage: 1",
          .config = ZENFLOW(""));
    GIVES("{offload: zenflow, topk_ratio: 0.3, update_interval: 2}",
          .job = "topk_ratio: 0.3\nupdate_interval: 2",
          .config = ZENFLOW("topk_ratio: 0.2, update_interval: 8"));
    GIVES("{offload: zenflow, zero_stage: 2, topk_ratio: 0.05}", .job = "offload: zenflow",
          .config = "zero_optimization: {stage: 0}");
    assert_open(GIVES("offload: none", .job = "zero_stage: 0", .config = ZENFLOW("")), "mpr");
    GIVES("topk_ratio: 0.2", .config = ZENFLOW("topk_ratio: 0.2") "zf: {topk_ratio: 0.3}");
    GIVES("topk_ratio: 0.3", .config = ZENFLOW("") "zf: {topk_ratio: 0.3}");
}

static void the_block_names_the_stage_and_the_mode_over_its_config(void **state) {
    (void)state;
    assert_noted(GIVES("{offload: zenflow, zero_stage: 1}",
                       .config = "zero_optimization: {stage: 1}\nzf: {offload: 'zenflow'}"),
                 "zf: offload \"zenflow\"");
    GIVES("{offload: none, zero_stage: 0}", .config = ZENFLOW("") "zf: {zero_stage: 0}");
    GIVES("offload: optimizer", .job = "offload: optimizer",
          .config = ZENFLOW("") "zf: {offload: 'none'}");
}

static void the_jobs_recompute_wins_over_what_a_config_only_implies(void **state) {
    (void)state;
    GIVES("recompute: none", .job = "recompute: none", .config = "activation_checkpointing: {}");
}

static void a_list_may_name_the_offload_that_zenflow_implies(void **state) {
    (void)state;
    GIVES("offload: zenflow", .job = "offload: [optimizer, zenflow]");
    GIVES("offload: [zenflow, parameters, nvme]", .flags = "offload: 'nvme,zenflow, parameters'");
    assert_silent(GIVES("micro_batch: 2", .job = "offload: [parameters, zenflow]",
                        .plan = "{offload: [zenflow, parameters], micro_batch: 2}"));
    REFUSES("offload: found", .job = "offload: zenflow,disk");
    REFUSES("use parameters", .job = "offload: [parameters_only, nvme]");
}

static void a_stronger_value_displaces_those_of_its_group_that_disagree(void **state) {
    (void)state;
    const char *triple = "global_batch: 8\nmicro_batch: 2\ngrad_accum: 4";
    GIVES("{global_batch: 8, grad_accum: 2}", .job = triple, .flags = "micro_batch: 4");
    GIVES("{micro_batch: 2, grad_accum: 8}", .job = triple, .flags = "global_batch: 16");
    GIVES("{global_batch: 12, grad_accum: 4}", .job = triple, .flags = "micro_batch: 3");
    assert_open(GIVES("global_batch: 7", .job = triple, .config = "train_batch_size: 7"), "ompr");
    GIVES("{steps: 5, epochs: null}", .job = "epochs: 2", .flags = "steps: 5");
    GIVES("{eval_data: null, eval_fraction: 0.1}", .job = "eval_data: a",
          .flags = "eval_fraction: 0.1");
}

static void a_plan_fixes_what_was_open(void **state) {
    (void)state;
    outcome result = GIVES(PLAN, .plan = PLAN, .config = "zf: {micro_batch: 4, offload: 'none'}");
    assert_open(result, "");
    assert_silent(result);
    GIVES("micro_batch: 4", .plan = "{micro_batch: 4, a_later_key: 1}");
    REFUSES("the plan's strategy: tp: 2 is not supported", .plan = "tp: 2");
}

static void a_plan_that_disagrees_yields_as_a_whole(void **state) {
    (void)state;
    outcome result = GIVES("{offload: zenflow, micro_batch: 8, passes: 1, recompute: none}",
                           .plan = PLAN, .config = ZENFLOW(""));
    assert_open(result, "mpr");
    assert_noted(result, "the plan's strategy: offload \"optimizer\" yields to ");
    assert_open(GIVES("grad_accum: 2", .plan = PLAN, .flags = "micro_batch: 4"), "opr");
    assert_open(GIVES("offload: none", .plan = PLAN, .job = "zero_stage: 0"), "mpr");
}

static void a_plan_never_changes_a_fixed_global_batch(void **state) {
    (void)state;
    assert_open(GIVES("global_batch: 16", .plan = PLAN, .config = "train_batch_size: 16"), "ompr");
    assert_open(GIVES("global_batch: 4", .plan = PLAN, .config = "zf: {global_batch: 4}"), "ompr");
    GIVES("global_batch: 6", .plan = PLAN, .config = "zf: {micro_batch: 3, grad_accum: 2}");
}

static void a_plan_fills_in_a_global_batch_that_nothing_fixes(void **state) {
    (void)state;
    assert_silent(GIVES("global_batch: 4", .plan = "{micro_batch: 2, grad_accum: 2}",
                        .config = "train_batch_size: 'auto'"));
    GIVES(PLAN, .plan = PLAN, .config = "zf: {micro_batch: 3}");
}

static void a_described_strategy_comes_back_as_it_was(void **state) {
    (void)state;
    json_t *strategy =
        zf_strategy_describe(ZF_ENGINE_ZF, &(zf_strategy){.offload = ZF_OFFLOAD_OPTIMIZER,
                                                          .micro_batch = 2,
                                                          .grad_accum = 4,
                                                          .passes = 2,
                                                          .recompute = ZF_RECOMPUTE_FULL});
    assert_job(resolve_sources(&(zf_job_sources){.job_path = "zf-demo", .strategy = strategy}),
               PLAN);
    json_decref(strategy);
}

static void stated_holds_only_what_the_flags_the_job_and_the_block_gave(void **state) {
    (void)state;
    outcome result = resolve((written){.job = "data: a\nepochs: 2",
                                       .flags = "steps: 3",
                                       .plan = PLAN,
                                       .config = RATE "zf: {seed: 1, lr: 0.1, tokens: 9}"});
    json_t *expected =
        json_pack("{s:s, s:s, s:s, s:i, s:i}", "model", "gpt2-124m", "data", scratch_path("a"),
                  "config", scratch_path("ds.json"), "steps", 3, "seed", 1);
    assert_true(json_equal(result.job.stated, expected));
    json_decref(expected);
    zf_job_free(&result.job);
}

static void assert_survives_a_pipe(written text) {
    outcome first = resolve(text);
    assert_true(first.resolved);
    outcome second = resolve_sources(&(zf_job_sources){.job = first.job.stated});
    assert_true(second.resolved);
    json_t *before = zf_job_describe(&first.job), *after = zf_job_describe(&second.job);
    if (!json_equal(before, after) || !json_equal(first.job.stated, second.job.stated))
        fail_msg("job {%s}, config {%s}, flags {%s}", text.job, text.config, text.flags);
    assert_memory_equal(&first.job.open, &second.job.open, sizeof first.job.open);
    json_decref(before);
    json_decref(after);
    zf_job_free(&first.job);
    zf_job_free(&second.job);
}

static void resolving_stated_again_gives_the_same_job(void **state) {
    (void)state;
    static const char *const keys[] = {
        "seed: 1",
        "micro_batch: 4",
        "grad_accum: 4",
        "global_batch: 6",
        "global_batch: 8\nmicro_batch: 2",
        "micro_batch: 3\ngrad_accum: 2",
        "lr: 0.1\nsteps: 2\nzero_stage: 0",
        "precision: fp32\nepochs: 2\noffload: optimizer\nrecompute: none"};
    static const char *const configs[] = {
        "train_batch_size: 8",
        "train_micro_batch_size_per_gpu: 2\nzf: {global_batch: 4}",
        "gradient_accumulation_steps: 4\nzf: {global_batch: 16, epochs: 3}",
        "train_batch_size: 9\nzero_optimization: {}\nzf: {micro_batch: 3, offload: 'zenflow'}",
        "train_batch_size: 12\ngradient_accumulation_steps: 3",
        RATE "bf16: {enabled: true}\nactivation_checkpointing: {}\n" ZENFLOW("")};
    enum { KEYS = sizeof keys / sizeof *keys, CONFIGS = sizeof configs / sizeof *configs };
    for (int i = 0; i < KEYS * KEYS * CONFIGS; i++)
        assert_survives_a_pipe((written){.job = keys[i % KEYS],
                                         .flags = keys[i / KEYS % KEYS],
                                         .config = configs[i / KEYS / KEYS]});
}

static void overrides_must_list_keys_that_the_job_sets(void **state) {
    (void)state;
    GIVES("lr: 0.2", .job = "lr: 0.2\noverrides: [lr]", .config = RATE);
    REFUSES("overrides: found [\"lr\"], expected a list of keys", .job = "overrides: [lr]");
    REFUSES("ds.json: zf: config: only a job may have this key", .config = "zf: {config: 'a'}");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_source_wins_over_the_weaker_ones),
        cmocka_unit_test(the_jobs_offload_settings_win_over_the_config),
        cmocka_unit_test(a_stronger_value_displaces_those_of_its_group_that_disagree),
        cmocka_unit_test(the_block_names_the_stage_and_the_mode_over_its_config),
        cmocka_unit_test(the_jobs_recompute_wins_over_what_a_config_only_implies),
        cmocka_unit_test(a_list_may_name_the_offload_that_zenflow_implies),
        cmocka_unit_test(a_plan_fills_in_a_global_batch_that_nothing_fixes),
        cmocka_unit_test(a_plan_fixes_what_was_open),
        cmocka_unit_test(a_plan_that_disagrees_yields_as_a_whole),
        cmocka_unit_test(a_plan_never_changes_a_fixed_global_batch),
        cmocka_unit_test(a_described_strategy_comes_back_as_it_was),
        cmocka_unit_test(stated_holds_only_what_the_flags_the_job_and_the_block_gave),
        cmocka_unit_test(resolving_stated_again_gives_the_same_job),
        cmocka_unit_test(overrides_must_list_keys_that_the_job_sets),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
